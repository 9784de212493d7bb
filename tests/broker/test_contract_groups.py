"""What both logs promise of consumer groups. `Member` checks order and ownership on every poll."""

import random
from collections import Counter

import pytest

from streamproc.broker.interface import BrokerError, Commit, OffsetOutOfRange, WriteFailed
from tests.broker.bench import numbered, poll_until
from tests.support.waiting import wait_until


@pytest.fixture
def bench(group_bench):
    return group_bench


@pytest.mark.parametrize("transactional", [True, False])
def test_the_next_member_starts_from_the_commit_and_sees_its_metadata(bench, transactional):
    topic = bench.topic(partitions=2, records=10)
    first = bench.member(topic)
    poll_until(lambda: len(first.caught_up) == 2, first)
    commit = {topic[0]: Commit(6, "m" * 4095)}
    bench.producer(transactional=transactional).commit(first.consumer, commit)
    assert first.consumer.committed(topic) == commit
    assert bench.broker.committed(bench.name, topic) == commit
    assert bench.broker.committed(f"{bench.name}.other", topic) == {}
    first.close()
    assert first.events[-2:] == [("revoked", partition) for partition in topic]
    second = bench.member(topic)
    poll_until(lambda: len(second.caught_up) == 2, second)
    assert second.offsets == {topic[0]: [6, 7, 8, 9], topic[1]: list(range(10))}


def test_a_group_has_members_only_while_a_consumer_is_in_it(bench):
    assert not bench.broker.has_members(bench.name)
    member = bench.member(bench.topic())
    poll_until(lambda: member.next, member)
    assert bench.broker.has_members(bench.name)
    member.close()
    wait_until(lambda: not bench.broker.has_members(bench.name))


def test_together_keeps_partitions_of_one_number_with_one_member(bench):
    topics = bench.topic("a", 3), bench.topic("b", 3)
    members = [bench.member(*topics, together=True) for _ in range(2)]
    poll_until(lambda: sorted(len(member.next) for member in members) == [2, 4], *members)
    for member in members:
        assert set(Counter(partition.number for partition in member.next).values()) == {2}


