"""A group as its coordinator describes it.

The admin client can crash the process if the coordinator moves or dies under this call (librdkafka #4605). So
a member asks seldom, by a new client, and only when the coordinator has just given it an assignment.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Final, NamedTuple

from confluent_kafka import ConsumerGroupState, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient

from streamproc.broker.interface import BrokerError
from streamproc.broker.kafka.closing import close_clients
from streamproc.broker.kafka.watch import Watch
from streamproc.model.records import Partition

_ASK_SECONDS: Final = 5


class Description(NamedTuple):
    rebalancing: bool  # If so, the next two say nothing.
    assignor: str
    has_gaps: bool  # Some partition of the topics is assigned to nobody.
    assigned: Mapping[str, set[Partition]]  # By member id.


def describe(watch: Watch, group: str, topics: Sequence[str]) -> Description | None:
    """`None` if Kafka does not say within some seconds."""
    try:
        admin = watch.open(AdminClient)
    except BrokerError:
        return None
    try:
        of_group = admin.describe_consumer_groups([group], request_timeout=_ASK_SECONDS)[group]
        of_topics = admin.describe_topics(TopicCollection(list(topics)), request_timeout=_ASK_SECONDS)
        found = of_group.result(_ASK_SECONDS)
        count = sum(len(answer.result(_ASK_SECONDS).partitions) for answer in of_topics.values())
    except (KafkaException, TimeoutError):  # After a broker's loss, librdkafka may never answer.
        return None
    finally:
        close_clients(partial(admin.__exit__, None, None, None))
    assigned = {
        member.member_id: {Partition(at.topic, at.partition) for at in member.assignment.topic_partitions}
        for member in found.members
    }
    owned = sum(each.topic in topics for partitions in assigned.values() for each in partitions)
    rebalancing = found.state != ConsumerGroupState.STABLE
    return Description(rebalancing, found.partition_assignor, owned < count, assigned)
