import random
from collections import deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel.engine.scheduling.allocator import CacheAllocator
from accel.engine.scheduling.block_pool import BlockPool
from accel.engine.scheduling.scheduler import Scheduler
from accel.engine.scheduling.sequence import TokenSequence
from accel.models.caches import CacheGroup, CacheKind
from accel.planning.cache import CacheShape

BLOCK_SIZE = 4
LONGEST = 40
PAGED = CacheGroup(CacheKind.PAGED, BLOCK_SIZE)
RECURRENT = CacheGroup(CacheKind.RECURRENT, BLOCK_SIZE)
WINDOWED = [CacheGroup(CacheKind.WINDOWED, BLOCK_SIZE, window) for window in (1, 5, 8)]


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 12)), max_size=60))
def test_the_allocator_never_leaks_or_double_books(actions):
    allocator, held = BlockPool(20), []
    for allocates, number in actions:
        flat = [block for group in held for block in group]
        if allocates and number > allocator.free:
            assert allocator.allocate(number) is None
        elif allocates:
            held.append(allocator.allocate(number))
            assert held[-1] == sorted(set(range(20)) - set(flat))[:number]
        elif held:
            allocator.release(held.pop(number % len(held)))
        flat = [block for group in held for block in group]
        assert allocator.free == 20 - len(flat)
        allocator.check_integrity(flat)


@pytest.mark.parametrize("held", [[0], [0, 1, 1], [0, 1, 2]])
def test_the_integrity_check_sees_lost_and_shared_blocks(held):
    allocator = BlockPool(4)
    allocator.allocate(3)
    allocator.release([2])
    with pytest.raises(AssertionError):
        allocator.check_integrity(held)


def following(context):
    """The model: the token after a context."""
    return hash((len(context), *context)) % 5 // 4