@pytest.mark.parametrize("width", [1, 2])
def test_a_third_member_takes_its_share_and_the_others_keep_the_rest_throughout(bench, width, request):
    topics = [bench.topic(suffix, 6) for suffix in "ab"[:width]]
    members = []

    def join():
        members.append(bench.member(*topics, together=True))
        poll_until(lambda: {len(each.next) for each in members} == {6 * width // len(members)}, *members)

    join(), join()
    before = [set(member.next) for member in members]
    for member in members:
        member.events.clear()
    join()
    for member, held in zip(members, before, strict=False):
        assert sorted(member.events) == sorted(
            [("revoked", each) for each in held - member.next.keys()]
            + [("assigned", each) for each in member.next.keys() - held]
        )
    moved = sum(len(held - member.next.keys()) for member, held in zip(members, before, strict=False))
    by_range = width > 1 and "new-protocol" in request.node.name
    assert moved // width in ((2, 3) if by_range else (2,))
    for member in members:
        assert set(Counter(partition.number for partition in member.next).values()) == {width}


def test_pauses_resumes_and_seeks_in_any_order_skip_and_repeat_nothing(bench):
    topic = bench.topic(partitions=3, records=1500)
    member = bench.member(topic)
    poll_until(lambda: len(member.next) == 3, member, limit=1)
    chance, paused = random.Random(7), set()
    for _ in range(150):
        partition, action = chance.choice(topic), chance.random()
        if action < 0.25:
            member.consumer.pause([partition])
            paused.add(partition)
        elif action < 0.75:
            member.consumer.resume([partition])
            paused.discard(partition)
        elif action < 0.85:
            member.seek(partition, chance.randrange(1500))
        assert not paused & {batch.partition for batch in member.poll(chance.choice([1, 7, 90]))}
    member.consumer.resume(topic)
    poll_until(lambda: set(member.next.values()) == {1500}, member)


def test_a_partition_that_comes_back_is_no_longer_paused(bench):
    topic = bench.topic(partitions=2)
    first = bench.member(topic)
    poll_until(lambda: len(first.next) == 2, first)
    first.consumer.pause(topic)
    second = bench.member(topic)
    poll_until(lambda: len(first.next) == len(second.next) == 1, first, second)
    [moved] = second.next
    second.close()
    bench.fill(topic, numbered(3))
    poll_until(lambda: first.offsets.get(moved) == [0, 1, 2], first)


@pytest.mark.parametrize("together", [False, True])
def test_members_coming_and_going_under_load_copy_each_record_once(bench, together):
    topic, [output] = bench.topic(partitions=4, records=4000), bench.topic("out")

    def copier(name):
        member, producer = bench.member(topic, together=together), bench.producer(name)

        def commit(_=None):
            copies = [(f"{p}{n}".encode(), None, 0, None) for p in member.next for n in member.offsets[p]]
            member.offsets.clear()
            try:
                producer.write(output.topic, copies)
                producer.commit(member.consumer, member.checkpoints())
            except WriteFailed:  # The group moved on in the middle of the commit.
                producer.reset()
                if member.closed:
                    return
                commits = member.consumer.committed(member.next)
                for partition in member.next:
                    member.seek(partition, commits[partition].offset if partition in commits else 0)

        member.on_revoke = member.commit = commit
        return member

    stayer = copier("stayer")
    for turn in range(2):
        visitor = copier(f"visitor{turn}")
        poll_until(lambda visitor=visitor: any(visitor.offsets.values()), stayer, visitor, limit=1)
        visitor.close()
        poll_until(lambda: len(stayer.next) == 4, stayer, limit=1)

    def finished():
        stayer.commit()
        return list(stayer.next.values()) == [4000] * 4

    poll_until(finished, stayer, limit=5000)
    stayer.close()
    assert Counter(bench.values(output)) == {f"{p}{n}".encode(): 1 for p in topic for n in range(4000)}


def test_a_commit_for_a_partition_that_has_gone_takes_its_writes_with_it(bench):
    topic, [output] = bench.topic(partitions=2), bench.topic("out")
    members = bench.member(topic), bench.member(topic)
    poll_until(lambda: all(len(member.next) == 1 for member in members), *members)
    producer = bench.producer()
    producer.write(output.topic, numbered(1))
    with pytest.raises(WriteFailed, match="lost its place"):
        producer.commit(members[0].consumer, members[1].checkpoints())
    producer.reset()
    assert bench.values(output) == []
    assert bench.broker.committed(bench.name, topic) == {}


def test_what_the_listener_raises_comes_out_of_poll_and_close_and_costs_no_record(bench):
    topic = bench.topic(records=5)
    member = bench.member(topic)

    def fail(_):
        raise BrokerError("from the listener")

    member.assigned = fail
    with pytest.raises(BrokerError, match="from the listener"):
        poll_until(lambda: False, member)
    del member.assigned
    poll_until(lambda: member.offsets.get(topic[0]) == [0, 1, 2, 3, 4], member)
    member.on_revoke = fail
    with pytest.raises(BrokerError, match="from the listener"):
        member.close()


@pytest.mark.parametrize("together", [False, True])
def test_a_member_out_of_range_in_one_partition_reads_the_other_and_can_seek(bench, together):
    cut, whole = topic = bench.topic(partitions=2, records=10)
    bench.broker.purge({cut: 4})
    member = bench.member(topic, *[bench.topic("last", 2)] * together, together=together)
    with pytest.raises(OffsetOutOfRange):
        poll_until(lambda: False, member)
    poll_until(lambda: whole in member.caught_up, member)
    member.seek(cut, 4)
    poll_until(lambda: cut in member.caught_up, member)
    assert (member.offsets[cut], member.offsets[whole]) == (list(range(4, 10)), list(range(10)))


def test_a_group_and_its_topics_are_deleted_only_once_it_is_empty(bench):
    kept, doomed = bench.topic("kept", records=3), bench.topic("doomed", records=3)
    member = bench.member(kept)
    poll_until(lambda: member.caught_up, member)
    bench.producer().commit(member.consumer, member.checkpoints())
    names = [kept[0].topic, doomed[0].topic]
    with pytest.raises(BrokerError, match="delete group"):
        bench.broker.delete(bench.name, names[1:])
    assert len(bench.broker.partition_counts(names)) == 2
    member.close()
    for _ in range(2):
        bench.broker.delete(bench.name, names[1:])
    assert bench.broker.committed(bench.name, kept) == {}
    wait_until(lambda: bench.broker.partition_counts(names) == {names[0]: 1})
