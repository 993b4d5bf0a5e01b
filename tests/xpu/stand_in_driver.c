/* A Level Zero driver with made-up GPUs, for the real loader to load through ZE_ENABLE_ALT_DRIVERS.
 *
 * STAND_IN_GPUS lists models from the table below, or is "crash" or "hang". Like Intel's driver,
 * it applies ZE_AFFINITY_MASK (whole devices only) and ZE_FLAT_DEVICE_HIERARCHY itself.
 */
#include <level_zero/ze_ddi.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define GIB (1ull << 30)
#define MOST_DEVICES 16
#define MOST_TILES 2
#define DRIVER_VERSION (1u << 24 | 6u << 16 | 33578u)

/* Intel's extension of the module properties, which the loader's headers do not have. */
#define DOT_PRODUCT_PROPERTIES 0x00030013
#define DP4A 1
#define DPAS 2
struct dot_product {
    ze_structure_type_t stype;
    void *next;
    uint32_t flags;
};

/* An extension of the device properties, which only newer drivers fill in. */
#define USABLE_MEMORY_PROPERTIES 0x00020041
struct usable_memory {
    ze_structure_type_t stype;
    void *next;
    uint64_t size;
};

static const struct model {
    const char *key, *name;
    uint32_t id, subslices, tiles, sub_group;
    uint64_t memory, largest_allocation, usable_memory;
    bool integrated, xmx, fp64;
} models[] = {
    {"a770", "Intel(R) Arc(TM) A770 Graphics", 0x56a0, 32, 1, 8, 16 * GIB, 4 * GIB - 8192,
     .xmx = true},
    {"b580", "Intel(R) Arc(TM) B580 Graphics", 0xe20b, 10, 1, 16, 12 * GIB, 11 * GIB, 9 * GIB,
     .xmx = true, .fp64 = true},
    {"uhd770", "Intel(R) UHD Graphics 770", 0x4680, 2, 1, 8, 28 * GIB, 2 * GIB, .integrated = true},
    {"max1550", "Intel(R) Data Center GPU Max 1550", 0x0bd5, 32, 2, 16, 64 * GIB, 60 * GIB,
     .xmx = true, .fp64 = true},
};

#define MODEL_COUNT (sizeof models / sizeof *models)

/* A model's figures are those of one tile; `width` is the number of tiles in this device. */
struct _ze_device_handle_t {
    const struct model *model;
    uint32_t width;
    uint8_t serial;
    struct _ze_device_handle_t *tiles;
};

static struct _ze_device_handle_t devices[MOST_DEVICES], tiles[MOST_DEVICES][MOST_TILES];
static uint32_t device_count;

static bool is_visible(int number) {
    const char *mask = getenv("ZE_AFFINITY_MASK");
    if (!mask || !*mask) return true;
    for (; mask; mask = strchr(mask, ',') ? strchr(mask, ',') + 1 : NULL)
        if (atoi(mask) == number) return true;
    return false;
}

static void add(const struct model *model, uint32_t width, int number) {
    if (!is_visible(number)) return;
    uint8_t serial = number * (MOST_TILES + 1);
    for (uint32_t tile = 0; tile < width; tile++)
        tiles[device_count][tile] = (struct _ze_device_handle_t){model, 1, serial + tile + 1};
    devices[device_count] = (struct _ze_device_handle_t){model, width, serial, tiles[device_count]};
    device_count++;
}

static ze_result_t init(ze_init_flags_t flags) {
    const char *hierarchy = getenv("ZE_FLAT_DEVICE_HIERARCHY");
    bool composite = hierarchy && !strcmp(hierarchy, "COMPOSITE");
    char *keys = strdup(getenv("STAND_IN_GPUS"));
    if (!strcmp(keys, "crash")) abort();
    if (!strcmp(keys, "hang")) pause();
    int number = 0;
    device_count = 0;
    for (char *key = strtok(keys, ","); key; key = strtok(NULL, ","))
        for (const struct model *model = models; model < models + MODEL_COUNT; model++)
            if (!strcmp(key, model->key))
                for (uint32_t part = 0; part < (composite ? 1 : model->tiles); part++)
                    add(model, composite ? model->tiles : 1, number++);
    free(keys);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_drivers(uint32_t *count, ze_driver_handle_t *drivers) {
    *count = 1;
    if (drivers) drivers[0] = (ze_driver_handle_t)devices;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t driver_properties(ze_driver_handle_t driver, ze_driver_properties_t *out) {
    if (out->stype != ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES) return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    out->driverVersion = DRIVER_VERSION;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t list(ze_device_handle_t first, uint32_t length, uint32_t *count,
                        ze_device_handle_t *out) {
    *count = length;
    for (uint32_t index = 0; out && index < length; index++) out[index] = first + index;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_devices(ze_driver_handle_t driver, uint32_t *count, ze_device_handle_t *out) {
    return list(devices, device_count, count, out);
}

static ze_result_t get_tiles(ze_device_handle_t device, uint32_t *count, ze_device_handle_t *out) {
    return list(device->tiles, device->width > 1 ? device->width : 0, count, out);
}

static ze_result_t device_properties(ze_device_handle_t device, ze_device_properties_t *out) {
    if (out->stype != ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES) return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    const struct model *model = device->model;
    out->type = ZE_DEVICE_TYPE_GPU;
    out->vendorId = 0x8086;
    out->deviceId = model->id;
    out->flags = model->integrated ? ZE_DEVICE_PROPERTY_FLAG_INTEGRATED : 0;
    out->maxMemAllocSize = model->largest_allocation;
    out->physicalEUSimdWidth = model->sub_group;
    out->numEUsPerSubslice = 16;
    out->numSubslicesPerSlice = model->subslices;
    out->numSlices = device->width;
    out->uuid.id[ZE_MAX_DEVICE_UUID_SIZE - 1] = device->serial;
    strcpy(out->name, model->name);
    struct usable_memory *extension = out->pNext;
    if (extension && extension->stype == USABLE_MEMORY_PROPERTIES && model->usable_memory)
        extension->size = model->usable_memory;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t module_properties(ze_device_handle_t device, ze_device_module_properties_t *out) {
    if (out->stype != ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    out->flags = ZE_DEVICE_MODULE_FLAG_FP16 | (device->model->fp64 ? ZE_DEVICE_MODULE_FLAG_FP64 : 0);
    struct dot_product *extension = out->pNext;
    if (extension && extension->stype == DOT_PRODUCT_PROPERTIES)
        extension->flags = DP4A | (device->model->xmx ? DPAS : 0);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t memory_properties(ze_device_handle_t device, uint32_t *count,
                                     ze_device_memory_properties_t *out) {
    *count = device->width;
    for (uint32_t tile = 0; out && tile < device->width; tile++) {
        if (out[tile].stype != ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES)
            return ZE_RESULT_ERROR_INVALID_ARGUMENT;
        out[tile].totalSize = device->model->memory;
    }
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetGlobalProcAddrTable(ze_api_version_t version, ze_global_dditable_t *table) {
    table->pfnInit = init;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetDriverProcAddrTable(ze_api_version_t version, ze_driver_dditable_t *table) {
    table->pfnGet = get_drivers;
    table->pfnGetProperties = driver_properties;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetDeviceProcAddrTable(ze_api_version_t version, ze_device_dditable_t *table) {
    table->pfnGet = get_devices;
    table->pfnGetSubDevices = get_tiles;
    table->pfnGetProperties = device_properties;
    table->pfnGetModuleProperties = module_properties;
    table->pfnGetMemoryProperties = memory_properties;
    return ZE_RESULT_SUCCESS;
}
