/* The controls behind a card's identity, memory and processes. Any other succeeds and fills in nothing, so load,
 * clocks, power and health mean nothing here. A struct stops after the last field that is used. */
#include "machine.h"

#include <stdio.h>
#include <string.h>

/* Sent to the driver: NV0000_CTRL_CMD_... */
enum {
    GET_VERSION = 0x101,      /* SYSTEM_GET_BUILD_VERSION */
    GET_VERSION_V2 = 0x13e,   /* SYSTEM_GET_BUILD_VERSION_V2 */
    GET_ATTACHED_IDS = 0x201, /* GPU_GET_ATTACHED_IDS */
    GET_ID_INFO = 0x202,      /* GPU_GET_ID_INFO */
    GET_ID_INFO_V2 = 0x205,   /* GPU_GET_ID_INFO_V2 */
    GET_PROBED_IDS = 0x214,   /* GPU_GET_PROBED_IDS */
    ATTACH_IDS = 0x215,       /* GPU_ATTACH_IDS */
    GET_PCI_ADDRESS = 0x21b,  /* GPU_GET_PCI_INFO */
    GET_UUID_BY_ID = 0x275,   /* GPU_GET_UUID_FROM_GPU_ID */
    ATTACH_ONE_ID = 0x289,    /* GPU_ASYNC_ATTACH_ID */
};

/* Sent to a card: NV0080_CTRL_CMD_... and NV2080_CTRL_CMD_... */
enum {
    GET_CLASSES = 0x800201,          /* GPU_GET_CLASSLIST */
    GET_CLASSES_V2 = 0x800292,       /* GPU_GET_CLASSLIST_V2 */
    GET_NAME = 0x20800110,           /* GPU_GET_NAME_STRING */
    GET_UUID = 0x2080014a,           /* GPU_GET_GID_INFO */
    GET_PIDS = 0x2080018d,           /* GPU_GET_PIDS */
    GET_PROCESS_MEMORY = 0x2080018e, /* GPU_GET_PID_INFO */
    GET_MEMORY = 0x20801301,         /* FB_GET_INFO */
    GET_MEMORY_V2 = 0x20801303,      /* FB_GET_INFO_V2 */
    GET_ARCHITECTURE = 0x20801701,   /* MC_GET_ARCH_INFO */
    GET_PCI_IDS = 0x20801801,        /* BUS_GET_PCI_INFO */
};

/* The driver's version */

enum { VERSION_SIZE = 64 };

typedef struct {
    uint32_t size_of_each;
    char *driver;
    char *build;
    char *title;
} VersionBuffers;

/* The first call, without buffers, asks how large they must be. */
static void get_version(VersionBuffers *buffers) {
    buffers->size_of_each = VERSION_SIZE;
    if (!buffers->driver) return;
    snprintf(buffers->driver, VERSION_SIZE, "%s", driver_version());
    strcpy(buffers->build, "made-up");
    strcpy(buffers->title, "made-up");
}

/* Which cards there are. The library attaches those that it could open, and counts only them. */

enum { ALL_IDS = 0xffff };
static const uint32_t END_OF_IDS = 0xffffffff;
static bool is_attached[MOST_CARDS];

static void list_ids(uint32_t *ids, size_t size, bool only_attached) {
    for (size_t i = 0; i < size / sizeof *ids; i++) ids[i] = END_OF_IDS;
    int count = 0;
    for (int card = 0; card < card_count(); card++) {
        if (only_attached && !is_attached[card]) continue;
        ids[count] = id_of(card);
        count++;
    }
}

static void attach_ids(const uint32_t *ids, int most) {
    for (int i = 0; i < most && ids[i] != END_OF_IDS; i++)
        for (int card = 0; card < card_count(); card++)
            if (ids[i] == ALL_IDS || ids[i] == id_of(card)) is_attached[card] = true;
}

/* Identity */

typedef struct {
    uint32_t id;
    uint32_t flags;
    uint32_t device_number;
    uint32_t subdevice_number;
} IdInfo;

