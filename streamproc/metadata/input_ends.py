"""Where a node's partitions end, in a topic with `end=`.

Only the node can tell, by reading. Kafka's look-up by time also stops at aborted records, and at transaction
markers, which bear the time of their commit whatever the records before them say.
"""

from collections.abc import Mapping

from streamproc.metadata.extra import ENDED
from streamproc.model.records import Partition
from streamproc.progress.checkpoint import Checkpoint
from streamproc.topology.layout import END_TIMES, NodeLayout


def found_ends(node: NodeLayout, checkpoints: Mapping[Partition, Checkpoint]) -> dict[Partition, int]:
    """For those in which the node has met it, the offset of the first record that it does not take."""
    times = node.details.get(END_TIMES, {})
    said = ((partition, each.extra.get(ENDED)) for partition, each in checkpoints.items())
    return {
        partition: ended[1] for partition, ended in said if ended and ended[0] == times.get(partition.topic)
    }
