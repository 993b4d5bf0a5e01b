from collections import deque

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accel.engine.scheduling.allocator import BlockAllocator
from accel.engine.scheduling.scheduler import Scheduler, Sequence

BLOCK_SIZE = 4
LONGEST = 24


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 12)), max_size=60))
def test_the_allocator_never_leaks_or_double_books(actions):
    allocator, held = BlockAllocator(20), []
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
    allocator = BlockAllocator(4)
    allocator.allocate(3)
    allocator.release([2])
    with pytest.raises(AssertionError):
        allocator.check_integrity(held)


# A prompt from two token values, so that prefixes often agree; then the tokens to generate, the
# step of arrival, the steps until an abort, and a salt.
jobs = st.tuples(
    st.lists(st.sampled_from([0, 0, 0, 1]), min_size=1, max_size=14),
    st.integers(1, 10),
    st.integers(0, 15),
    st.integers(0, 60),
    st.sampled_from(["", "", "a"]),
)


def slots(sequence, stop):
    return [(sequence.blocks[at // BLOCK_SIZE], at % BLOCK_SIZE) for at in range(stop)]


@settings(max_examples=200)
@given(
    st.lists(jobs, min_size=1, max_size=12),
    st.integers(LONGEST // BLOCK_SIZE, 14),
    st.integers(1, 6),
    st.integers(1, 20),
    st.integers(1, 4),
    st.sampled_from([None, 0, 2, 99]),
)
def test_every_sequence_finishes_and_reads_only_its_own_context(
    jobs, blocks, sequences, tokens, depth, spare
):
    scheduler = Scheduler(blocks, BLOCK_SIZE, sequences, tokens, depth, spare)
    cache, targets, aborts, submitted = {}, {}, {}, deque()
    most_held = 0
    for now in range(5000):
        for prompt, output, arrival, lifetime, salt in jobs:
            if arrival == now:
                sequence = Sequence(list(prompt), salt)
                targets[sequence], aborts[sequence] = len(prompt) + output, now + (lifetime or 5000)
                scheduler.add(sequence)
        for sequence in [each for each in targets if aborts[each] == now]:
            scheduler.remove(sequence)
            del targets[sequence]

        while step := scheduler.schedule():
            assert len(step) <= sequences and sum(w.stop - w.start for w in step) <= tokens
            submitted.append([slots(work.sequence, work.stop) for work in step])
            if depth == 1:
                assert all(s.pending != 1 or s is step[-1].sequence for s in scheduler.running)
        assert len(submitted) <= depth and (submitted or not targets)
        most_held = max(most_held, blocks - scheduler.allocator.free)
        scheduler.check_integrity()
        if submitted:
            step = list(zip(scheduler.in_flight[0], submitted.popleft(), strict=True))
            for (sequence, start, stop, _), places in step:
                assert places == slots(sequence, stop)
                for at in range(start, stop):
                    cache[places[at]] = sequence.salt, sequence.token_ids[: at + 1]
            for (sequence, *_), places in step:
                for at, place in enumerate(places):
                    assert cache[place] == (sequence.salt, sequence.token_ids[: at + 1])
            for sequence, _, _, draws in scheduler.retire():
                if draws and sequence in targets:
                    sequence.token_ids.append(sum(sequence.token_ids) % 2)
                    if len(sequence.token_ids) == targets[sequence]:
                        scheduler.remove(sequence)
                        del targets[sequence]
        if not targets and not submitted and now > 15:
            break
    assert not targets
    assert scheduler.allocator.free == blocks
    if not scheduler.preemptions:
        assert scheduler.allocator.touched <= most_held + (spare or 0)


@pytest.mark.parametrize("depth", [2, 3, 4])
def test_decoding_sequences_are_spread_evenly_over_the_steps_in_flight(depth):
    scheduler = Scheduler(1000, BLOCK_SIZE, 12, 100, depth)
    sequences = [Sequence([0] * 3) for _ in range(12)]
    for sequence in sequences:
        scheduler.add(sequence)
    for _ in range(1 + 10 * depth):
        while scheduler.schedule():
            pass
        sizes = [len(step) for step in scheduler.in_flight]
        for work in scheduler.retire():
            work.sequence.token_ids.append(0)
    assert sizes == [12 // depth] * depth
    assert {len(sequence.token_ids) for sequence in sequences} == {14}


def cached(scheduler, token_ids, **fields):
    """Runs a prompt to its end. Returns how many of its tokens were found in the cache."""
    sequence = Sequence(list(token_ids), **fields)
    scheduler.add(sequence)
    while scheduler.schedule():
        scheduler.retire()
    scheduler.remove(sequence)
    scheduler.check_integrity()
    return sequence.cached_tokens


def test_a_block_is_shared_only_where_all_before_it_is_equal():
    scheduler = Scheduler(100, BLOCK_SIZE, 4, 5, spare_blocks=100)
    prompt = list(range(12))
    assert cached(scheduler, prompt) == 0
    assert cached(scheduler, prompt) == 8
    assert cached(scheduler, [*prompt, 0]) == 12
    assert cached(scheduler, [*prompt[:7], 99, *prompt[8:], 0]) == 4
    assert cached(scheduler, prompt[4:]) == 0
    assert cached(scheduler, prompt, salt="another") == 0
    assert cached(scheduler, prompt, rotary_offset=8) == 0
    scheduler.allocator.forget_keys()
    assert cached(scheduler, prompt) == 0


def test_the_longest_unused_prefix_goes_first_and_from_its_end():
    scheduler = Scheduler(5, BLOCK_SIZE, 4, 100, spare_blocks=5)
    first, second = [1] * 9, [2] * 9
    assert [cached(scheduler, prompt) for prompt in (first, second, first)] == [0, 0, 8]
    cached(scheduler, [3] * 5)
    assert [cached(scheduler, prompt) for prompt in (first, second)] == [8, 4]


def test_kept_prefixes_touch_a_bounded_part_of_a_large_cache():
    scheduler = Scheduler(10_000, BLOCK_SIZE, 4, 100, spare_blocks=10)
    for token in range(200):
        cached(scheduler, [token] * 9)
    assert scheduler.allocator.touched <= 3 + 10
    assert cached(scheduler, [197] * 9) == 8
