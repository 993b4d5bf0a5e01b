"""Kernels that are right on small problems, and those of the recurrent and sparse ops."""

from dataclasses import replace

from accel.spi import NO_SLOT
from tests.conformance.wrong import with_parts, wrong_kernel


def with_contexts(batch, longest):
    return replace(batch, host_context_lens=[min(n, longest) for n in batch.host_context_lens])


def wrapped(slots, limit):
    return slots.where(slots == NO_SLOT, slots % limit)


@wrong_kernel("sizes/attention/own/float32/plain", "with a long context")
def context_ends_at_1024(bind, problem, query, keys, values, batch, out):
    bind()(query, keys, values, with_contexts(batch, 1024), out)


@wrong_kernel("sizes/attention/own/bfloat16/fp8-cache", "with a long context")
def context_ends_at_8192(bind, problem, query, keys, values, batch, out):
    bind()(query, keys, values, with_contexts(batch, 8192), out)


@wrong_kernel("sizes/attention/own/float32/plain", "a very long context")
def context_length_in_16_bits(bind, problem, query, keys, values, batch, out):
    bind()(query, keys, values, with_contexts(batch, 2**15 - 1), out)


@wrong_kernel("sizes/attention/own/float32/window", "with a long context")
def window_ends_at_1024(bind, problem, *arguments):
    bind(replace(problem, window=min(problem.window, 1024)))(*arguments)


@wrong_kernel("sizes/attention/own/float32/plain", "out differs")
def block_numbers_in_8_bits(bind, problem, query, keys, values, batch, out):
    bind()(query, keys, values, replace(batch, block_tables=batch.block_tables % 256), out)


@wrong_kernel("sizes/attention/own/float32/latent", "block numbers raised by 65,536")
def block_numbers_in_16_bits(bind, problem, query, keys, values, batch, out):
    bind()(query, keys, values, replace(batch, block_tables=batch.block_tables % 2**16), out)


@wrong_kernel("sizes/attention/own/float32/latent", "on many sequences")
def only_256_sequences(bind, problem, query, keys, values, batch, out):
    bind()(
        query, keys, values, replace(batch, host_context_lens=batch.host_context_lens[:256]), out
    )


@wrong_kernel("sizes/rotary/own/float32/latent", "block numbers raised")
def slots_in_20_bits(bind, problem, *arguments):
    *others, batch = arguments
    bind()(*others, replace(batch, slots=wrapped(batch.slots, 2**20)))


@wrong_kernel("sizes/rotary/own/float32/rotate-only", "on a long context")
def table_ends_at_8192(bind, problem, *arguments):
    *others, batch = arguments
    bind()(*others, replace(batch, positions=batch.positions.clamp(max=8191)))


@wrong_kernel("sizes/linear/own/float32/sym_int4", "on a wide matrix")
def columns_end_at_32768(bind, problem, x, out):
    x = x.clone()
    x[:, 2**15 :] = 0
    bind()(x, out)


@wrong_kernel("sizes/linear/own/float32/sym_int4", "the worst is at [0, 66047]: got 0,")
def last_of_many_rows_lost(bind, problem, x, out):
    bind()(x, out)
    if problem.out_features > 2**16:
        out[:, -1] = 0 * out[:, -1].abs()


@wrong_kernel("sizes/linear/own/float32/sym_int4", "on many tokens")
def tokens_end_at_2048(bind, problem, x, out):
    bind()(x[:2048], out[:2048])


@wrong_kernel("kernels/linear/own/float32/sym_int4", "1.015 times those expected")
def scales_a_little_high(bind, problem, x, out):
    weight, bias = bind.constants
    bind(problem, with_parts(weight, scales=weight.parts["scales"].float() * 1.015), bias)(x, out)


@wrong_kernel("sizes/embedding/own/float32/sym_int8", "on a tall matrix")
def token_ids_in_16_bits(bind, problem, token_ids, out):
    bind()(token_ids % 2**16, out)


@wrong_kernel("sizes/norm/own/float32/plain", "on wide rows")
def row_ends_at_16384(bind, problem, x, addend, out):
    bind()(x, addend, out)
    out[:, 2**14 :] = 0


@wrong_kernel("sizes/experts/own/float32/fp32", "on many experts")
def expert_ids_in_8_bits(bind, problem, x, expert_ids, weights, out):
    bind()(x, expert_ids % 256, weights, out)


@wrong_kernel("sizes/sample/own/float32/plain", "on a large vocabulary")
def vocabulary_ends_at_131072(bind, problem, logits, sampling, out):
    top_k = sampling.top_k.clamp(max=2**17)
    bind()(logits[:, : 2**17], replace(sampling, top_k=top_k), out)


@wrong_kernel("kernels/gate/own/float32/plain", "out differs")
def addend_dropped(bind, problem, x, gate, addend, out):
    bind()(x, gate, None, out)


@wrong_kernel("kernels/convolution/own/float32/plain", "state differs")
def only_the_last_state_saved(bind, problem, x, state, batch, out):
    slots, last = batch.slots * 0 + NO_SLOT, batch.query_starts[1:] - 1
    slots[last] = batch.slots[last]
    bind()(x, state, replace(batch, slots=slots), out)


@wrong_kernel("sizes/convolution/own/float32/plain", "block numbers raised")
def state_slots_in_12_bits(bind, problem, x, state, batch, out):
    bind()(x, state, replace(batch, slots=wrapped(batch.slots, 2**12)), out)


@wrong_kernel("kernels/scan/own/float32/delta-rule", "got nan")
def new_sequence_reads_its_slot(bind, problem, *arguments):
    *others, batch, out = arguments
    longer = [length and length + 1 for length in batch.host_context_lens]
    bind()(*others, replace(batch, host_context_lens=longer), out)


@wrong_kernel("sizes/indexer/own/float32/plain", "with a long context")
def indexer_ends_at_8192(bind, problem, query, weights, keys, batch, chosen):
    bind()(query, weights, keys, with_contexts(batch, 8192), chosen)


@wrong_kernel("sizes/sparse_attention/own/float32/plain", "with a long context")
def only_1024_of_the_chosen(bind, problem, query, keys, chosen, out):
    bind()(query, keys, chosen[:, :1024], out)
