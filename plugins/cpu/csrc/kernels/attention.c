/* Causal grouped-query attention over the paged cache.
 *
 * A row is one head of one token. A sequence's keys are cut into spans at fixed positions; a row
 * attends to each span by itself, and the results are merged in order. Prefill merges as it goes.
 * Decode gives the spans to different threads and merges afterwards, to the very same bits.
 */
#include "stripes.h"

enum {
    /* Rows that share a span while it is in the CPU's cache. */
    PIECE_ROWS = 192,
    /* The same, where larger pieces would leave some threads without work. */
    SMALL_PIECE_ROWS = 64,
    /* With this many pieces for each thread, the load is even without splitting a context. */
    AMPLE_PIECES = 16,
    UNSPLIT = -1,
};

_Static_assert(PIECE_ROWS % TILE_ROWS == 0 && PIECE_ROWS % STRIPE_ROWS == 0, "a piece is whole");

/* Some rows of one sequence and KV head, against some spans. Rows count by token, then by head. */
typedef struct {
    int64_t sequence, kv_head, first_row, rows, first_span, end_span;
    /* Where among the plan's partials it leaves its rows, or UNSPLIT if it has all their spans. */
    int64_t first_partial;
} piece;

typedef struct {
    const accel_attention *op;
    piece *pieces, *merges;
    int64_t piece_count, merge_count, partial_count;
    /* Each thread has a piece's queries, its totals, and a tile's results or a wide span. */
    uint8_t *partials, *thread_memory;
    int64_t partial_bytes, query_bytes, thread_bytes;
} plan;

INLINE int64_t group_size(const accel_attention *op) {
    return op->cache.heads / op->cache.kv_heads;
}

INLINE partial *partial_at(const plan *all, uint8_t *memory, int64_t index) {
    return (partial *)(memory + index * all->partial_bytes);
}

static float *head_of(const accel_attention *op, accel_rows tensor, int64_t size, const piece *work,
                      int64_t row) {
    const int64_t group = group_size(op), index = work->first_row + row;
    const int64_t token = op->query_starts[work->sequence] + index / group;
    return row_of(tensor, token) + (work->kv_head * group + index % group) * size;
}

/* Where the keys that a row may see end. */
static int64_t keys_end(const accel_attention *op, const piece *work, int64_t row) {
    const int32_t *starts = op->query_starts + work->sequence;
    const int64_t past = op->context_lens[work->sequence] - (starts[1] - starts[0]);
    return past + (work->first_row + row) / group_size(op) + 1;
}

INLINE int64_t keys_start(const accel_attention *op, int64_t end) {
    return op->window ? most(0, end - op->window) : 0;
}

INLINE int64_t within_span(int64_t key, int64_t span) {
    return least(SPAN, most(0, key - span * SPAN));
}

/* Past the context the last entry is repeated, so that no tile reads an unwritten slot. */
static void locate_span(const accel_attention *op, const piece *work, int64_t span,
                        span_offsets offsets) {
    const accel_cache *cache = &op->cache;
    const int32_t *table = op->block_tables + work->sequence * op->table_width;
    const int64_t bytes = value_bytes(cache->format), entry_bytes = cache->token_stride * bytes;
    const int64_t count = least(SPAN, op->context_lens[work->sequence] - span * SPAN);
    int64_t block = span * SPAN / cache->block_size, slot = span * SPAN % cache->block_size,
            key = 0;
    for (; key < count; block++, slot = 0) {
        const int64_t first = table[block] * cache->block_stride + work->kv_head * cache->head_stride;
        const int64_t end = least(count, key + cache->block_size - slot);
        for (int64_t offset = first * bytes + slot * entry_bytes; key < end; offset += entry_bytes)
            offsets[key++] = offset;
    }
    for (; key < SPAN; key++) offsets[key] = offsets[count - 1];
}

static void merge(partial *total, const partial *next, int64_t size) {
    const float max = total->max > next->max ? total->max : next->max;
    const vfloat factors = exponential((vfloat){total->max - max, next->max - max});
    const vfloat kept = splat(factors[0]), added = splat(factors[1]);
    total->max = max;
    total->sum = total->sum * factors[0] + next->sum * factors[1];
    for (int64_t i = 0; i < size; i += LANES)
        store(total->values + i,
              fused(load(total->values + i), kept, load(next->values + i) * added));
}

