/* A job ends when its items are done, not when every thread has turned up. So a thread that has no
 * core holds up at most the one item that it has begun, and the others take the rest of its share.
 */
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

enum {
    MAX_THREADS = 1024,
    STACK_BYTES = 1 << 20,
    /* An idle worker spins, then offers its core to others, and then sleeps. */
    WORKER_SPIN_NS = 5 * 1000,
    WORKER_AWAKE_NS = 500 * 1000,
    /* The leader never yields: it would lose a whole time slice while every other thread waits. */
    LEADER_SPIN_NS = 100 * 1000,
    SHARE_BITS = 32,
};

/* The items that remain of one thread's share: the next in the high half, the end in the low. */
typedef struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t items;
} share;

/* Where threads sleep until a counter changes. */
typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    _Atomic int64_t sleepers;
} bedroom;

#define EMPTY_BEDROOM                                                                              \
    { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0 }

static pthread_mutex_t leadership = PTHREAD_MUTEX_INITIALIZER;
static bedroom workers_room = EMPTY_BEDROOM, leader_room = EMPTY_BEDROOM;
static pthread_t workers[MAX_THREADS];
static int64_t team_size = 1, started = 1;
static atomic_bool stopping;
static const accel_openmp *borrowed;
static share shares[MAX_THREADS];
static void *scratch[SCRATCH_KINDS];
static int64_t scratch_bytes[SCRATCH_KINDS];

static struct {
    _Alignas(CACHE_LINE) _Atomic int64_t number;
    pool_task *task;
    const void *job;
    _Alignas(CACHE_LINE) _Atomic int64_t unfinished;
} current;

static int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void await_change(_Atomic int64_t *counter, int64_t seen, bedroom *room, int64_t spin_ns,
                         int64_t awake_ns) {
    const int64_t start = now_ns();
    for (int64_t waited = 0; waited < awake_ns; waited = now_ns() - start) {
        if (*counter != seen) return;
        if (waited < spin_ns) relax();
        else sched_yield();
    }
    pthread_mutex_lock(&room->mutex);
    room->sleepers++;
    while (*counter == seen) pthread_cond_wait(&room->changed, &room->mutex);
    room->sleepers--;
    pthread_mutex_unlock(&room->mutex);
}

static void wake(bedroom *room) {
    if (!room->sleepers) return;
    pthread_mutex_lock(&room->mutex);
    pthread_cond_broadcast(&room->changed);
    pthread_mutex_unlock(&room->mutex);
}

/* An owner takes from the front and the others from the back, so its reads stay sequential. */
static bool claim(share *from, bool owner, int64_t *item) {
    uint64_t items = from->items;
    for (;;) {
        const uint32_t next = (uint32_t)(items >> SHARE_BITS), end = (uint32_t)items;
        if (next == end) return false;
        const uint64_t rest = owner ? items + (UINT64_C(1) << SHARE_BITS) : items - 1;
        if (atomic_compare_exchange_weak(&from->items, &items, rest)) {
            *item = owner ? next : end - 1;
            return true;
        }
    }
}

/* The job is read only after a claim, which keeps it from ending and being replaced. */
static void take_items(int64_t thread) {
    for (int64_t step = 0; step < team_size; step++) {
        int64_t item, done = 0;
        for (; claim(&shares[(thread + step) % team_size], step == 0, &item); done++)
            current.task(current.job, item, thread);
        if (done && atomic_fetch_sub(&current.unfinished, done) == done) wake(&leader_room);
    }
}

static void *work(void *thread) {
    for (;;) {
        const int64_t seen = current.number;
        if (stopping) return NULL;
        take_items((intptr_t)thread);
        await_change(&current.number, seen, &workers_room, WORKER_SPIN_NS, WORKER_AWAKE_NS);
    }
}

static void work_on_openmp(void *unused) {
    (void)unused;
    const int64_t thread = borrowed->thread_number();
    if (thread < team_size) take_items(thread);
}

static void stop_workers(void) {
    stopping = true;
    current.number++;
    wake(&workers_room);
    while (started > 1) pthread_join(workers[--started], NULL);
    stopping = false;
    team_size = 1;
}

static bool start_workers(int64_t threads) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes)) return false;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    /* Workers inherit this mask, which leaves signals to the application's own threads. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    team_size = threads;
    while (started < threads &&
           !pthread_create(&workers[started], &attributes, work, (void *)(intptr_t)started))
        started++;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return started == threads;
}

static void take_leadership(void) { pthread_mutex_lock(&leadership); }

/* A forked child has none of the workers, and one of them may have held a bedroom's mutex. */
static void forget_workers(void) {
    workers_room = (bedroom)EMPTY_BEDROOM;
    leader_room = (bedroom)EMPTY_BEDROOM;
    team_size = started = 1;
    pool_release();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(take_leadership, pool_release, forget_workers);
}

accel_status pool_acquire(int64_t threads) {
    take_leadership();
    if (threads == team_size) return ACCEL_OK;
    stop_workers();
    if (threads >= 1 && threads <= MAX_THREADS && start_workers(threads)) return ACCEL_OK;
    stop_workers();
    return ACCEL_NO_THREADS;
}

accel_status pool_borrow(int64_t threads, const accel_openmp *openmp) {
    take_leadership();
    if (threads < 1 || threads > MAX_THREADS) return ACCEL_NO_THREADS;
    if (started > 1) stop_workers();
    borrowed = openmp;
    team_size = threads;
    return ACCEL_OK;
}

void pool_release(void) {
    if (borrowed) team_size = 1;
    borrowed = NULL;
    pthread_mutex_unlock(&leadership);
}

int64_t pool_threads(void) { return team_size; }

void pool_for_each(int64_t items, pool_task *task, const void *job) {
    if (items <= 1 || team_size == 1) {
        for (int64_t item = 0; item < items; item++) task(job, item, 0);
        return;
    }
    current.task = task;
    current.job = job;
    atomic_store_explicit(&current.unfinished, items, memory_order_relaxed);
    for (int64_t thread = 0; thread < team_size; thread++) {
        const uint64_t first = (uint64_t)(items * thread / team_size);
        const uint64_t end = (uint64_t)(items * (thread + 1) / team_size);
        atomic_store_explicit(&shares[thread].items, first << SHARE_BITS | end,
                              memory_order_release);
    }
    if (borrowed) {
        /* 0 is the team's usual size. For any other, OpenMP would start or end threads. */
        borrowed->parallel(work_on_openmp, NULL, 0, 0);
        return;
    }
    current.number++;
    wake(&workers_room);
    take_items(0);
    for (int64_t left; (left = current.unfinished);)
        await_change(&current.unfinished, left, &leader_room, LEADER_SPIN_NS, LEADER_SPIN_NS);
}

void *pool_scratch(scratch_kind kind, int64_t bytes) {
    if (scratch[kind] && bytes <= scratch_bytes[kind]) return scratch[kind];
    free(scratch[kind]);
    scratch_bytes[kind] = bytes;
    if (posix_memalign(&scratch[kind], CACHE_LINE, (size_t)bytes)) scratch[kind] = NULL;
    return scratch[kind];
}
