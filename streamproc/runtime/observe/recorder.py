"""Writes a node's lineage records, and hands each item's trail on to its outputs."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Final

from streamproc.metadata.dead_letters import clip
from streamproc.model.chance import chance
from streamproc.model.envelope import seal, unseal
from streamproc.model.errors import NodeFailed, describe
from streamproc.model.identity import first_appearance, ordinal_of, place_of
from streamproc.model.records import Outcome
from streamproc.runtime.core.context import NodeContext
from streamproc.runtime.core.items import Item, Write
from streamproc.runtime.core.spool import changed, count_by_topic
from streamproc.runtime.observe.destination import WriteRecord
from streamproc.runtime.observe.visits import Trail, Visit, entered_at
from streamproc.telemetry import lineage
from streamproc.telemetry.lineage import Decision, Lineage, key_text
from streamproc.telemetry.sampling import Sampler

Facts = dict[str, Any]  # Fields of a `LineageRecord`.

_DECISIONS: Final[dict[Outcome, Decision]] = {
    Outcome.FILTERED: "filtered",
    Outcome.SKIPPED: "skipped",
    Outcome.ERROR_ROW: "error_hop",
    Outcome.DEAD_LETTERED: "dead_lettered",
    Outcome.LATE: "late",
}
_OF_KINDS: Final[dict[str, Decision]] = {"aggregate": "aggregated", "join": "joined"}
_FAILURES: Final = ("skipped", "error_hop", "dead_lettered", "failed")
_QUIET_ENDS: Final = ("consumed", "filtered", "aggregated", "joined")
_ERROR_BYTES: Final = 500


class Recorder:
    """Records are written on the loop, so that they commit with the outcome that they tell of."""

    def __init__(self, node: NodeContext, options: Lineage, write: WriteRecord) -> None:
        self._node = node
        self._options = options
        self._write = write
        edges = [edge for port in node.plan.edges.values() for edge in port]
        self._outlets = {edge.topic for edge in edges}
        self._onward = {edge.topic for edge in edges if edge.reader}
        self._success = _OF_KINDS.get(node.kind)
        salt = 0 if options.deterministic_sampling else chance.getrandbits(64)
        self.sampler = Sampler(options.sample_every, salt)

    def trail_of(self, item: Item) -> Trail | None:
        """Items are sampled where they enter the topology, and from there on carry their trail."""
        if (place := entered_at(item)) is None:
            return Trail.of(item.envelope)
        return self.new_trail(item) if self.sampler.picks(*place) else None

    def new_trail(self, item: Item) -> Trail:
        origin = first_appearance(item.partition.id, item.message, item.envelope)
        timer = ordinal_of(item.message, item.envelope) if "due" in item.envelope else ""
        return Trail(f"{origin}{timer}", self._options.max_hop_records_per_item)

    def after_dead_letter(self, item: Item, trail: Trail) -> Trail:
        """What a manual retry of the item would come back with."""
        return self._next(trail, self._hop(item), max(trail.budget - 1, 0), recorded=trail.budget > 0)

    def settled(self, item: Item, visit: Visit, outcome: Outcome, writes: Sequence[Write]) -> Sequence[Write]:
        success = "aggregated" if visit.absorbed else self._success or ("emitted" if writes else "consumed")
        return self._visited(item, visit, _DECISIONS.get(outcome, success), item.error, writes)

    def failed(self, item: Item, visit: Visit, error: BaseException) -> None:
        self._visited(item, visit, "failed", error, ())

    def made(self, id: str, decision: Decision, facts: Facts, writes: Sequence[Write]) -> Sequence[Write]:
        """An item begins in this node: a source's record, or a window's result."""
        now = self._node.clock.now()
        value, key = writes[0][1][:2] if writes else (None, None)
        facts = {"hop": self._node.name, "key": key_text(key), **facts}
        trail = Trail(id, self._options.max_hop_records_per_item)
        return self._record(trail, decision, facts, (now, now), value, writes)

    def contributors(self, ids: Sequence[str], count: int) -> Facts:
        """What a record says of the sampled items that went into it."""
        options, cap = self._options, self._options.materialization_cap
        facts: Facts = {"inputs": count} if options.capture_observed_cardinality else {}
        if not options.include_contributor_correlation_ids:
            return facts
        if cap is not None and count > cap:
            problem = f"{count:,} sampled items went into one output, and materialization_cap is {cap:,}"
            if options.overflow_policy == "strict":
                raise NodeFailed(self._node.name, f'{problem}; raise it, or use overflow_policy="degrade"')
            if options.overflow_policy == "degrade":
                return facts
            self._node.log.warning('node "%s": %s', self._node.name, problem)
        return facts | {"contributors": ids[: lineage.MOST_CONTRIBUTORS]}

    def _visited(
        self,
        item: Item,
        visit: Visit,
        decision: Decision,
        error: BaseException | None,
        writes: Sequence[Write],
    ) -> Sequence[Write]:
        assert visit.trail
        (topic, number), offset, _ = place_of(item.partition.id, item.message)
        key, failed = key_text(item.message.key()), decision in _FAILURES
        facts = {
            "hop": self._hop(item),
            "key": key,
            "topic": topic,
            "partition": number,
            "offset": offset,
        }
        if (retries := item.attempts - failed) > 0:
            facts["retries"] = retries
        if retry := item.envelope.get("retry"):
            facts["manual_retries"] = retry["count"]
        if error is not None and failed:  # A message may well quote the payload.
            redact = self._options.redact_data
            facts["error"] = clip(type(error).__name__ if redact else describe(error), _ERROR_BYTES)
        if visit.contributors:
            facts |= self.contributors(visit.contributors, len(visit.contributors))
        times = visit.entered, self._node.clock.now() if failed or visit.exited is None else visit.exited
        return self._record(visit.trail, decision, facts, times, item.message.value(), writes)

    def _record(
        self,
        trail: Trail,
        decision: Decision,
        facts: Facts,
        times: tuple[float, float],
        value: bytes | None,
        writes: Sequence[Write],
    ) -> Sequence[Write]:
        options, by_topic = self._options, count_by_topic(writes)
        onward = sum(count for topic, count in by_topic.items() if topic in self._onward)
        terminal = decision != "failed" and (not onward or onward < len(writes))
        if terminal and options.ensure_per_input_terminal_record:
            recorded = True
        elif terminal or decision == "failed":
            recorded = trail.budget > 0 and (bool(writes) or decision not in _QUIET_ENDS)
        else:
            recorded = trail.budget > 0 and (
                options.emit_intermediate_node_records or "contributors" in facts
            )
        left = max(trail.budget - recorded, 0)
        if recorded:
            facts |= {"id": trail.id, "parent": trail.parent, "node": self._node.name, "terminal": terminal}
            if left < onward:
                facts["truncated"] = True
            self._capture(facts, trail, decision, times, value, writes)
            self._write(facts)
        if not onward:
            return writes
        share, spare = divmod(left, onward)

        def with_trails(plain: Iterable[Write]) -> Iterator[Write]:
            budgets = (share + (number < spare) for number in range(onward))
            for write in plain:
                if write[0] in self._onward:
                    yield _with_trail(
                        write, self._next(trail, facts["hop"], next(budgets), recorded=recorded)
                    )
                else:
                    yield write

        return changed(writes, with_trails)

    def _capture(
        self,
        facts: Facts,
        trail: Trail,
        decision: Decision,
        times: tuple[float, float],
        value: bytes | None,
        writes: Sequence[Write],
    ) -> None:
        options, by_topic = self._options, count_by_topic(writes)
        if leaves_by := by_topic.keys() - self._onward:
            facts["written_to"] = sorted(leaves_by)
        if options.capture_decisions:
            facts["outcome"] = decision
        if options.capture_hop_timestamps:
            facts["entered"], facts["exited"] = times
        if options.capture_observed_cardinality:
            # An output that goes to several topics is still one.
            count = max((by_topic[topic] for topic in self._outlets), default=0)
            facts["outputs"], facts["cardinality"] = count, ("zero", "one", "many")[min(count, 2)]
        if options.capture_ancestry_mapping:
            facts["ancestry"] = trail.ancestry
        if not options.redact_data:
            facts["data"] = self._shown(value)
        if options.capture_hop_snapshots:
            outputs = (row for topic, row in writes if topic in self._outlets)
            made = [self._shown(row[0]) for row in islice(outputs, lineage.MOST_SNAPSHOTS)]
            facts["snapshots"] = {"input": self._shown(value), "outputs": made}

    def _shown(self, value: bytes | None) -> str | None:
        if value is None:
            return None
        if self._options.redact_data:
            return f"({len(value):,} bytes)"
        return clip(value.decode(errors="backslashreplace"), lineage.PAYLOAD_BYTES)

    def _hop(self, item: Item) -> str:
        """Unique among the hops of one correlation id, and the same if the item runs again."""
        (topic, number), offset, ordinal = place_of(item.partition.id, item.message)
        # Several nodes' topics may lead to one stage: its head's, and those that take manual retries.
        read = f"{topic}." if ordinal else "in." if topic == self._node.layout.in_topic else ""
        return f"{self._node.name}@{read}{number}.{offset}{ordinal}"

    def _next(self, trail: Trail, hop: str, budget: int, *, recorded: bool) -> Trail:
        ancestry = [*trail.ancestry, hop] if self._options.capture_ancestry_mapping else []
        return Trail(trail.id, budget, hop if recorded else trail.parent, ancestry[-lineage.MOST_ANCESTORS :])


def _with_trail(write: Write, trail: Trail) -> Write:
    topic, (value, key, timestamp, headers) = write
    envelope, headers = unseal(headers)
    return topic, (value, key, timestamp, seal(envelope | {"lineage": trail.stored()}, headers))
