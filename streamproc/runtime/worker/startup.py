"""What has to be in place before a worker's first node starts."""

from collections.abc import Sequence
from pathlib import Path

from streamproc.broker.interface import Broker, TopicSpec
from streamproc.fleet import Fleet
from streamproc.metadata.provision import create_missing, needed_topics, topic_problems
from streamproc.metadata.widening import to_widen, widen
from streamproc.model.errors import DefinitionError
from streamproc.runtime.core.services import Services
from streamproc.runtime.core.settings import RunSettings
from streamproc.runtime.core.shutdown import Shutdown
from streamproc.runtime.worker.rollout import Rollout
from streamproc.topology.layout import PLACES_FOR
from streamproc.topology.node_plan import NodePlan
from streamproc.topology.plan import Plan


def chosen_nodes(plan: Plan, settings: RunSettings) -> list[NodePlan]:
    """Also refuses a source that is sure to fail, before anything has been created."""
    for name in settings.nodes:
        plan.layout.node(name)
    nodes = [node for name, node in plan.nodes.items() if not settings.nodes or name in settings.nodes]
    for node in nodes:
        try:
            if node.node.kind == "source" and hasattr(node.node.spec, "check"):
                node.node.spec.check()
        except DefinitionError as error:
            raise DefinitionError(*(f'node "{node.name}": {each}' for each in error.problems)) from None
    return nodes


def as_they_run(plan: Plan, chosen: Sequence[NodePlan]) -> list[NodePlan]:
    """Those nodes in the plan that `prepare` has found, with any that a repartition has put before them."""
    names = {node.name for node in chosen}
    return [node for name, node in plan.nodes.items() if node.layout.details.get(PLACES_FOR, name) in names]


def prepare(
    plan: Plan,
    settings: RunSettings,
    broker: Broker,
    fleet: Fleet,
    worker_id: str,
    state_dir: Path | None,
    shutdown: Shutdown,
) -> tuple[Services, Rollout]:
    """Creates nothing if the topology is refused."""
    if not broker.partition_counts([plan.layout.control_topic]):
        create_missing(broker, *_checked_topics(broker, plan), allowed=plan.graph.create_topics)
    control = Rollout(broker, plan, shutdown.clock)
    try:
        control.catch_up()
        plan = control.adopt_generations()
        layout, (specs, counts) = plan.layout, _checked_topics(broker, plan)
        read_only = {topic for node in layout.nodes for topic in node.user_topics}
        read_only -= {spec.name for spec in specs}
        control.admit()
        if narrow := to_widen(layout, specs, counts):
            counts |= widen(broker, narrow, allowed=plan.graph.create_topics)
        counts = create_missing(broker, specs, counts, allowed=plan.graph.create_topics)
        limits = broker.max_record_bytes(counts.keys() - read_only)
        compacted = broker.compacted({topic for node in layout.nodes for topic in node.written_topics})
        has_topic_ids = bool(broker.topic_ids([layout.control_topic]))
        control.record_classes(settings.nodes or plan.nodes)
    except BaseException:
        control.close()
        raise
    return Services(
        plan,
        settings,
        broker,
        fleet,
        control,
        worker_id,
        state_dir,
        counts,
        limits,
        shutdown.clock,
        shutdown,
        control.canonical_keys,
        has_topic_ids,
        compacted,
    ), control


def _checked_topics(broker: Broker, plan: Plan) -> tuple[list[TopicSpec], dict[str, int]]:
    specs, counts = needed_topics(broker, plan.layout)
    if problems := list(topic_problems(broker, plan.layout, specs, counts)):
        raise DefinitionError(*problems)
    return specs, counts
