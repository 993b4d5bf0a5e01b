"""Runs the PTX that Triton compiles for an NVIDIA card, on host tensors.

`parser` reads the PTX, `program` encodes it for the machine in the C files here, and `driver` puts
that machine behind Triton. It is harsher than a card:

- Programs and warps run in a shuffled order, and a warp runs alone until it reaches a barrier.
- Shared memory starts as NaN, and an asynchronous copy lands only when it is waited for.
- It faults on an access outside the launch's tensors or the program's shared memory, on a
  misaligned one, and on a write to shared memory that a `wgmma` may still be reading.

It does not cover ptxas or timing, and it computes approximate instructions exactly. An instruction
that it does not know is an error: add a function `op_NAME`, or a name to `MODIFIERS`.
"""
