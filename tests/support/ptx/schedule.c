// Runs a launch: its programs one at a time, and their warps from one barrier to the next.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "machine.h"

#define AS_TEXT(name) #name " "
const char *modifier_names = MODIFIERS(AS_TEXT);
// The first registers, in the order in which `start_warp` fills them.
const char *special_names =
    "%tid.x %laneid %ctaid.x %ctaid.y %ctaid.z %nctaid.x %nctaid.y %nctaid.z %ntid.x";

enum { MOST_WARPS = 32 };

void fault(Warp *warp, const Instruction *in, const char *format, ...) {
    Launch *launch = warp->launch;
    if (launch->fault[0]) return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(launch->fault, FAULT_BYTES, format, arguments);
    va_end(arguments);
    launch->fault_line = in->line;
}

static void shuffle(int *order, int count, unsigned *seed) {
    for (int index = 0; index < count; index++) {
        int other = rand_r(seed) % (index + 1);
        order[index] = order[other];
        order[other] = index;
    }
}

static bool needs_whole_warp(const Instruction *in) {
    return in->control == WARP_WIDE || in->control == BARRIER;
}

// Of a diverged warp, the lanes that go on: those furthest behind, which lets them catch up.
// Lanes at an instruction that needs the whole warp wait there for the others.
static uint32_t next_lanes(Warp *warp) {
    const Instruction *code = warp->launch->code;
    int earliest = INT32_MAX, first = warp->lane_next[__builtin_ctz(warp->live)];
    bool together = true;
    EACH_LANE {
        if (!(warp->live >> lane & 1)) continue;
        int own = warp->lane_next[lane];
        together &= own == first;
        if (own < earliest && !needs_whole_warp(code + own)) earliest = own;
    }
    if (!together && earliest == INT32_MAX) {
        fault(warp, code + first, "the lanes of a warp wait at different instructions");
    }
    warp->diverged = !together;
    warp->next = earliest == INT32_MAX ? first : earliest;
    uint32_t lanes = 0;
    EACH_LANE lanes |= (uint32_t)(warp->lane_next[lane] == warp->next) << lane;
    return lanes & warp->live;
}

static uint32_t guarded_lanes(const Warp *warp, const Instruction *in) {
    if (in->guard < 0) return ALL_LANES;
    uint64_t lanes = 0;
    for (uint64_t lane = 0; lane < LANES; lane++) {
        lanes |= (warp->registers[in->guard][lane] & 1) << lane;
    }
    return in->guard_value ? lanes : ~lanes;
}

static void move_lanes(Warp *warp, uint32_t lanes, int target) {
    EACH_LANE if (lanes >> lane & 1) warp->lane_next[lane] = target;
}

static void run_to_barrier(Warp *warp) {
    Launch *launch = warp->launch;
    while (warp->live && !launch->fault[0]) {
        uint32_t lanes = warp->diverged ? next_lanes(warp) : warp->live;
        const Instruction *in = launch->code + warp->next++;
        warp->active = lanes & guarded_lanes(warp, in);
        if (warp->diverged) move_lanes(warp, lanes, warp->next);
        if (!warp->active) continue;

        if (in->control == BARRIER) {
            if (!launch->ignores_barriers) return;
        } else if (in->control == EXIT) {
            warp->live &= ~warp->active;
        } else if (in->control != BRANCH) {
            in->run(warp, in);
        } else if (warp->active == warp->live) {
            warp->next = in->target;
        } else {
            move_lanes(warp, lanes, warp->next);
            move_lanes(warp, warp->active, in->target);
            warp->diverged = true;
        }
    }
}

static void start_warp(Warp *warp, int program) {
    const int32_t *grid = warp->launch->grid;
    int x = program % grid[0], y = program / grid[0] % grid[1], z = program / grid[0] / grid[1];
    EACH_LANE {
        int thread = warp->index * LANES + lane, threads = warp->launch->warps * LANES;
        int specials[] = {thread, lane, x, y, z, grid[0], grid[1], grid[2], threads};
        for (size_t index = 0; index < sizeof specials / sizeof *specials; index++) {
            warp->registers[index][lane] = specials[index];
        }
    }
    warp->live = ALL_LANES;
    warp->diverged = false;
    warp->next = warp->copies.count = warp->reads.count = 0;
}

static void run_program(Launch *launch, Warp *warps, int program, unsigned *seed) {
    for (int index = 0; index < launch->warps; index++) start_warp(warps + index, program);
    int order[MOST_WARPS] = {0};
    for (bool running = true; running && !launch->fault[0];) {
        running = false;
        shuffle(order, launch->warps, seed);
        for (int turn = 0; turn < launch->warps; turn++) {
            run_to_barrier(warps + order[turn]);
            running |= warps[order[turn]].live != 0;
        }
    }
}

void run_launch(Launch *launch) {
    int programs = launch->grid[0] * launch->grid[1] * launch->grid[2];
    size_t reader_bytes = (launch->shared_bytes / CHUNK_BYTES + 1) * sizeof(uint32_t);
    uint8_t *shared = malloc(launch->shared_bytes + 1);
    uint32_t *readers = malloc(reader_bytes);
    Warp warps[MOST_WARPS];
    for (int index = 0; index < launch->warps; index++) {
        Register *file = aligned_alloc(sizeof(Register), launch->register_count * sizeof(Register));
        for (int number = 0; number < launch->register_count; number++) {
            EACH_LANE file[number][lane] = launch->initial[number];
        }
        warps[index] = (Warp){launch, file, index, .shared = shared, .readers = readers};
    }

    unsigned seed = launch->seed;
    int *order = calloc(programs + 1, sizeof *order);
    shuffle(order, programs, &seed);
    for (int turn = 0; turn < programs && !launch->fault[0]; turn++) {
        memset(shared, POISON, launch->shared_bytes);
        memset(readers, 0, reader_bytes);
        run_program(launch, warps, order[turn], &seed);
    }

    for (int index = 0; index < launch->warps; index++) {
        free(warps[index].registers);
        free(warps[index].copies.items);
        free(warps[index].reads.items);
    }
    free(order);
    free(readers);
    free(shared);
}
