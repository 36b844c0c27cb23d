/* The ioctls. The library allocates a tree of objects (client, device, subdevice), and sends controls to them. */
#include "machine.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    FREE_OBJECT = 0x29,     /* NV_ESC_RM_FREE */
    CONTROL = 0x2a,         /* NV_ESC_RM_CONTROL */
    ALLOCATE_OBJECT = 0x2b, /* NV_ESC_RM_ALLOC */
    LIST_CARDS = 200,       /* NV_ESC_CARD_INFO */
    CARD_STATUS = 209,      /* NV_ESC_STATUS_CODE */
    CHECK_VERSION = 210,    /* NV_ESC_CHECK_VERSION_STR */
    AWAIT_OPEN = 218,       /* NV_ESC_WAIT_OPEN_COMPLETE */
};
enum { STATUS_OK = 0, STATUS_INSUFFICIENT_PERMISSIONS = 0x1b };
enum { DEVICE_CLASS = 0x80, VERSION_RECOGNIZED = 1, FIRST_HANDLE = 0x41000000, MOST_OBJECTS = 4096 };

/* An object is known by its client's handle and its own. */
typedef struct {
    uint32_t client;
    uint32_t handle;
    int card;
} Object;

static Object objects[MOST_OBJECTS];
static int object_count;

static Object *find_object(uint32_t client, uint32_t handle) {
    for (int i = object_count - 1; i >= 0; i--)
        if (objects[i].client == client && objects[i].handle == handle) return &objects[i];
    return NULL;
}

static int card_of(uint32_t client, uint32_t handle) {
    const Object *object = find_object(client, handle);
    return object ? object->card : NO_CARD;
}

/* NVOS21_PARAMETERS and NVOS64_PARAMETERS start alike, and differ in where the status is. */
typedef struct {
    uint32_t client;
    uint32_t parent;
    uint32_t handle;
    uint32_t class;
    const uint32_t *parameters;
} Allocation;

typedef struct {
    Allocation allocation;
    uint32_t parameters_size;
    uint32_t status;
} ShortAllocation;

typedef struct {
    Allocation allocation;
    void *rights;
    uint32_t parameters_size;
    uint32_t flags;
    uint32_t status;
} LongAllocation;

static uint32_t allocate(Allocation *request) {
    static uint32_t next_handle = FIRST_HANDLE;
    if (request->handle == 0) {
        request->handle = next_handle;
        next_handle++;
    }
    /* A device's parameters start with its card's number. What lies under a device is on the same card. */
    int card = request->class == DEVICE_CLASS ? (int)request->parameters[0] : card_of(request->client, request->parent);
    /* This is the real driver's only gate: a process gets a card if it has that card's device file open. */
    if (request->class == DEVICE_CLASS && !is_open(card)) return STATUS_INSUFFICIENT_PERMISSIONS;
    if (card != NO_CARD) {
        if (object_count == MOST_OBJECTS) {
            fputs("made-up kernel: too many objects\n", stderr);
            abort();
        }
        objects[object_count] = (Object){.client = request->client, .handle = request->handle, .card = card};
        object_count++;
    }
    return STATUS_OK;
}

static void allocate_object(Allocation *request, size_t size) {
    uint32_t status = allocate(request);
    if (size == sizeof(LongAllocation))
        ((LongAllocation *)request)->status = status;
    else
        ((ShortAllocation *)request)->status = status;
}

typedef struct { /* NVOS00_PARAMETERS */
    uint32_t client;
    uint32_t parent;
    uint32_t handle;
    uint32_t status;
} Release;

static void free_object(Release *request) {
    Object *object = find_object(request->client, request->handle);
    if (object) {
        object_count--;
        *object = objects[object_count];
    }
    request->status = STATUS_OK;
}

typedef struct { /* NVOS54_PARAMETERS */
    uint32_t client;
    uint32_t handle;
    uint32_t command;
    uint32_t flags;
    void *data;
    uint32_t size;
    uint32_t status;
} Control;

static void control(Control *request) {
    answer_control(card_of(request->client, request->handle), request->command, request->data, request->size);
    request->status = STATUS_OK;
}

typedef struct { /* nv_ioctl_card_info_t */
    uint8_t is_valid;
    struct {
        uint32_t domain;
        uint8_t bus;
        uint8_t slot;
        uint8_t function;
        uint16_t vendor;
        uint16_t device;
    } pci;
    uint32_t id;
    uint16_t interrupt;
    uint64_t address_ranges[4];
    uint32_t minor;
    char name[10];
} CardEntry;

/* The kernel lists a card whether or not it starts, and whoever asks. */
static void list_cards(CardEntry *entries, size_t size) {
    memset(entries, 0, size);
    for (int card = 0; card < card_count(); card++) {
        CardEntry *entry = &entries[card];
        entry->is_valid = true;
        entry->pci.bus = bus_of(card);
        entry->pci.vendor = NVIDIA_VENDOR;
        entry->pci.device = A100_DEVICE;
        entry->id = id_of(card);
        entry->minor = card;
    }
}

typedef struct { /* nv_ioctl_status_code_t */
    uint32_t domain;
    uint8_t bus;
    uint8_t slot;
    uint32_t status;
} CardStatus;

/* The library asks only after a card would not open. */
static void card_status(CardStatus *request) { request->status = dead_status(); }

typedef struct { /* nv_ioctl_rm_api_version_t */
    uint32_t command;
    uint32_t reply;
    char version[64];
} VersionCheck;

static void check_version(VersionCheck *request) { request->reply = VERSION_RECOGNIZED; }

typedef struct { /* nv_ioctl_wait_open_complete_t */
    int32_t error;
    uint32_t status;
} OpenResult;

static void await_open(int card, OpenResult *result) {
    result->error = is_dead(card) ? -EIO : 0;
    result->status = is_dead(card) ? dead_status() : STATUS_OK;
}

/* Any other request succeeds, and changes nothing. */
void answer_request(int card, unsigned number, void *data, size_t size) {
    /* gpurun asks from several threads. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    switch (number) {
    case FREE_OBJECT: free_object(data); break;
    case CONTROL: control(data); break;
    case ALLOCATE_OBJECT: allocate_object(data, size); break;
    case LIST_CARDS: list_cards(data, size); break;
    case CARD_STATUS: card_status(data); break;
    case CHECK_VERSION: check_version(data); break;
    case AWAIT_OPEN: await_open(card, data); break;
    }
    pthread_mutex_unlock(&lock);
}