static void finish(const accel_attention *op, const piece *work, int64_t row,
                   const partial *total) {
    const int64_t size = value_dim(&op->cache);
    float inverse = 1 / total->sum;
    if (op->sinks) {
        const int64_t group = group_size(op);
        const float sink = op->sinks[work->kv_head * group + (work->first_row + row) % group];
        const float max = total->max > sink ? total->max : sink;
        const vfloat factors = exponential((vfloat){total->max - max, sink - max});
        inverse = factors[0] / (total->sum * factors[0] + factors[1]);
    }
    float *out = head_of(op, op->out, size, work, row);
    for (int64_t i = 0; i < size; i += LANES)
        store_some(out + i, load(total->values + i) * inverse, size - i);
}

static void copy_queries(const accel_attention *op, const piece *work, float *queries) {
    const int64_t size = op->cache.head_dim, padded = round_up(size, LANES);
    for (int64_t row = 0; row < work->rows; row++) {
        const float *query = head_of(op, op->query, size, work, row);
        float *to = queries + (row - row % TILE_ROWS) * padded + row % TILE_ROWS * LANES;
        for (int64_t i = 0; i < size; i += LANES)
            store(to + i * TILE_ROWS, load_some(query + i, size - i) * (float)op->scale);
    }
}

/* Merge one span into the totals of all of a piece's rows. */
static void attend_span(const plan *all, const piece *work, int64_t span, const int64_t *ends,
                        span_tile tile, uint8_t *totals) {
    const accel_attention *op = all->op;
    const int64_t padded = round_up(op->cache.head_dim, LANES);
    for (int64_t row = 0; row < work->rows; row += TILE_ROWS, tile.queries += TILE_ROWS * padded) {
        const int64_t rows = least(TILE_ROWS, work->rows - row);
        for (int64_t r = 0; r < rows; r++) {
            tile.from[r] = within_span(keys_start(op, ends[row + r]), span);
            tile.to[r] = within_span(ends[row + r], span);
        }
        if (tile.from[0] == tile.to[rows - 1]) continue;
        PER_SET(attend_tile)(rows, &tile);
        for (int64_t r = 0; r < rows; r++)
            if (tile.from[r] < tile.to[r])
                merge(partial_at(all, totals, row + r), tile.results[r], value_dim(&op->cache));
    }
}

static void attend_in_tiles(const plan *all, const piece *work, const piece *next,
                            uint8_t *memory) {
    const accel_attention *op = all->op;
    const bool split = work->first_partial != UNSPLIT;
    uint8_t *own = memory + all->query_bytes;
    uint8_t *totals = split ? all->partials + work->first_partial * all->partial_bytes : own;

    span_tile tile = {.op = op, .queries = (float *)memory};
    copy_queries(op, work, (float *)memory);
    for (int r = 0; r < TILE_ROWS; r++) tile.results[r] = partial_at(all, own, PIECE_ROWS + r);
    int64_t ends[PIECE_ROWS];
    memset(totals, 0, (size_t)(work->rows * all->partial_bytes));
    for (int64_t row = 0; row < work->rows; row++) {
        ends[row] = keys_end(op, work, row);
        partial_at(all, totals, row)->max = -INFINITY;
    }

    span_offsets located[2];
    locate_span(op, work, work->first_span, located[work->first_span % 2]);
    for (int64_t span = work->first_span; span < work->end_span; span++) {
        int64_t *upcoming = located[(span + 1) % 2];
        if (span + 1 < work->end_span) locate_span(op, work, span + 1, upcoming);
        else locate_span(op, next, next->first_span, upcoming);
        tile.offsets = located[span % 2];
        tile.upcoming = upcoming;
        attend_span(all, work, span, ends, tile, totals);
    }
    for (int64_t row = 0; !split && row < work->rows; row++)
        finish(op, work, row, partial_at(all, totals, row));
}

/* A row's value in a column of its stripe. */
INLINE float *cell(column values, int64_t row) { return (float *)values + row % STRIPE_ROWS; }

