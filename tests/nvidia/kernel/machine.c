/* What the made-up host is like. */
#include "machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_BUS = 0x1a, ID_STEP = 0x100, STATUS_OPERATING_SYSTEM = 0x59 };

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

/* Whether a variable such as "1,3" lists the card. */
static bool is_listed(const char *name, int card) {
    const char *rest = setting(name);
    int listed;
    int length;
    while (sscanf(rest, "%d%n", &listed, &length) == 1) {
        if (listed == card) return true;
        rest += length;
        rest += strspn(rest, ",");
    }
    return false;
}

const char *driver_version(void) { return setting("KERNEL_VERSION"); }

int card_count(void) {
    int count = atoi(setting("KERNEL_CARDS"));
    return count < MOST_CARDS ? count : MOST_CARDS;
}

bool is_dead(int card) { return is_listed("KERNEL_DEAD", card); }

uint32_t dead_status(void) {
    uint32_t status = strtoul(setting("KERNEL_DEAD_WITH"), NULL, 0);
    return status ? status : STATUS_OPERATING_SYSTEM;
}

bool is_denied(int card) { return is_listed("KERNEL_DENIED", card); }

bool is_fast(int card) { return is_listed("KERNEL_FAST", card); }

const char *name_of(int card) { return is_fast(card) ? "NVIDIA A100-SXM4-80GB" : "NVIDIA A100-SXM4-40GB"; }

uint32_t total_mib(int card) { return is_fast(card) ? 81920 : 40960; }

uint8_t bus_of(int card) { return FIRST_BUS + card; }

/* The driver's own name for a card, which it derives from the PCI address. */
uint32_t id_of(int card) { return bus_of(card) * ID_STEP; }

int card_with_id(uint32_t id) {
    for (int card = 0; card < card_count(); card++)
        if (id_of(card) == id) return card;
    return NO_CARD;
}

/* The same as uuid() in tests/rig/cards.rs. It depends on the card alone, so every process sees the same one. */
void uuid_of(int card, uint8_t bytes[UUID_BYTES]) {
    static const uint8_t of_card_0[UUID_BYTES] = {
        0x0f, 0x1c, 0x00, 0x00, 0x8d, 0x3e, 0x4f, 0x7a, 0xb5, 0xc9, 0x2e, 0x4d, 0x8a, 0x1f, 0x6c, 0x3b,
    };
    memcpy(bytes, of_card_0, UUID_BYTES);
    bytes[0] |= card << 4;
    bytes[3] = card;
}

int processes_on(int card, Process found[MOST_PROCESSES]) {
    FILE *file = fopen(setting("KERNEL_PROCESSES"), "re");
    if (!file) return 0;
    int count = 0;
    int its_card;
    char type[4];
    Process process;
    while (count < MOST_PROCESSES && fscanf(file, "%d %u %3s %u", &its_card, &process.pid, type, &process.mib) == 4) {
        if (its_card != card) continue;
        process.computes = strchr(type, 'C') != NULL;
        process.draws = strchr(type, 'G') != NULL;
        found[count] = process;
        count++;
    }
    fclose(file);
    return count;
}
