# Tiles for the Triton kernels; accel/kernels/triton/tunings.py describes the fields.
# They are chosen to fit the registers, as `make test-intel` checks, and come from no timings.

# Sub-groups of 8: A-series, Meteor Lake and Arrow Lake. A register holds 8 floats, and no kernel
# uses tl.dot.
narrow:
  programs: 512
  matvec: {rows: 4, row_bytes: 512, warps: 8}
  matvec_tokens: 4
  warps_factor: 4
  scan: {tokens: 0, columns: 16, warps: 8, stages: 1}

# Sub-groups of 16: B-series, Lunar Lake, Panther Lake and Max.
wide:
  programs: 256
  matvec: {rows: 4, row_bytes: 512, warps: 4}
  matmul:
    - {tokens: 16, rows: 64, depth: 32, warps: 4, stages: 1}
    - {tokens: 64, rows: 64, depth: 32, warps: 8, stages: 1}
  decode: {queries: 16, keys: 32, warps: 8, stages: 1}
  # With 32 keys, a window with sinks spills.
  prefill: {queries: 64, keys: 16, warps: 16, stages: 1}
  # In chunks of 16 tokens, the delta rule spills 19 KiB.
  scan: {tokens: 0, columns: 16, warps: 8, stages: 1}