static void attend_in_stripes(const plan *all, const piece *work, uint8_t *memory) {
    const accel_attention *op = all->op;
    const int64_t key_size = round_up(op->cache.head_dim, LANES);
    const int64_t size = round_up(value_dim(&op->cache), LANES);
    const int64_t count = ceil_div(work->rows, STRIPE_ROWS), last = work->rows - 1;
    column *columns = memset(memory, 0, (size_t)(count * (key_size + size)) * sizeof(column));
    stripe stripes[PIECE_ROWS / STRIPE_ROWS];
    for (int64_t s = 0; s < count; s++, columns += key_size + size)
        stripes[s] = (stripe){.max = {splat(-INFINITY), splat(-INFINITY)},
                              .queries = columns,
                              .values = columns + key_size};
    const wide_span wide = {op, (float *)columns, (float *)columns + WIDE_SPAN * key_size};

    int64_t ends[PIECE_ROWS];
    for (int64_t row = 0; row <= last; row++) {
        const float *query = head_of(op, op->query, op->cache.head_dim, work, row);
        column *queries = stripes[row / STRIPE_ROWS].queries;
        for (int64_t i = 0; i < op->cache.head_dim; i++)
            *cell(queries[i], row) = query[i] * (float)op->scale;
        ends[row] = keys_end(op, work, row);
    }
    for (int64_t span = work->first_span; span < work->end_span; span++) {
        span_offsets offsets;
        locate_span(op, work, span, offsets);
        PER_SET(widen_span)
        (&wide, offsets, within_span(keys_start(op, ends[0]), span), within_span(ends[last], span));
        for (int64_t row = 0; row < count * STRIPE_ROWS; row++) {
            const int64_t end = ends[least(row, last)];
            stripe *own = &stripes[row / STRIPE_ROWS];
            *cell(own->from, row) = (float)within_span(keys_start(op, end), span);
            *cell(own->to, row) = (float)within_span(end, span);
        }
        for (int64_t s = 0; s < count; s++) PER_SET(attend_stripe)(&wide, &stripes[s]);
    }
    partial *total = (partial *)wide.keys;
    for (int64_t row = 0; row <= last; row++) {
        stripe *own = &stripes[row / STRIPE_ROWS];
        total->max = *cell(own->max, row);
        total->sum = *cell(own->sum, row);
        for (int64_t i = 0; i < size; i++) total->values[i] = *cell(own->values[i], row);
        finish(op, work, row, total);
    }
}

static void attend_piece(const void *job, int64_t index, int64_t thread) {
    const plan *all = job;
    const piece *work = &all->pieces[index];
    uint8_t *memory = all->thread_memory + thread * all->thread_bytes;
    /* Stripes pay for widening the span, and for the lanes that the last one leaves empty. */
    if (work->first_partial == UNSPLIT && work->rows >= 2 * STRIPE_ROWS)
        attend_in_stripes(all, work, memory);
    else attend_in_tiles(all, work, index + 1 < all->piece_count ? work + 1 : work, memory);
}

static void merge_spans(const void *job, int64_t index, int64_t thread) {
    const plan *all = job;
    const piece *work = &all->merges[index];
    for (int64_t row = 0; row < work->rows; row++) {
        const int64_t first = work->first_partial + row;
        partial *total = partial_at(all, all->partials, first);
        for (int64_t span = 1; span < work->end_span - work->first_span; span++)
            merge(total, partial_at(all, all->partials, first + span * work->rows),
                  value_dim(&all->op->cache));
        finish(all->op, work, row, total);
    }
}

static void add_piece(plan *into, piece work) {
    if (into->pieces) into->pieces[into->piece_count] = work;
    into->piece_count++;
}

static void add_split_piece(plan *into, piece work) {
    work.first_partial = into->partial_count;
    if (into->merges) into->merges[into->merge_count] = work;
    into->merge_count++;
    for (const int64_t end = work.end_span; work.first_span < end; work.first_span++) {
        work.end_span = work.first_span + 1;
        work.first_partial = into->partial_count;
        into->partial_count += work.rows;
        add_piece(into, work);
    }
}

