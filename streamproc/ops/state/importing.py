"""Checking a file against the node as it is deployed, or as it will be."""

from streamproc.metadata import chunks
from streamproc.metadata.deployment import Deployment, spelling_key
from streamproc.metadata.provision import DEFAULT_RECORD_BYTES
from streamproc.metadata.state_classes import StateClasses
from streamproc.ops.state.checking import CheckedFile
from streamproc.ops.state.reading import kind_of
from streamproc.ops.target import Target, control_entries
from streamproc.topology.layout import WINDOWED


def file_for(target: Target, name: str) -> CheckedFile:
    """`target` has the code."""
    assert target.plan
    kind, steering = kind_of(target, name), control_entries(target.broker, target.layout.name)
    StateClasses(target.plan).teach(steering)
    node, deployed = kind.node, Deployment.of(steering)
    is_new = not deployed or node.stored_name not in deployed.known_nodes
    respells = node.kind in WINDOWED and (is_new or spelling_key(node.stored_name) in steering)
    computes_keys = node.kind == "join" or any(each.key for each in target.plan.nodes[name].node.inputs)
    limit, topic = DEFAULT_RECORD_BYTES, node.changelog_topic
    if target.exists(topic):
        limit = target.broker.max_record_bytes([topic])[topic]
    return CheckedFile(kind, entry_limit=limit - chunks.OVERHEAD, canonical=respells and computes_keys)
