/* The process's one team of threads. Its leader is whichever thread has acquired it. */
#pragma once

#include "accel_cpu.h"

enum { CACHE_LINE = 64 };

/* Does one item of a job. `thread` is below `pool_threads()`, and 0 for the leader. */
typedef void pool_task(const void *job, int64_t item, int64_t thread);

/* Wait for the team and set its size, the caller included. Release it whatever the status. */
accel_status pool_acquire(int64_t threads);
/* The same, with OpenMP's threads for workers. Between OpenMP's own loops they spin, and would
 * keep any others from the cores. */
accel_status pool_borrow(int64_t threads, const accel_openmp *openmp);
void pool_release(void);

/* The rest is for the leader. */

int64_t pool_threads(void);

/* Return once every item is done. A thread mostly takes neighbouring items, in rising order. */
void pool_for_each(int64_t items, pool_task *task, const void *job);

/* An op's own working memory, and that of the matrix products which it runs meanwhile. */
typedef enum { OP_SCRATCH, PRODUCT_SCRATCH, SCRATCH_KINDS } scratch_kind;

/* Memory aligned to a cache line and valid until the next request of its kind, or NULL. */
void *pool_scratch(scratch_kind kind, int64_t bytes);