/* Without room for the pieces, this only counts them. */
static void list_pieces(plan *into) {
    const accel_attention *op = into->op;
    const int64_t threads = pool_threads();
    const bool few = threads > 1 && op->sequences * op->cache.kv_heads < AMPLE_PIECES * threads;
    const int64_t small_pieces = op->tokens * op->cache.heads / SMALL_PIECE_ROWS;
    const int64_t step = small_pieces < AMPLE_PIECES * threads ? SMALL_PIECE_ROWS : PIECE_ROWS;
    for (int64_t sequence = 0; sequence < op->sequences; sequence++) {
        if (!op->context_lens[sequence]) continue;
        const int64_t tokens = op->query_starts[sequence + 1] - op->query_starts[sequence];
        const int64_t rows = tokens * group_size(op);
        for (int64_t kv_head = 0; kv_head < op->cache.kv_heads; kv_head++) {
            for (int64_t row = 0; row < rows; row += step) {
                piece work = {sequence, kv_head, row, least(step, rows - row), 0, 0, UNSPLIT};
                work.first_span = keys_start(op, keys_end(op, &work, 0)) / SPAN;
                work.end_span = ceil_div(keys_end(op, &work, work.rows - 1), SPAN);
                if (few && tokens == 1 && work.end_span - work.first_span > 1)
                    add_split_piece(into, work);
                else add_piece(into, work);
            }
        }
    }
}

static accel_status check_batch(const accel_attention *op) {
    for (int64_t sequence = 0; sequence < op->sequences; sequence++) {
        const int64_t start = op->query_starts[sequence], end = op->query_starts[sequence + 1];
        const int64_t context = op->context_lens[sequence];
        const int64_t blocks = ceil_div(context, op->cache.block_size);
        if (start < 0 || end < start || end > op->tokens || (context && context < end - start) ||
            blocks > op->table_width)
            return ACCEL_BAD_LENGTHS;
        for (int64_t index = 0; index < blocks; index++) {
            const int32_t block = op->block_tables[sequence * op->table_width + index];
            if (block < 0 || block >= op->cache.blocks) return ACCEL_BAD_BLOCK;
        }
    }
    return ACCEL_OK;
}

static void zero_padding(const accel_attention *op) {
    const size_t bytes = (size_t)(op->cache.heads * value_dim(&op->cache)) * sizeof(float);
    for (int64_t sequence = 0; sequence < op->sequences; sequence++) {
        if (op->context_lens[sequence]) continue;
        const int32_t *starts = op->query_starts + sequence;
        for (int64_t token = starts[0]; token < starts[1]; token++)
            memset(row_of(op->out, token), 0, bytes);
    }
}

accel_status PER_SET(attention)(const accel_call *call) {
    const accel_attention *op = &call->attention;
    const accel_status status = check_batch(op);
    if (status != ACCEL_OK) return status;
    zero_padding(op);

    plan sizes = {.op = op}, work = sizes;
    list_pieces(&sizes);
    work.partial_bytes =
        (int64_t)sizeof(partial) + round_up(value_dim(&op->cache) * FLOAT_BYTES, CACHE_LINE);
    const int64_t key_bytes = round_up(op->cache.head_dim * FLOAT_BYTES, CACHE_LINE);
    work.query_bytes = PIECE_ROWS * key_bytes;
    work.thread_bytes = (PIECE_ROWS + WIDE_SPAN) * (key_bytes + work.partial_bytes);
    const int64_t team_bytes = pool_threads() * work.thread_bytes;
    const int64_t split_bytes = sizes.partial_count * work.partial_bytes;
    const int64_t list_bytes = (sizes.piece_count + sizes.merge_count) * (int64_t)sizeof(piece);
    work.thread_memory = pool_scratch(OP_SCRATCH, team_bytes + split_bytes + list_bytes);
    if (!work.thread_memory) return ACCEL_NO_MEMORY;
    work.partials = work.thread_memory + team_bytes;
    work.pieces = (piece *)(work.partials + split_bytes);
    work.merges = work.pieces + sizes.piece_count;
    list_pieces(&work);
    pool_for_each(work.piece_count, attend_piece, &work);
    pool_for_each(work.merge_count, merge_spans, &work);
    return ACCEL_OK;
}
