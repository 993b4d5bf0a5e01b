# Tiles for the Triton kernels; accel/kernels/triton/tunings.py describes the fields.
# They are chosen from each architecture's shared memory and registers, and not from timings.
# "older" and "newer" stand for any other compute capability below 8.0, and from 8.0 on.

# Triton uses no tensor cores here, so the small default tiles suit.
- capabilities: [older]
  tiles:
    programs: 160

# 99 KiB of shared memory for a program.
- capabilities: ["8.6", "8.9", "12.0", newer]
  tiles:
    programs: 160
    matvec: &matvec {rows: 8, row_bytes: 1024, warps: 4, stages: 3}
    matmul:
      - {tokens: 16, rows: 64, depth: 128, warps: 4, stages: 3}
      - {tokens: 64, rows: 64, depth: 64, warps: 4, stages: 3}
      - {tokens: 128, rows: 128, depth: 64, warps: 8, stages: 2}
    decode: {queries: 16, keys: 64, warps: 4, stages: 2}
    prefill: {queries: 64, keys: 32, warps: 4, stages: 2}

# H100: 227 KiB.
- capabilities: ["9.0"]
  tiles: &hopper
    programs: 264
    matvec: *matvec
    matmul:
      - {tokens: 16, rows: 64, depth: 128, warps: 4, stages: 4}
      - {tokens: 32, rows: 64, depth: 128, warps: 4, stages: 4}
      - {tokens: 64, rows: 64, depth: 64, warps: 4, stages: 4}
      - {tokens: 128, rows: 128, depth: 64, warps: 8, stages: 3}
    decode: {queries: 16, keys: 64, warps: 4, stages: 5}
    prefill: {queries: 128, keys: 64, warps: 8, stages: 3}

# A100: 163 KiB, and every operand of a product takes registers.
- capabilities: ["8.0"]
  tiles:
    <<: *hopper
    programs: 216
    prefill: {queries: 128, keys: 32, warps: 8, stages: 3}

# B200: 227 KiB.
- capabilities: ["10.0"]
  tiles:
    <<: *hopper
    programs: 296
