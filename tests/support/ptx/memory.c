// Loads, stores and asynchronous copies, each checked, and the exchanges between a warp's lanes.
#include <stdlib.h>

#include "machine.h"

#define ADDRESS(group) (OPERAND(group, 0)[lane] + OPERAND(group, 1)[lane])

// Where an access that has faulted goes instead.
static uint8_t nowhere[2 * CHUNK_BYTES];

static uint8_t *global_memory(Warp *warp, const Instruction *in, uint64_t address, int size,
                              int alignment) {
    const Launch *launch = warp->launch;
    if (address & (alignment - 1)) {
        fault(warp, in, "a misaligned access of %d bytes", alignment);
        return nowhere;
    }
    for (const Span *span = launch->tensors; span < launch->tensors + launch->tensor_count; span++) {
        if (span->start <= address && address < span->end && size <= span->end - address) {
            return (uint8_t *)address;
        }
    }
    fault(warp, in, "an access outside the launch's tensors");
    return nowhere;
}

uint8_t *shared_memory(Warp *warp, const Instruction *in, uint32_t address, int size, bool writes) {
    if (address & (size - 1) || (int64_t)address + size > warp->launch->shared_bytes) {
        fault(warp, in, "a misaligned or stray access to shared memory, at %u", address);
        return nowhere;
    }
    if (writes && warp->readers[address / CHUNK_BYTES]) {
        fault(warp, in, "a write to shared memory that a wgmma may still be reading");
    }
    return warp->shared + address;
}

static uint8_t *memory(Warp *warp, const Instruction *in, uint64_t address, int size, bool writes) {
    if (HAS(param)) return (uint8_t *)warp->launch->parameters + address;
    if (HAS(global)) return global_memory(warp, in, address, size, size);
    return shared_memory(warp, in, address, size, writes);
}

// With a constant size, memcpy is one move.
static inline void copy_value(void *target, const void *source, int size) {
    switch (size) {
    case 1: memcpy(target, source, 1); break;
    case 2: memcpy(target, source, 2); break;
    case 4: memcpy(target, source, 4); break;
    default: memcpy(target, source, 8);
    }
}

OP(ld) {
    int count = GROUP_SIZE(0), size = in->type.bits / 8, unused = 64 - in->type.bits;
    EACH_ACTIVE_LANE {
        const uint8_t *source = memory(warp, in, ADDRESS(1), count * size, false);
        for (int index = 0; index < count; index++) {
            uint64_t value = 0;
            copy_value(&value, source + index * size, size);
            if (in->type.kind == 's') value = (int64_t)(value << unused) >> unused;
            OPERAND(0, index)[lane] = value;
        }
    }
}

OP(st) {
    int count = GROUP_SIZE(1), size = in->type.bits / 8;
    EACH_ACTIVE_LANE {
        uint8_t *target = memory(warp, in, ADDRESS(0), count * size, true);
        for (int index = 0; index < count; index++) {
            copy_value(target + index * size, &OPERAND(1, index)[lane], size);
        }
    }
}

Transfer *enqueue(Queue *queue) {
    if (queue->count == queue->capacity) {
        queue->capacity = 2 * queue->capacity + LANES;
        queue->items = realloc(queue->items, queue->capacity * sizeof(Transfer));
    }
    queue->items[queue->count] = (Transfer){.group = queue->open_group};
    return queue->items + queue->count++;
}

uint32_t finished(const Queue *queue, uint32_t newest) {
    uint32_t count = 0;
    while (count < queue->count && queue->items[count].group + newest < queue->open_group) count++;
    return count;
}

void dequeue(Queue *queue, uint32_t count) {
    queue->count -= count;
    if (count) memmove(queue->items, queue->items + count, queue->count * sizeof(Transfer));
}

// A fourth operand says how many of the bytes are read. The others become zeros.
OP(cp_async) {
    EACH_ACTIVE_LANE {
        Transfer *copy = enqueue(&warp->copies);
        copy->address = ADDRESS(0);
        copy->size = OPERAND(2, 0)[lane];
        uint32_t read = GROUP_SIZE(3) ? OPERAND(3, 0)[lane] : copy->size;
        if (read) memcpy(copy->data, global_memory(warp, in, ADDRESS(1), read, copy->size), read);
        memset(shared_memory(warp, in, copy->address, copy->size, true), POISON, copy->size);
    }
}

OP(cp_async_commit_group) { warp->copies.open_group++; }

OP(cp_async_wait_group) {
    uint32_t count = finished(&warp->copies, OPERAND(0, 0)[0]);
    for (const Transfer *copy = warp->copies.items; copy < warp->copies.items + count; copy++) {
        memcpy(shared_memory(warp, in, copy->address, copy->size, true), copy->data, copy->size);
    }
    dequeue(&warp->copies, count);
}

// A warp's accesses are never reordered here, so these order nothing.
OP(fence) {}
OP(bar_warp) {}

// The fourth operand holds the lane at which a segment ends, and above it the mask of segments.
OP(shfl) {
    Register result;
    EACH_LANE {
        int step = OPERAND(2, 0)[lane] % LANES, limits = OPERAND(3, 0)[lane];
        int segments = (limits >> 8) % LANES, first = lane & segments;
        int end = first | (limits % LANES & ~segments);
        int source = HAS(up)     ? lane - step
                     : HAS(down) ? lane + step
                     : HAS(bfly) ? lane ^ step
                                 : first | (step & ~segments);
        bool inside = HAS(up) ? source >= end : source <= end;
        result[lane] = OPERAND(1, 0)[inside ? source : lane];
    }
    if (GROUP_SIZE(0) > 1) fault(warp, in, "this form of shfl is not implemented");
    write_register(warp, OPERAND(0, 0), result);
}

OP(redux) {
    int64_t values[LANES];
    read_integers(OPERAND(1, 0), in->type, 0, values);
    if (warp->active != ALL_LANES || (uint32_t)OPERAND(2, 0)[0] != ALL_LANES || is_float(in->type)) {
        fault(warp, in, "this form of redux is not implemented");
    }
    int64_t total = values[0];
    for (int lane = 1; lane < LANES; lane++) {
        int64_t value = values[lane];
        total = HAS(add)   ? total + value
                : HAS(and) ? total & value
                : HAS(or)  ? total | value
                : HAS(xor) ? total ^ value
                : HAS(min) ? (value < total ? value : total)
                           : (value > total ? value : total);
    }
    EACH_LANE OPERAND(0, 0)[lane] = total;
}

OP(vote) {
    uint32_t ballot = 0;
    EACH_ACTIVE_LANE ballot |= (uint32_t)(OPERAND(1, 0)[lane] & 1) << lane;
    uint32_t result = HAS(all) ? ballot == warp->active : HAS(any) ? ballot != 0 : ballot;
    EACH_ACTIVE_LANE OPERAND(0, 0)[lane] = result;
}