static void get_id_info(IdInfo *info) {
    info->device_number = card_with_id(info->id);
    info->subdevice_number = 0;
}

typedef struct {
    uint32_t id;
    uint32_t domain;
    uint16_t bus;
    uint16_t slot;
} PciAddress;

static void get_pci_address(PciAddress *address) {
    address->domain = 0;
    address->bus = bus_of(card_with_id(address->id));
    address->slot = 0;
}

typedef struct {
    uint16_t vendor;
    uint16_t device;
} PciIds;

static void get_pci_ids(PciIds *ids) {
    ids->vendor = NVIDIA_VENDOR;
    ids->device = A100_DEVICE;
}

enum { UUID_AS_BYTES = 2, UUID_BUFFER_SIZE = 256 };

/* Writes a card's UUID as bytes or as text, and returns its length. */
static uint32_t write_uuid(int card, uint32_t flags, char buffer[UUID_BUFFER_SIZE]) {
    uint8_t bytes[UUID_BYTES];
    uuid_of(card, bytes);
    if (flags & UUID_AS_BYTES) {
        memcpy(buffer, bytes, UUID_BYTES);
        return UUID_BYTES;
    }
    int length = sprintf(buffer, "GPU");
    for (int i = 0; i < UUID_BYTES; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        length += sprintf(buffer + length, "%s%02x", starts_group ? "-" : "", bytes[i]);
    }
    return length;
}

typedef struct {
    uint32_t id;
    uint32_t flags;
    char uuid[UUID_BUFFER_SIZE];
    uint32_t length;
} UuidById;

static void get_uuid_by_id(UuidById *answer) {
    answer->length = write_uuid(card_with_id(answer->id), answer->flags, answer->uuid);
}

typedef struct {
    uint32_t index;
    uint32_t flags;
    uint32_t length;
    char uuid[UUID_BUFFER_SIZE];
} Uuid;

static void get_uuid(int card, Uuid *answer) { answer->length = write_uuid(card, answer->flags, answer->uuid); }

typedef struct {
    uint32_t flags;
    char text[64];
} Name;

static void get_name(Name *name) { strcpy(name->text, "NVIDIA A100-SXM4-40GB"); }

enum { AMPERE = 0x170, GA100 = 0, REVISION_A1 = 0xa1 };

typedef struct {
    uint32_t family;
    uint32_t chip;
    uint32_t revision;
} Architecture;

static void get_architecture(Architecture *answer) {
    *answer = (Architecture){.family = AMPERE, .chip = GA100, .revision = REVISION_A1};
}

/* The kinds of work that a card can do. The library asks for the processes of each. */

enum { COMPUTE_CLASS = 0xc6c0, GRAPHICS_CLASS = 0xc697 };
static const uint32_t CLASSES[] = {COMPUTE_CLASS, GRAPHICS_CLASS};

typedef struct {
    uint32_t count;
    uint32_t *classes;
} ClassesElsewhere;

typedef struct {
    uint32_t count;
    uint32_t classes[];
} ClassesInline;

static void list_classes(uint32_t *count, uint32_t *classes) {
    *count = sizeof CLASSES / sizeof *CLASSES;
    if (classes) memcpy(classes, CLASSES, sizeof CLASSES);
}

static void get_classes(ClassesElsewhere *list) { list_classes(&list->count, list->classes); }

static void get_classes_v2(ClassesInline *list) { list_classes(&list->count, list->classes); }

/* Memory */

/* NV2080_CTRL_FB_INFO_INDEX_... */
enum { RAM_SIZE = 7, TOTAL_RAM_SIZE = 8, HEAP_SIZE = 9, HEAP_FREE = 0x16, USABLE_RAM_SIZE = 0x20 };

typedef struct {
    uint32_t which;
    uint32_t kib;
} Figure;

typedef struct {
    uint32_t count;
    Figure *figures;
} FiguresElsewhere;

typedef struct {
    uint32_t count;
    Figure figures[];
} FiguresInline;

