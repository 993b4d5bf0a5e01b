/* The machine that both stand-in libraries describe, which each test sets through variables. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GIB (1ULL << 30)
#define CARD_MEMORY (80 * GIB)
#define INSTANCE_MEMORY (20 * GIB)
/* A card's UUID is this byte and then zeros. The one MIG instance has a byte of its own. */
#define UUID_BYTE(card) ((card) + 1)
#define INSTANCE 15

static int setting(const char *name, int fallback) {
    const char *value = getenv(name);
    return value ? atoi(value) : fallback;
}

static int card_count(void) { return setting("STAND_IN_CARDS", 1); }
static int capability(void) { return setting("STAND_IN_CAPABILITY", 90); }
static int in_mig_mode(void) { return setting("STAND_IN_MIG", 0); }

static void write_uuid(char *text, size_t size, int card) {
    snprintf(text, size, "%s-%02x000000-0000-0000-0000-000000000000",
             card == INSTANCE ? "MIG" : "GPU", UUID_BYTE(card));
}
