/* A made-up /dev/kfd for AMD's real ROCr, preloaded into each process. It is enough for rocminfo, and touches no GPU.
 * ROCr reads what the cards are like from sysfs, and opens their render nodes itself. KERNEL_CARDS says how many
 * there are. The numbers and layouts are those of Linux's kfd_ioctl.h, whose names are given beside them. */
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { KFD_REQUEST_TYPE = 'K' };

/* AMDKFD_IOC_... */
enum {
    GET_VERSION = 0x01,
    GET_CLOCK_COUNTERS = 0x05,
    CREATE_EVENT = 0x08,
    WAIT_EVENTS = 0x0c,
    GET_PROCESS_APERTURES_NEW = 0x14,
    ALLOC_MEMORY_OF_GPU = 0x16,
};

/* As in tests/rig/amd.rs. */
enum { FIRST_GPU_ID = 1000 };

typedef struct { /* kfd_ioctl_get_version_args */
    uint32_t major;
    uint32_t minor;
} Version;

typedef struct { /* kfd_ioctl_get_clock_counters_args */
    uint64_t counters[3];
    uint64_t hertz;
} Clocks;

static void get_clocks(Clocks *clocks) { clocks->hertz = 1000000000; }

typedef struct { /* kfd_ioctl_create_event_args */
    uint64_t page_offset;
    uint32_t trigger_data;
    uint32_t type;
    uint32_t resets_itself;
    uint32_t node;
    uint32_t id;
    uint32_t slot;
} Event;

static void create_event(Event *event) {
    static uint32_t count;
    count++;
    event->id = count;
    event->slot = count;
}

typedef struct {
    uint64_t first;
    uint64_t last;
} Addresses;

typedef struct { /* kfd_process_device_apertures */
    Addresses local_data_share;
    Addresses scratch;
    Addresses memory;
    uint32_t gpu_id;
} Apertures;

typedef struct { /* kfd_ioctl_get_process_apertures_new_args */
    Apertures *of_each;
    uint32_t count;
} AperturesList;

/* The kernel lists every card, also one whose render node a container lacks. */
static void get_apertures(AperturesList *list) {
    uint32_t cards = atoi(getenv("KERNEL_CARDS"));
    if (list->count == 0 || list->count > cards) list->count = cards;
    for (uint32_t card = 0; list->of_each && card < list->count; card++) {
        list->of_each[card] = (Apertures){
            .local_data_share = {.first = 0x1000000000000, .last = 0x10000ffffffff},
            .scratch = {.first = 0x2000000000000, .last = 0x20000ffffffff},
            .memory = {.first = 0x1000000, .last = 0x7fffffffffff},
            .gpu_id = FIRST_GPU_ID + card,
        };
    }
}

typedef struct { /* kfd_ioctl_alloc_memory_of_gpu_args */
    uint64_t address;
    uint64_t size;
    uint64_t handle;
    uint64_t offset_to_map;
} Allocation;

static void allocate(Allocation *allocation) {
    static uint64_t count;
    count++;
    allocation->handle = count;
    allocation->offset_to_map = 0;
}

/* Any other request of KFD's succeeds, and changes nothing. */
int ioctl(int fd, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void *data = va_arg(arguments, void *);
    va_end(arguments);
    if (_IOC_TYPE(request) != KFD_REQUEST_TYPE) return syscall(SYS_ioctl, fd, request, data);

    switch (_IOC_NR(request)) {
    case GET_VERSION: *(Version *)data = (Version){.major = 1, .minor = 11}; break;
    case GET_CLOCK_COUNTERS: get_clocks(data); break;
    case CREATE_EVENT: create_event(data); break;
    case GET_PROCESS_APERTURES_NEW: get_apertures(data); break;
    case ALLOC_MEMORY_OF_GPU: allocate(data); break;
    /* No event ever comes, and the thread that waits for one would otherwise spin. */
    case WAIT_EVENTS: usleep(1000); break;
    }
    return 0;
}
