# Tiles for the Triton kernels; accel/kernels/triton/tunings.py describes the fields.
# They fit the 64 KiB of local memory that an A-series work-group has, and come from no timings.

plain:
  programs: 64

xmx:
  programs: 256
  matvec: {rows: 8, row_bytes: 512, warps: 8}
  matmul:
    - {tokens: 16, rows: 64, depth: 64, warps: 4, stages: 2}
    - {tokens: 64, rows: 64, depth: 32, warps: 8, stages: 2}
    - {tokens: 128, rows: 128, depth: 32, warps: 16, stages: 2}
  decode: {queries: 16, keys: 32, warps: 4, stages: 2}
  prefill: {queries: 64, keys: 32, warps: 8, stages: 2}