static uint32_t used_mib(int card) {
    Process processes[MOST_PROCESSES];
    int count = processes_on(card, processes);
    uint32_t sum = 0;
    for (int i = 0; i < count; i++) sum += processes[i].mib;
    return sum;
}

static uint32_t figure_mib(int card, uint32_t which) {
    switch (which) {
    case RAM_SIZE:
    case TOTAL_RAM_SIZE: return TOTAL_MIB;
    case HEAP_SIZE:
    case USABLE_RAM_SIZE: return TOTAL_MIB - RESERVED_MIB;
    case HEAP_FREE: return TOTAL_MIB - RESERVED_MIB - used_mib(card);
    default: return 0;
    }
}

static void fill_figures(int card, Figure *figures, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) figures[i].kib = figure_mib(card, figures[i].which) * 1024;
}

static void get_memory(int card, FiguresElsewhere *list) { fill_figures(card, list->figures, list->count); }

static void get_memory_v2(int card, FiguresInline *list) { fill_figures(card, list->figures, list->count); }

/* Processes */

typedef struct {
    uint32_t kind_of_class;
    uint32_t class;
    uint32_t count;
    uint32_t pids[MOST_PROCESSES];
} Pids;

static void get_pids(int card, Pids *answer) {
    Process processes[MOST_PROCESSES];
    int count = processes_on(card, processes);
    answer->count = 0;
    for (int i = 0; i < count; i++) {
        bool computes = answer->class == COMPUTE_CLASS && processes[i].computes;
        bool draws = answer->class == GRAPHICS_CLASS && processes[i].draws;
        if (!computes && !draws) continue;
        answer->pids[answer->count] = processes[i].pid;
        answer->count++;
    }
}

enum { ENTRIES_IN_LIST = 200 };

typedef struct {
    uint32_t pid;
    uint32_t question;
    uint32_t status;
    uint64_t private_bytes;
} ProcessEntry;

typedef struct {
    uint32_t count;
    _Alignas(ProcessEntry) char entries[];
} ProcessEntries;

static void get_process_memory(int card, ProcessEntries *list, size_t size) {
    Process processes[MOST_PROCESSES];
    int count = processes_on(card, processes);
    /* An entry has grown between releases, but the list has always had room for the same number. */
    size_t entry_size = (size - sizeof *list) / ENTRIES_IN_LIST;
    for (uint32_t asked = 0; asked < list->count; asked++) {
        ProcessEntry *entry = (ProcessEntry *)(list->entries + asked * entry_size);
        entry->status = 0;
        entry->private_bytes = 0;
        for (int i = 0; i < count; i++)
            if (processes[i].pid == entry->pid) entry->private_bytes = (uint64_t)processes[i].mib << 20;
    }
}

void answer_control(int card, uint32_t command, void *data, size_t size) {
    switch (command) {
    case GET_VERSION: get_version(data); break;
    case GET_VERSION_V2: snprintf(data, VERSION_SIZE, "%s", driver_version()); break;
    case GET_PROBED_IDS: list_ids(data, size, false); break;
    case GET_ATTACHED_IDS: list_ids(data, size, true); break;
    case ATTACH_IDS: attach_ids(data, MOST_CARDS); break;
    case ATTACH_ONE_ID: attach_ids(data, 1); break;
    case GET_ID_INFO:
    case GET_ID_INFO_V2: get_id_info(data); break;
    case GET_PCI_ADDRESS: get_pci_address(data); break;
    case GET_PCI_IDS: get_pci_ids(data); break;
    case GET_UUID_BY_ID: get_uuid_by_id(data); break;
    case GET_UUID: get_uuid(card, data); break;
    case GET_NAME: get_name(data); break;
    case GET_ARCHITECTURE: get_architecture(data); break;
    case GET_CLASSES: get_classes(data); break;
    case GET_CLASSES_V2: get_classes_v2(data); break;
    case GET_MEMORY: get_memory(card, data); break;
    case GET_MEMORY_V2: get_memory_v2(card, data); break;
    case GET_PIDS: get_pids(card, data); break;
    case GET_PROCESS_MEMORY: get_process_memory(card, data, size); break;
    }
}
