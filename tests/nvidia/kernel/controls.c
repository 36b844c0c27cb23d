/* The controls behind a card's identity, memory and processes, and those without which CUDA does not start. Any other
 * succeeds and fills in nothing, so load, clocks, power and health mean nothing here. A struct stops after the last
 * field that is used. */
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
    DETACH_IDS = 0x216,       /* GPU_DETACH_IDS */
    GET_PCI_ADDRESS = 0x21b,  /* GPU_GET_PCI_INFO */
    GET_UUID_BY_ID = 0x275,   /* GPU_GET_UUID_FROM_GPU_ID */
    ATTACH_ONE_ID = 0x289,    /* GPU_ASYNC_ATTACH_ID */
    GET_SPACE_TYPE = 0xd01,   /* CLIENT_GET_ADDR_SPACE_TYPE */
};

/* Sent to a card: NV0080_CTRL_CMD_... and NV2080_CTRL_CMD_... */
enum {
    GET_CLASSES = 0x800201,          /* GPU_GET_CLASSLIST */
    GET_SUBDEVICE_COUNT = 0x800280,  /* GPU_GET_NUM_SUBDEVICES */
    GET_CLASSES_V2 = 0x800292,       /* GPU_GET_CLASSLIST_V2 */
    GET_NAME = 0x20800110,           /* GPU_GET_NAME_STRING */
    GET_UUID = 0x2080014a,           /* GPU_GET_GID_INFO */
    GET_ENGINES = 0x20800170,        /* GPU_GET_ENGINES_V2 */
    GET_PIDS = 0x2080018d,           /* GPU_GET_PIDS */
    GET_PROCESS_MEMORY = 0x2080018e, /* GPU_GET_PID_INFO */
    GET_CHIP = 0x20801201,           /* GR_GET_INFO */
    GET_SM_ORDER = 0x2080121b,       /* GR_GET_GLOBAL_SM_ORDER */
    GET_GPC_MASK = 0x2080122a,       /* GR_GET_GPC_MASK */
    GET_TPC_MASK = 0x2080122b,       /* GR_GET_TPC_MASK */
    GET_MEMORY = 0x20801301,         /* FB_GET_INFO */
    GET_MEMORY_V2 = 0x20801303,      /* FB_GET_INFO_V2 */
    GET_ARCHITECTURE = 0x20801701,   /* MC_GET_ARCH_INFO */
    GET_PCI_IDS = 0x20801801,        /* BUS_GET_PCI_INFO */
    GET_BUS = 0x20801802,            /* BUS_GET_INFO */
    GET_BUS_V2 = 0x20801823,         /* BUS_GET_INFO_V2 */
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

static void set_attached(const uint32_t *ids, int most, bool attached) {
    for (int i = 0; i < most && ids[i] != END_OF_IDS; i++)
        for (int card = 0; card < card_count(); card++)
            if (ids[i] == ALL_IDS || ids[i] == id_of(card)) is_attached[card] = attached;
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

static void get_name(int card, Name *name) { strcpy(name->text, name_of(card)); }

enum { AMPERE = 0x170, GA100 = 0, REVISION_A1 = 0xa1 };

typedef struct {
    uint32_t family;
    uint32_t chip;
    uint32_t revision;
} Architecture;

static void get_architecture(Architecture *answer) {
    *answer = (Architecture){.family = AMPERE, .chip = GA100, .revision = REVISION_A1};
}

/* The kinds of object that a card has. NVML asks for the processes of the first two, and CUDA looks for the rest. */

enum { COMPUTE_CLASS = 0xc6c0, GRAPHICS_CLASS = 0xc697 };
static const uint32_t CLASSES[] = {
    COMPUTE_CLASS,
    GRAPHICS_CLASS,
    0xc56f, /* AMPERE_CHANNEL_GPFIFO_A */
    0xc6b5, /* AMPERE_DMA_COPY_A */
    0xc461, /* TURING_USERMODE_A */
    0xc361, /* VOLTA_USERMODE_A */
};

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

/* Memory, the bus and the chip are each asked about by a list of figures to fill in. */

typedef struct {
    uint32_t which;
    uint32_t value;
} Figure;

typedef struct {
    uint32_t count;
    Figure *figures;
} FiguresElsewhere;

typedef struct {
    uint32_t count;
    Figure figures[];
} FiguresInline;

typedef uint32_t FigureOf(int card, uint32_t which);

static void fill_elsewhere(int card, FiguresElsewhere *list, FigureOf figure_of) {
    for (uint32_t i = 0; i < list->count; i++) list->figures[i].value = figure_of(card, list->figures[i].which);
}

static void fill_inline(int card, FiguresInline *list, FigureOf figure_of) {
    fill_elsewhere(card, &(FiguresElsewhere){.count = list->count, .figures = list->figures}, figure_of);
}

/* Memory */

/* NV2080_CTRL_FB_INFO_INDEX_... */
enum { RAM_SIZE = 7, TOTAL_RAM_SIZE = 8, HEAP_SIZE = 9, HEAP_FREE = 0x16, USABLE_RAM_SIZE = 0x20 };

static uint32_t used_mib(int card) {
    Process processes[MOST_PROCESSES];
    int count = processes_on(card, processes);
    uint32_t sum = 0;
    for (int i = 0; i < count; i++) sum += processes[i].mib;
    return sum;
}

static uint32_t memory_mib(int card, uint32_t which) {
    switch (which) {
    case RAM_SIZE:
    case TOTAL_RAM_SIZE: return total_mib(card);
    case HEAP_SIZE:
    case USABLE_RAM_SIZE: return total_mib(card) - RESERVED_MIB;
    case HEAP_FREE: return total_mib(card) - RESERVED_MIB - used_mib(card);
    default: return 0;
    }
}

static uint32_t memory_kib(int card, uint32_t which) { return memory_mib(card, which) * 1024; }

/* The bus, by which CUDA sorts the cards under CUDA_DEVICE_ORDER=PCI_BUS_ID */

/* NV2080_CTRL_BUS_INFO_INDEX_... */
enum { BUS_TYPE = 0, BUS_NUMBER = 0xf };
enum { PCI_EXPRESS = 3 };

static uint32_t bus_figure(int card, uint32_t which) {
    switch (which) {
    case BUS_TYPE: return PCI_EXPRESS;
    case BUS_NUMBER: return bus_of(card);
    default: return 0;
    }
}

/* The chip, by which CUDA otherwise sorts them. It has clusters (GPCs) of TPCs, and each TPC has multiprocessors (SMs). */

enum { GPCS = 7, SMS_PER_TPC = 2, CORES_PER_SM = 64, WARPS_PER_SM = 64, THREADS_PER_WARP = 32, SM_8_0 = 0x802 };
enum { MOST_GPCS = 8, MOST_TPCS_PER_GPC = 8, MOST_SMS = 512, SUBCONTEXTS = 64 };

static uint32_t tpcs_per_gpc(int card) { return is_fast(card) ? 8 : 4; }

static uint32_t tpc_count(int card) { return GPCS * tpcs_per_gpc(card); }

/* NV0080_CTRL_GR_INFO_INDEX_... */
enum {
    SHADER_PIPE_COUNT = 0x07,
    SHADER_PIPE_SUB_COUNT = 0x09,
    SM_VERSION = 0x0c,
    MAX_WARPS_PER_SM = 0x0d,
    MAX_THREADS_PER_WARP = 0x0e,
    MAX_SP_PER_SM = 0x13,
    LITTER_NUM_GPCS = 0x14,
    LITTER_NUM_TPC_PER_GPC = 0x17,
    GPU_CORE_COUNT = 0x1d,
    LITTER_NUM_SM_PER_TPC = 0x20,
    MAX_SUBCONTEXT_COUNT = 0x2c,
};

static uint32_t chip_figure(int card, uint32_t which) {
    switch (which) {
    case SHADER_PIPE_COUNT: return GPCS;
    case SHADER_PIPE_SUB_COUNT: return tpc_count(card);
    case SM_VERSION: return SM_8_0;
    case MAX_WARPS_PER_SM: return WARPS_PER_SM;
    case MAX_THREADS_PER_WARP: return THREADS_PER_WARP;
    case MAX_SP_PER_SM: return CORES_PER_SM;
    case LITTER_NUM_GPCS: return MOST_GPCS;
    case LITTER_NUM_TPC_PER_GPC: return MOST_TPCS_PER_GPC;
    case GPU_CORE_COUNT: return tpc_count(card) * SMS_PER_TPC * CORES_PER_SM;
    case LITTER_NUM_SM_PER_TPC: return SMS_PER_TPC;
    case MAX_SUBCONTEXT_COUNT: return SUBCONTEXTS;
    /* Most of the rest count some part of the chip, and a chip has at least one of each. */
    default: return 1;
    }
}

/* It says which MIG instance is meant. */
typedef struct {
    uint32_t flags;
    uint64_t route;
} Route;

typedef struct {
    Route route;
    uint32_t mask;
} GpcMask;

static void get_gpc_mask(GpcMask *answer) { answer->mask = (1 << GPCS) - 1; }

typedef struct {
    Route route;
    uint32_t gpc;
    uint32_t mask;
} TpcMask;

static void get_tpc_mask(int card, TpcMask *answer) { answer->mask = (1 << tpcs_per_gpc(card)) - 1; }

typedef struct {
    uint16_t gpc;
    uint16_t tpc_in_gpc;
    uint16_t sm_in_tpc;
    uint16_t tpc;
} SmPlace;

typedef struct {
    uint16_t sm_count;
    uint16_t tpc_count;
    Route route;
} SmTotals;

/* The answer is a place for each of MOST_SMS, and then the totals. A place has grown between releases. */
static void get_sm_order(int card, char *answer, size_t size) {
    size_t place_size = (size - sizeof(SmTotals)) / MOST_SMS;
    SmTotals *totals = (SmTotals *)(answer + MOST_SMS * place_size);
    totals->tpc_count = tpc_count(card);
    totals->sm_count = tpc_count(card) * SMS_PER_TPC;
    for (int sm = 0; sm < totals->sm_count; sm++) {
        int tpc = sm / SMS_PER_TPC;
        SmPlace *place = (SmPlace *)(answer + sm * place_size);
        *place = (SmPlace){.gpc = tpc % GPCS, .tpc_in_gpc = tpc / GPCS, .sm_in_tpc = sm % SMS_PER_TPC, .tpc = tpc};
    }
}

/* NV2080_ENGINE_TYPE_... */
enum { GRAPHICS_ENGINE = 1, COPY_ENGINE_0 = 9, COPY_ENGINE_1 = 10 };

typedef struct {
    uint32_t count;
    uint32_t engines[3];
} Engines;

static void get_engines(Engines *answer) {
    *answer = (Engines){.count = 3, .engines = {GRAPHICS_ENGINE, COPY_ENGINE_0, COPY_ENGINE_1}};
}

enum { REGISTER_SPACE = 3 };

typedef struct {
    uint32_t object;
    uint32_t flags;
    uint32_t type;
} SpaceType;

/* The only object that CUDA maps as it starts is a page of the card's registers. */
static void get_space_type(SpaceType *answer) { answer->type = REGISTER_SPACE; }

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
    case ATTACH_IDS: set_attached(data, MOST_CARDS, true); break;
    case ATTACH_ONE_ID: set_attached(data, 1, true); break;
    case DETACH_IDS: set_attached(data, MOST_CARDS, false); break;
    case GET_ID_INFO:
    case GET_ID_INFO_V2: get_id_info(data); break;
    case GET_PCI_ADDRESS: get_pci_address(data); break;
    case GET_PCI_IDS: get_pci_ids(data); break;
    case GET_UUID_BY_ID: get_uuid_by_id(data); break;
    case GET_UUID: get_uuid(card, data); break;
    case GET_NAME: get_name(card, data); break;
    case GET_ARCHITECTURE: get_architecture(data); break;
    case GET_CLASSES: get_classes(data); break;
    case GET_CLASSES_V2: get_classes_v2(data); break;
    case GET_MEMORY: fill_elsewhere(card, data, memory_kib); break;
    case GET_MEMORY_V2: fill_inline(card, data, memory_kib); break;
    case GET_BUS: fill_elsewhere(card, data, bus_figure); break;
    case GET_BUS_V2: fill_inline(card, data, bus_figure); break;
    case GET_CHIP: fill_elsewhere(card, data, chip_figure); break;
    case GET_GPC_MASK: get_gpc_mask(data); break;
    case GET_TPC_MASK: get_tpc_mask(card, data); break;
    case GET_SM_ORDER: get_sm_order(card, data, size); break;
    case GET_ENGINES: get_engines(data); break;
    case GET_SUBDEVICE_COUNT: *(uint32_t *)data = 1; break;
    case GET_SPACE_TYPE: get_space_type(data); break;
    case GET_PIDS: get_pids(card, data); break;
    case GET_PROCESS_MEMORY: get_process_memory(card, data, size); break;
    }
}
