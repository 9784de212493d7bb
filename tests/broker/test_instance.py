"""When a static member concludes that another worker has its id."""

import pytest
from confluent_kafka import KafkaError

from streamproc.broker.interface import BrokerError
from streamproc.broker.kafka.instance import Claim

FENCED, UNRELEASED = KafkaError(KafkaError.FENCED_INSTANCE_ID), KafkaError(KafkaError.UNRELEASED_INSTANCE_ID)


@pytest.mark.parametrize("times", [(0, 11, 18), (0, 50, 100), range(0, 2000, 80)])
def test_a_member_that_network_faults_make_fence_itself_joins_again(times):
    claim = Claim("group")
    assert [claim.next_try(FENCED, now) for now in times] == [now + 2 for now in times]


@pytest.mark.parametrize(
    ("refusal", "times"),
    [(FENCED, range(0, 30, 5)), (FENCED, range(0, 240, 40)), (UNRELEASED, range(0, 78, 2))],
)
def test_refusals_that_go_on_mean_another_worker(refusal, times):
    claim = Claim("group")
    for now in times[:-1]:
        claim.next_try(refusal, now)
    with pytest.raises(BrokerError, match="give each worker an id of its own"):
        claim.next_try(refusal, times[-1])