class Device:
    """Keeps, in each place of each cache, the whole context that was written there."""

    def __init__(self, groups):
        self.groups, self.cells, self.sampled = groups, {}, []

    def run(self, step):
        """`step` has each work with the tokens that it was given. Returns the accepted tokens."""
        contexts = [
            (*given, self.sampled[work.source][0]) if work.source is not None else given
            for work, given in step
        ]
        assert [len(context) for context in contexts] == [work.stop for work, _ in step]
        for index, group in enumerate(self.groups):
            own = [
                (work, work.tables[index], (work.sequence.salt, *context))
                for (work, _), context in zip(step, contexts, strict=True)
            ]
            (self.recur if group is RECURRENT else self.attend)(group, own)
        self.sampled = []
        for (work, _), context in zip(step, contexts, strict=True):
            tokens = []
            for length in range(work.stop - work.samples + 1, work.stop + 1):
                if tokens and tokens[-1] != context[length - 1]:
                    break
                tokens.append(following(context[:length]))
            self.sampled.append(tokens)
        return self.sampled

    def attend(self, group, step):
        def cell(table, at):
            return group, table[at // BLOCK_SIZE], at % BLOCK_SIZE

        for work, table, context in step:
            for at in range(work.start, work.stop):
                self.cells[cell(table, at)] = context[: at + 2]
        for work, table, context in step:
            first = max(0, work.start - group.window + 1) if group.window else 0
            for at in range(first, work.stop):
                assert self.cells[cell(table, at)] == context[: at + 2]

    def recur(self, group, step):
        # Sequences run in any order, so none may touch a slot that another writes.
        for work, (_, *written), _ in step:
            others = [slot for other, table, _ in step if other is not work for slot in table]
            assert len(set(written)) == len(written) and not set(written) & set(others)
        for work, (read, *written), context in step:
            assert not work.start or self.cells[group, read] == context[: work.start + 1]
            for length, slot in enumerate(written, work.stop - len(written) + 1):
                self.cells[group, slot] = context[: length + 1]


def drive(seed):
    """Random requests through a random scheduler. Returns what it went through."""
    draw, seen = random.Random(seed), set()
    groups = sorted(draw.sample([PAGED, RECURRENT, *WINDOWED], draw.randint(1, 3)))
    least = CacheShape(tuple(groups), 1, 1).blocks(LONGEST)
    blocks = {g: count + draw.choice([0, 1, 3, 30]) for g, count in zip(groups, least, strict=True)}
    allocator = CacheAllocator(blocks, draw.choice([None, 0, 8, 9999, 9999]))
    sequences, tokens, stages = draw.randint(1, 8), draw.randint(1, 24), draw.choice([1, 1, 2, 4])
    scheduler = Scheduler(allocator, sequences, tokens, stages, overlap=draw.random() < 0.7)
    device, submitted, drafting = Device(groups), deque(), draw.choice([0, 0.5])
    arrivals = [draw.randrange(40) for _ in range(draw.randint(1, 10))]
    lengths = {}  # at which each unfinished sequence stops

    for now in range(5000):
        for _ in range(arrivals.count(now)):
            # Nearly all zeros, so that prefixes often agree.
            prompt = draw.choices([0, 1], [20, 1], k=draw.randint(1, 28))
            sequence = TokenSequence(prompt, draw.choice(["", "", "", "a"]), horizon=LONGEST - 1)
            sequence.runs_ahead = draw.random() < 0.9
            lengths[sequence] = len(prompt) + draw.randint(1, 12)
            scheduler.add(sequence)
        for sequence in list(lengths):
            if draw.random() < 0.005:
                seen.add("abort in flight" if sequence.awaited else "abort")
                scheduler.remove(sequence)
                del lengths[sequence]
        if draw.random() < 0.005:
            scheduler.start_over()
            submitted.clear()

        while step := scheduler.schedule():
            assert len(step) <= sequences >= sum(work.samples for work in step)
            assert (
                0
                < min(w.stop - w.start for w in step)
                <= sum(w.stop - w.start for w in step)
                <= tokens
            )
            submitted.append([(w, (*w.sequence.token_ids[: w.stop], *w.drafts)) for w in step])
            scheduler.check_integrity()
        assert len(submitted) <= max(stages, 2)
        if submitted:
            results = device.run(submitted.popleft())
            for work, accepted in zip(scheduler.retire(), results, strict=True):
                sequence = work.sequence
                if work.source is not None:
                    seen.add("ran ahead" if sequence in lengths else "past a stop")
                if sequence not in lengths:
                    continue
                if work.drafts:
                    seen.add("accepted" if len(accepted) > len(work.drafts) else "rejected")
                for token in accepted[: lengths[sequence] - len(sequence.token_ids)]:
                    assert token == following(sequence.token_ids)
                    sequence.token_ids.append(token)
                scheduler.commit(work)
                if len(sequence.token_ids) == lengths[sequence]:
                    scheduler.remove(sequence)
                    del lengths[sequence]
                elif accepted and draw.random() < drafting:
                    sequence.drafts = draw.choices([0, 1], [3, 1], k=draw.randint(1, 5))
        scheduler.check_integrity()
        if not lengths and not submitted and now >= max(arrivals):
            break
    assert not lengths and allocator.free == allocator.total
    happened = {"preempted": scheduler.preemptions, "hit": scheduler.cached_tokens}
    seen.update(name for name, count in happened.items() if count)
    return {(group.kind, event) for group in groups for event in seen}


@pytest.mark.parametrize("seeds", [600, pytest.param(20_000, marks=pytest.mark.full)])
def test_every_sequence_finishes_and_reads_only_its_own_context(seeds, monkeypatch):
    monkeypatch.setattr("accel.engine.scheduling.allocator._ANSWER_BLOCKS", 1)
    seen = set().union(*map(drive, range(seeds)))
    events = {"abort", "abort in flight", "accepted", "rejected", "ran ahead", "past a stop"}
    assert seen == {(kind, e) for kind in CacheKind for e in {*events, "preempted", "hit"}}


def scheduler_of(blocks, tokens, prefix_tokens=None, groups=(PAGED,), **more):
    return Scheduler(
        CacheAllocator(dict.fromkeys(groups, blocks), prefix_tokens), 12, tokens, **more
    )


@pytest.mark.parametrize("stages", [2, 3, 4])
def test_decoding_sequences_are_spread_evenly_over_the_steps_in_flight(stages):
    scheduler = scheduler_of(1000, 100, stages=stages, overlap=True)
    sequences = [TokenSequence([0] * 3) for _ in range(12)]
    for sequence in sequences:
        scheduler.add(sequence)
    for _ in range(1 + 10 * stages):
        while scheduler.schedule():
            pass
        sizes = [len(step) for step in scheduler.in_flight]
        for work in scheduler.retire():
            work.sequence.token_ids.append(0)
            scheduler.commit(work)
    assert sizes == [12 // stages] * stages
    assert {len(sequence.token_ids) for sequence in sequences} == {14}


def cached(scheduler, token_ids, **fields):
    """Runs a prompt to its end. Returns how many of its tokens were found in the cache."""
    sequence = TokenSequence(list(token_ids), **fields)
    scheduler.add(sequence)
    while scheduler.schedule():
        scheduler.retire()
    scheduler.remove(sequence)
    scheduler.check_integrity()
    return sequence.cached_tokens


def test_a_state_is_saved_near_a_prompts_end_and_where_two_prompts_part():
    scheduler = scheduler_of(100, 100, 9999, groups=(PAGED, RECURRENT))
    system = list(range(20))
    assert cached(scheduler, system + [1] * 21) == 0
    assert cached(scheduler, system + [1] * 14 + [2] * 30) == 32
    assert cached(scheduler, system + [3] * 21) == 0
    assert cached(scheduler, system + [4] * 21) == 20


def test_a_block_is_shared_only_where_all_before_it_is_equal():
    scheduler = scheduler_of(100, 5, 400)
    prompt = list(range(12))
    assert cached(scheduler, prompt) == 0
    assert cached(scheduler, prompt) == 8
    assert cached(scheduler, [*prompt, 0]) == 12
    assert cached(scheduler, [*prompt[:7], 99, *prompt[8:], 0]) == 4
    assert cached(scheduler, prompt[4:]) == 0
    assert cached(scheduler, prompt, salt="another") == 0
    assert cached(scheduler, prompt, rotary_offset=8) == 0
    scheduler.allocator.forget_prefixes()
    assert cached(scheduler, prompt) == 0


def test_the_longest_unused_prefix_goes_first_and_from_its_end():
    scheduler = scheduler_of(5, 100, 20)
    first, second = [1] * 9, [2] * 9
    assert [cached(scheduler, prompt) for prompt in (first, second, first)] == [0, 0, 8]
    cached(scheduler, [3] * 5)
    assert [cached(scheduler, prompt) for prompt in (first, second)] == [8, 4]


def test_kept_prefixes_touch_a_bounded_part_of_a_large_cache():
    scheduler = scheduler_of(10_000, 100, 40)
    for token in range(200):
        cached(scheduler, [token] * 9)
    assert scheduler.allocator.pools[PAGED].touched <= 3 + 10
    assert cached(scheduler, [197] * 9) == 8


@pytest.mark.parametrize("overlap", [False, True])
def test_nobody_is_preempted_to_keep_a_state_for_later_prompts(overlap):
    allocator = CacheAllocator({PAGED: 1000, RECURRENT: 6}, 9999)
    scheduler = Scheduler(allocator, 12, 100, overlap=overlap)
    for token in range(12):
        scheduler.add(TokenSequence([token] * (20 + token)))
    device, submitted = Device([PAGED, RECURRENT]), deque()
    while scheduler.sequences:
        while step := scheduler.schedule():
            submitted.append([(w, tuple(w.sequence.token_ids[: w.stop])) for w in step])
        results = device.run(submitted.popleft())
        for work, tokens in zip(scheduler.retire(), results, strict=True):
            work.sequence.token_ids += tokens
            scheduler.commit(work)
            if len(work.sequence.token_ids) >= 150:
                scheduler.remove(work.sequence)
        scheduler.check_integrity()
    assert scheduler.preemptions == 0


def decode(scheduler):
    scheduler.schedule()
    for work in scheduler.retire():
        work.sequence.token_ids += [0] * work.samples
        scheduler.commit(work)


@pytest.mark.parametrize("groups", [(PAGED,), (PAGED, WINDOWED[-1]), (PAGED, RECURRENT)])
def test_a_blocked_request_is_looked_up_again_only_when_blocks_are_freed(groups, monkeypatch):
    scheduler, prompt = scheduler_of(60, 500, 9999, groups), list(range(200))
    cached(scheduler, prompt[:100])
    running, blocked = TokenSequence([7] * 60), TokenSequence(prompt)
    for sequence in (running, blocked):
        scheduler.add(sequence)
    for _ in range(4):
        decode(scheduler)
    looked_up, find = [], BlockPool.find
    monkeypatch.setattr(BlockPool, "find", lambda *given: looked_up.append(1) or find(*given))
    for _ in range(20):
        decode(scheduler)
    assert list(scheduler.waiting) == [blocked] and not looked_up
    scheduler.remove(running)
    decode(scheduler)
    assert scheduler.running == [blocked] and blocked.cached_tokens >= 92


def test_a_blocked_request_starts_once_a_running_one_has_written_its_prefix():
    scheduler = scheduler_of(12, 500, 9999)
    running, blocked = TokenSequence([0] * 21), TokenSequence([0] * 24 + [1] * 24)
    for sequence in (running, blocked):
        scheduler.add(sequence)
    for _ in range(3):
        decode(scheduler)
    assert list(scheduler.waiting) == [blocked]
    decode(scheduler)  # the sixth block is full, so the six that are free are enough
    assert scheduler.running == [running, blocked] and blocked.cached_tokens == 24
