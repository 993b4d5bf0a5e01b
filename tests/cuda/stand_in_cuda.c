/* Stands in for libcuda.so.1. NVIDIA's own header fixes its symbols, signatures and constants. */
#include <cuda.h>
#include <signal.h>
#include <unistd.h>

#include "stand_in.h"

enum { CRASH = -1, HANG = -2, MOST_CARDS = 16 };

static int visible[MOST_CARDS];
static int visible_count;

static int card_named(const char *entry) {
    char uuid[64];
    if (entry[0] >= '0' && entry[0] <= '9') return atoi(entry) < card_count() ? atoi(entry) : -1;
    for (int card = 0; card < MOST_CARDS; card++) {
        write_uuid(uuid, sizeof uuid, card);
        int exists = card < card_count() || (card == INSTANCE && in_mig_mode());
        if (exists && strncmp(uuid, entry, strlen(entry)) == 0) return card;
    }
    return -1;
}

CUresult cuInit(unsigned flags) {
    int result = setting("STAND_IN_INIT", CUDA_SUCCESS);
    puts("drivers print to stdout");
    fflush(stdout);
    if (result == CRASH) raise(SIGSEGV);
    if (result == HANG) pause();
    if (result != CUDA_SUCCESS) return result;

    const char *listed = getenv("CUDA_VISIBLE_DEVICES");
    if (!listed) {
        for (int card = 0; card < card_count(); card++) visible[visible_count++] = card;
    } else {
        char *entry = strtok(strdup(listed), ",");
        for (; entry && card_named(entry) >= 0; entry = strtok(NULL, ","))
            visible[visible_count++] = card_named(entry);
    }
    return visible_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) {
    *version = setting("STAND_IN_CUDA", 13000);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = visible_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = visible[ordinal];
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *text, int size, CUdevice device) {
    snprintf(text, size, "Stand-in %d", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    *uuid = (CUuuid){{UUID_BYTE(device)}};
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    *bytes = device == INSTANCE ? INSTANCE_MEMORY : CARD_MEMORY;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = capability() / 10;
    else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = capability() % 10;
    else return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    *can = setting("STAND_IN_PEERS", 1);
    return CUDA_SUCCESS;
}
