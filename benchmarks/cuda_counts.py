"""What a step of Llama-3.1-8B costs an H100's host and instruction units. It needs no GPU.

The real engine and the real Triton compiler run; the kernels are launched on the tests' strict
device, and do nothing. From the checkout's root: python -m benchmarks.cuda_counts
"""

from tests.ptx.counting import decode_counts, host_seconds, instructions_a_weight

#: Decoding sequences, and the tokens of a prompt beside them.
STEPS = ((1, 0), (32, 0), (127, 0), (0, 100), (32, 200), (32, 2000))


def main() -> None:
    for low_bit, batch in ((None, 1), ("sym_int4", 1), ("sym_int4", 32)):
        launches, waits = decode_counts(low_bit, batch)
        print(
            f"{low_bit or 'bf16'}, batch {batch}: {launches.total()} launches a step, "
            f"{len(waits)} waits before the next is queued",
            flush=True,
        )
    for (decoding, prompt), seconds in zip(STEPS, host_seconds(STEPS), strict=True):
        print(f"{decoding} decoding and a prompt of {prompt}: {seconds * 1e3:.2f} ms on the host")
    for format, tokens in (("sym_int4", 1), ("q4_k", 1), ("sym_int4", 16)):
        count = instructions_a_weight(90, format, tokens)
        print(f"{format}, {tokens} tokens: {count:.1f} SASS instructions a weight", flush=True)


if __name__ == "__main__":
    main()
