"""A move, step by step.

It writes only to topics that no worker knows of. One transaction then commits their checkpoints and names
them in the control topic, and only after that are the old ones deleted. Each attempt takes a new number, so
nothing that a killed one has written is ever read.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from typing import Final

from streamproc.broker.interface import RECORD_OVERHEAD, Producer, WriteFailed
from streamproc.metadata import control
from streamproc.metadata.control import Entry, control_row
from streamproc.metadata.deployment import PRESENCE_SECONDS, Deployment, fingerprint, spelling_key
from streamproc.metadata.generations import as_deployed, generations_in
from streamproc.metadata.held_keys import Figures
from streamproc.metadata.obstacles import Obstacles
from streamproc.metadata.provision import needed_topics
from streamproc.metadata.state_classes import StateClasses
from streamproc.model.errors import DefinitionError, StreamprocError
from streamproc.model.records import Partition
from streamproc.ops.actions import Action
from streamproc.ops.target import Target, control_entries
from streamproc.ops.text import plural
from streamproc.progress.checkpoint import Checkpoint
from streamproc.repartition import checkpoints, state
from streamproc.repartition.backlog import Backlog
from streamproc.repartition.scratch import Entries, Scratch
from streamproc.repartition.standing import Standing
from streamproc.repartition.state import ChangelogWriter, OnProgress
from streamproc.repartition.writers import StoredItems
from streamproc.runtime.sinks.manager import POSITION as SINK_POSITION
from streamproc.topology.entry_keys import is_tally, key_reader
from streamproc.topology.generations import Generation, with_generations
from streamproc.topology.layout import (
    END_TIMES,
    WINDOWED,
    NodeLayout,
    can_use_state,
    own_topic,
)
from streamproc.topology.plan import Plan
from streamproc.windows.held_keys import is_of_hold

MOST_PARTITIONS: Final = 10_000
_SIZE: Final = "max.message.bytes"


@dataclass(frozen=True)
class Moved:
    node: NodeLayout  # In its new generation.
    partitions: int
    entries: int
    items: int
    rekeyed_by: str | None  # The node that now stands before it.

    def __str__(self) -> str:
        what = f"{self.entries:,} {'entry' if self.entries == 1 else 'entries'} of state"
        said = (
            f'node "{self.node.name}" now has {plural(self.partitions, "partition")}, in generation '
            f"{self.node.generation} of its topics, with {what} and {plural(self.items, 'unread item')}"
        )
        return f'{said}; node "{self.rekeyed_by}" places its input by key' if self.rekeyed_by else said


class Move:
    """Gives a node a new generation. `partitions=None` keeps their count.

    `entries` go into its state, and of the old state only the keys stay for which `keep` is true. Without
    `entries` all stay. Nothing changes before `run`, and nothing that a worker reads before its last step.
    """

    def __init__(
        self,
        target: Target,
        name: str,
        partitions: int | None = None,
        entries: Entries | None = None,
        keep: Callable[[bytes | None], bool] | None = None,
        *,
        accept_data_loss: bool = False,
    ) -> None:
        if target.plan is None:
            raise DefinitionError("moving state needs the code; give FILE in place of --topology")
        self._target, self._broker, self._plan = target, target.broker, target.plan
        self._name = name
        self._wanted = partitions
        self._entries, self._keep = entries, keep
        self._accepts_loss = accept_data_loss
        self.accepted_losses: list[str] = []

    def check(self) -> Standing:
        """Raises `DefinitionError` if the move is refused."""
        self._steering = steering = control_entries(self._broker, self._plan.layout.name)
        self._plan = plan = as_deployed(self._plan, steering)
        if not (node := plan.layout.node(self._name)).stateful:
            raise DefinitionError(f'node "{node.name}" keeps no state, so there is nothing to move')
        if self._wanted is not None and not 1 <= self._wanted <= MOST_PARTITIONS:
            raise DefinitionError(
                f"the number of partitions is from 1 to {MOST_PARTITIONS:,}, not {self._wanted}"
            )
        self._refuse_workers()
        old, deployed = Standing.of(self._broker, node), Deployment.of(steering)
        if any(SINK_POSITION in each.extra for each in old.checkpoints.values()):
            raise DefinitionError(f'node "{node.name}" is a sink with one writer, so it has one partition')
        if not old.width and self._entries is None:
            raise DefinitionError(
                f'node "{node.name}" has never run at {self._broker.location}, so it has no state to move; '
                "check --brokers or --data-dir"
            )
        if any(partition.topic in node.details.get(END_TIMES, ()) for partition in old.ends):
            raise DefinitionError(
                f'node "{node.name}" reads a topic with end=, and a move would take the records past that '
                "along; run the backfill anew under another name"
            )
        problems = list(StateClasses(plan).obstacles(self._broker, steering, running=False))
        if deployed and deployed.id != fingerprint(plan.layout):
            problems += Obstacles(self._broker, plan, deployed, steering, running=False)
        if problems:
            raise DefinitionError(*problems)
        if old.shape and not can_use_state(node.shape, old.shape):
            raise DefinitionError(
                f'node "{node.name}" holds the state of {old.shape}, and is now {node.shape}; '
                "run this on the code as it is deployed"
            )
        for loss in old.losses(steering):
            self._on_loss(loss)
        return old

    def is_done(self, old: Standing) -> bool:
        """Whether the node is as this move would leave it, as after a run that was killed at its very end."""
        unchanged = self._entries is None and self._wanted in (None, old.width)
        own = sum(partition.topic == old.node.in_topic for partition in old.ends)
        return unchanged and own == old.width and not old.node.user_topics

    def run(self, by: str, on_progress: OnProgress = lambda what, count: None) -> Moved:
        layout = self._plan.layout
        folder = self._target.connection.data_dir / "moving" / layout.node(self._name).group
        try:
            # The id of all operators: it fences another move, or a manual retry on its way to the old topic.
            with closing(self._broker.producer(f"{layout.name}.ops")) as producer:
                old = self.check()
                generation = self._begin(producer, old)
                try:
                    with closing(Scratch(folder)) as scratch:
                        moved = self._move(producer, old, generation, scratch, by, on_progress)
                except DefinitionError:  # Only a refusal is sure to have committed nothing.
                    self._delete(old.node, {generation.number})
                    raise
        except WriteFailed as error:
            raise StreamprocError(
                f"the move was cut short, and has lost nothing; run it again: {error}"
            ) from None
        if old.has_changed(self._broker):
            raise StreamprocError(
                f'a worker started as node "{self._name}" got its new topics, and has used the old ones; '
                f'what it read may run twice, and what it sent to "{old.node.in_topic}" is left there'
            )
        self.tidy()
        return moved

    def tidy(self) -> None:
        """Deletes earlier generations' topics. A later one may be that of a move which is under way."""
        layout = self._plan.layout
        steering = control_entries(self._broker, layout.name)
        node = as_deployed(self._plan, steering).layout.node(self._name)
        unused = steering.get(control.move_key(node.stored_name), {}).get("unused", ())
        self._delete(node, {number for number in unused if number < node.generation})

    def _move(
        self,
        producer: Producer,
        old: Standing,
        generation: Generation,
        scratch: Scratch,
        by: str,
        on_progress: OnProgress,
    ) -> Moved:
        plan = with_generations(
            self._plan, generations_in(self._steering) | {old.node.stored_name: generation}
        )
        node, count = plan.nodes[self._name], generation.partitions
        stored = StoredItems(plan.layout.name, old, node, count)
        limits = self._create_topics(plan, old, count)
        writer = ChangelogWriter(producer, node, count, limits[node.layout.changelog_topic])
        merged = state.merged(node, self._sources(old, scratch, on_progress))
        writer.write(stored.noting_parked(merged), on_progress)
        backlog = Backlog(self._broker, old, node, scratch)
        backlog.copy(producer, count, limits[node.layout.in_topic], on_progress)

        entries: dict[str, Entry | None] = {control.generation_key(old.node.stored_name): asdict(generation)}
        entries |= self._deployment(plan) | self._forgotten(old)
        rekey = plan.layout.node(node.layout.upstream[0][0]) if old.node.user_topics else None
        if rekey and (starts := checkpoints.of_rekeying(old, backlog.watermarks)):
            with checkpoints.in_group(self._broker, rekey, starts) as member:
                checkpoints.commit(producer, member, starts)
            entries |= _notes_of(rekey, starts)
        starts = checkpoints.of_node(old, node.layout, old.shape or node.layout.shape, writer.positions)
        stored.hand_over(self._broker, starts)
        entries |= _notes_of(node.layout, starts)
        action = Action(by, "repartition" if self._entries is None else "import", f'node "{self._name}"')
        with checkpoints.in_group(self._broker, node.layout, starts) as member:
            self._refuse_workers()
            if old.has_changed(self._broker):
                raise StreamprocError(
                    f'node "{self._name}" has run or been sent items during the move, so it keeps its old '
                    "topics; stop all workers, and run this again"
                )
            topic = plan.layout.control_topic
            producer.write(topic, [control_row(*each) for each in entries.items()], control.STEERING)
            producer.write(topic, [action.row(partitions=count)], control.RESOLUTIONS)
            checkpoints.commit(producer, member, starts)
        return Moved(node.layout, count, writer.entries, backlog.items, rekey.name if rekey else None)

    def _begin(self, producer: Producer, old: Standing) -> Generation:
        """Takes a number, and notes it before any topic has it."""
        node, layout = old.node, self._plan.layout
        specs, counts = needed_topics(self._broker, layout)
        if absent := [topic for topic in node.user_topics if topic not in counts]:
            raise DefinitionError(f'node "{node.name}": input topic "{absent[0]}" does not exist; create it')
        self._broker.create_topics([spec for spec in specs if spec.name == layout.control_topic])
        begun = self._steering.get(key := control.move_key(node.stored_name), {})
        self._delete(node, set(begun.get("unused", ())) - {node.generation})
        number = max(begun.get("number", 1), node.generation) + 1
        row = control_row(key, {"number": number, "unused": [node.generation, number]})
        producer.write(layout.control_topic, [row], control.STEERING)
        producer.commit()
        planned = next(spec.partitions for spec in specs if spec.name == node.changelog_topic)
        written = (self._plan.as_written or self._plan).layout.node(node.name)
        deployed = Deployment.of(self._steering)
        before = deployed.known_nodes.get(node.stored_name, written) if deployed else written
        declared = sorted({each.partitions for each in (written, before) if each.partitions})
        return Generation(number, self._wanted or old.width or planned, declared)

    def _create_topics(self, plan: Plan, old: Standing, partitions: int) -> dict[str, int]:
        """They take records as large as the old ones did. Returns those limits."""
        node = plan.layout.node(self._name)
        topics = [node.in_topic, node.changelog_topic]
        specs = [spec for spec in needed_topics(self._broker, plan.layout)[0] if spec.name in topics]
        before = self._broker.max_record_bytes(
            [old.node.in_topic, old.node.changelog_topic] if old.width else []
        )
        least = max(before.values(), default=0) + RECORD_OVERHEAD
        self._broker.create_topics(
            [
                replace(
                    spec,
                    partitions=partitions,
                    config={**spec.config, _SIZE: str(max(int(spec.config[_SIZE]), least))},
                )
                for spec in specs
            ]
        )
        return self._broker.max_record_bytes(topics)

    def _sources(self, old: Standing, scratch: Scratch, on_progress: OnProgress) -> list[Entries]:
        given = [] if self._entries is None else [state.entries_on(scratch, scratch.shelf(self._entries))]
        # A file has no parked items, so an import leaves them where they are.
        has_parked = any(Figures.total(old.checkpoints.values()))
        if given and self._keep is None and not has_parked:
            return given
        shelves = state.restored(self._broker, old, scratch, self._on_loss, on_progress)
        sources = [state.entries_on(scratch, shelf) for shelf in shelves]
        if (keep := self._keep) is None and not given:
            return sources
        node = self._plan.nodes[self._name]
        key_of = key_reader(node)

        def stays(entry: bytes) -> bool:
            if has_parked and is_of_hold(entry):
                return True
            return keep is not None and not is_tally(node, entry) and keep(key_of(entry))

        return [*given, *((each for each in source if stays(each[0])) for source in sources)]

    def _deployment(self, plan: Plan) -> dict[str, Entry]:
        """The layout with the new topics, as a worker would publish it, for commands without code."""
        deployed = Deployment.of(self._steering)
        known = deployed.known_nodes if deployed else {}
        spellings = {
            spelling_key(node.layout.stored_name): {"spelling": "canonical"}
            for node in plan.nodes.values()
            if node.layout.stored_name not in known
            and (node.layout.kind in WINDOWED or any(each.key for each in node.node.inputs))
        }
        successor = deployed.followed_by(plan.layout) if deployed else Deployment.first(plan.layout)
        classes = StateClasses(plan).entries(self._steering, [] if self._entries is None else [self._name])
        return spellings | classes | {control.LAYOUT: successor.to_json()}

    def _forgotten(self, old: Standing) -> dict[str, None]:
        return dict.fromkeys(key for key in self._steering if key.startswith(f"ran/{old.node.stored_name}/"))

    def _delete(self, node: NodeLayout, generations: set[int]) -> None:
        topics = [
            own_topic(node.group, each, suffix) for each in generations for suffix in ("in", "changelog")
        ]
        if existing := list(self._broker.partition_counts(topics)):
            self._broker.delete(None, existing)

    def _refuse_workers(self) -> None:
        reports, now = control_entries(self._broker, self._plan.layout.name, control.WORKERS), time.time()
        if present := sorted(name for name, each in reports.items() if now - each["time"] < PRESENCE_SECONDS):
            raise DefinitionError(
                f'topology "{self._plan.layout.name}" has workers that run ({", ".join(present)}); stop '
                f"them all first. One that was killed counts as running for {PRESENCE_SECONDS:.0f} s"
            )

    def _on_loss(self, loss: str) -> None:
        if not self._accepts_loss:
            raise DefinitionError(
                f'node "{self._name}": {loss}; run `streamproc node repartition` with --accept-data-loss to '
                "go on with what there is"
            )
        if loss not in self.accepted_losses:
            self.accepted_losses.append(loss)


def _notes_of(node: NodeLayout, starts: Mapping[Partition, Checkpoint]) -> dict[str, Entry]:
    """That these checkpoints exist, so that their loss will be noticed."""
    return {
        f"{control.ran_key(node.stored_name, topic)}{number}": {"partitions": len(starts)}
        for topic, number in starts
    }
