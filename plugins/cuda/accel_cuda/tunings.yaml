# Tiles for the Triton kernels; accel/kernels/triton/tunings.py describes the fields.
# They are chosen from each architecture's shared memory and registers, and not from timings.
# "older" and "newer" stand for any other compute capability below 8.0, and from 8.0 on.

# Triton uses no tensor cores here, so the small default tiles suit, and a few tokens are quicker
# in the matrix-vector kernel than padded to a tile.
- capabilities: [older]
  tiles:
    programs: 160
    matvec: {rows: 4, row_bytes: 1024}
    matvec_tokens: 4
    quick_nibbles: true

# 99 KiB of shared memory for a program.
- capabilities: ["8.6", "8.9"]
  tiles: &small
    programs: 160
    quick_nibbles: true
    matvec: &matvec {rows: 8, row_bytes: 1024, warps: 4, stages: 3}
    matmul:
      - {tokens: 16, rows: 64, depth: 128, warps: 4, stages: 3}
      - &small64 {tokens: 64, rows: 64, depth: 64, warps: 4, stages: 3}
      - &small128 {tokens: 128, rows: 128, depth: 64, warps: 8, stages: 2}
    decode: {queries: 16, keys: 64, warps: 4, stages: 2}
    prefill: {queries: 64, keys: 32, warps: 4, stages: 2}
    # With 32 tokens in a chunk, the delta rule spills.
    scan: &scan {tokens: 16, columns: 32, warps: 4, stages: 2}

# H100: 227 KiB.
- capabilities: ["9.0"]
  tiles: &large
    programs: 264
    quick_nibbles: true
    matvec: *matvec
    matmul:
      - &large16 {tokens: 16, rows: 64, depth: 128, warps: 4, stages: 4}
      - &large32 {tokens: 32, rows: 64, depth: 128, warps: 4, stages: 4}
      - &large64 {tokens: 64, rows: 64, depth: 64, warps: 4, stages: 4}
      - &large128 {tokens: 128, rows: 128, depth: 64, warps: 8, stages: 3}
    decode: {queries: 16, keys: 64, warps: 4, stages: 5}
    prefill: {queries: 128, keys: 64, warps: 8, stages: 3}
    scan: *scan

# A100: 163 KiB. From here on, a tile differs from those above where they would spill in some
# format or for some shape of attention.
- capabilities: ["8.0"]
  tiles:
    <<: *large
    programs: 216
    matmul:
      - *large16
      - *large32
      - {tokens: 64, rows: 64, depth: 64, warps: 8, stages: 3}
      - {tokens: 128, rows: 128, depth: 32, warps: 8, stages: 4}
    prefill: {queries: 128, keys: 32, warps: 8, stages: 2}

# Blackwell, with 227 KiB and with 99.
- capabilities: ["10.0"]
  tiles:
    <<: *large
    programs: 296
    matvec: {<<: *matvec, warps: 8}
    matmul:
      - &shallow16 {tokens: 16, rows: 64, depth: 64, warps: 4, stages: 5}
      - {<<: *large32, depth: 64}
      - *large64
      - *large128
    prefill: {queries: 128, keys: 32, warps: 8, stages: 3}
- capabilities: ["12.0", newer]
  tiles:
    <<: *small
    matmul:
      - *shallow16
      - {<<: *small64, warps: 8}
      - {<<: *small128, depth: 32, stages: 3}
    prefill: {queries: 64, keys: 32, warps: 8, stages: 2}
    scan: {tokens: 16, columns: 32, warps: 8, stages: 2}
