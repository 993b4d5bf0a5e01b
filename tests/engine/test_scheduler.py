import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel.engine.blocks import BlockAllocator
from accel.engine.scheduler import Scheduler, Sequence

BLOCK_SIZE = 4
LONGEST = 24


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 12)), max_size=60))
def test_the_allocator_never_leaks_or_double_books(actions):
    allocator, held = BlockAllocator(20), []
    for allocates, number in actions:
        flat = [block for group in held for block in group]
        if allocates and number > allocator.free:
            with pytest.raises(ValueError, match="are free"):
                allocator.allocate(number)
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


jobs = st.tuples(st.integers(1, 14), st.integers(1, 10), st.integers(0, 15), st.integers(0, 60))


@given(
    st.lists(jobs, min_size=1, max_size=12),
    st.integers(LONGEST // BLOCK_SIZE, 14),
    st.integers(1, 6),
    st.integers(1, 20),
)
def test_every_sequence_finishes_and_reads_only_its_own_tokens(jobs, blocks, sequences, tokens):
    """Each job is a prompt's length, tokens to generate, and the steps of arrival and abort."""
    scheduler = Scheduler(blocks, BLOCK_SIZE, sequences, tokens)
    cache, targets, aborts = {}, {}, {}
    for now in range(5000):
        for prompt, output, arrival, lifetime in jobs:
            if arrival == now:
                sequence = Sequence([0] * prompt)
                targets[sequence], aborts[sequence] = prompt + output, now + (lifetime or 5000)
                scheduler.add(sequence)
        for sequence in [each for each in targets if aborts[each] == now]:
            scheduler.remove(sequence)
            del targets[sequence]

        step = scheduler.schedule()
        assert bool(step) == bool(targets)
        assert len(step) <= sequences and sum(count for _, count in step) <= tokens
        decoding = {sequence for sequence in scheduler.running if sequence.pending == 1}
        assert decoding <= {sequence for sequence, _ in step}
        for sequence, count in step:
            for at in range(sequence.computed + count):
                slot = sequence.blocks[at // BLOCK_SIZE], at % BLOCK_SIZE
                if at >= sequence.computed:
                    cache[slot] = sequence, at
                assert cache[slot] == (sequence, at)
            sequence.computed += count
            if not sequence.pending:
                sequence.token_ids.append(0)
            if len(sequence.token_ids) == targets[sequence]:
                scheduler.remove(sequence)
                del targets[sequence]
        scheduler.check_integrity()
        if not targets and now > 15:
            break
    assert not targets
    assert scheduler.allocator.free == blocks
