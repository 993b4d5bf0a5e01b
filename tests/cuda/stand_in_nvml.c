/* Stands in for libnvidia-ml.so.1 under the real nvidia-ml-py. A handle is its card's number + 1. */
#include <stdint.h>

#include "stand_in.h"

enum { SUCCESS = 0, NOT_FOUND = 6, GPU_IS_LOST = 15 };
typedef struct { unsigned long long total, free, used; } Memory;

static int card_of(void *handle) { return (int)(intptr_t)handle - 1; }
static void *handle_of(int card) { return (void *)(intptr_t)(card + 1); }

int nvmlInitWithFlags(unsigned flags) { return setting("STAND_IN_NVML_INIT", SUCCESS); }
const char *nvmlErrorString(int code) { return "an error of the stand-in"; }

int nvmlSystemGetDriverVersion(char *text, unsigned size) {
    snprintf(text, size, "580.105.08");
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = card_count();
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned card, void **handle) {
    *handle = handle_of(card);
    return (int)card == setting("STAND_IN_LOST_CARD", -1) ? GPU_IS_LOST : SUCCESS;
}

int nvmlDeviceGetName(void *handle, char *text, unsigned size) {
    snprintf(text, size, "Stand-in %d", card_of(handle));
    return SUCCESS;
}

int nvmlDeviceGetUUID(void *handle, char *text, unsigned size) {
    write_uuid(text, size, card_of(handle));
    return SUCCESS;
}

/* Each card has another amount in use, so that a test can tell whose figure it was given. */
int nvmlDeviceGetMemoryInfo(void *handle, Memory *memory) {
    memory->total = card_of(handle) == INSTANCE ? INSTANCE_MEMORY : CARD_MEMORY;
    memory->used = (card_of(handle) % 4 + 1) * GIB;
    memory->free = memory->total - memory->used;
    return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(void *handle, int *major, int *minor) {
    *major = capability() / 10;
    *minor = capability() % 10;
    return SUCCESS;
}

int nvmlDeviceGetMigMode(void *handle, unsigned *current, unsigned *pending) {
    *current = *pending = in_mig_mode();
    return SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(void *handle, unsigned *count) {
    *count = 7;
    return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(void *card, unsigned slot, void **handle) {
    *handle = handle_of(INSTANCE);
    return slot == 2 ? SUCCESS : NOT_FOUND;
}
