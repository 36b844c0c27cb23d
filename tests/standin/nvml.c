/* A stand-in libnvidia-ml.so.1. -DDRIVER=470 or 430 leaves out the symbols that those drivers lack. */
#include "machine.h"
#include <pthread.h>
#include <signal.h>
#include <sys/file.h>
#include <time.h>

#ifndef DRIVER
#define DRIVER 999
#endif

enum { NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, NOT_LOADED = 9, BAD_VERSION = 25 };
typedef unsigned long long u64;
#define MIB (1ULL << 20)

/* Logs and delays a call, and returns the code that the machine file gives it. */
static int enter(const Line *line, const char *function) {
    if (!strcmp(function, "nvmlDeviceGetTotalEnergyConsumption") || strstr(function, "ComputeRunning")) load_machine();
    const char *log = text(&driver, "log", NULL), *outcome = text(line, function, "0");
    if (log) {
        int fd = open(log, O_WRONLY | O_APPEND | O_CREAT, 0666);
        dprintf(fd, "%s\n", function);
        close(fd);
    }
    long long delay = number(&driver, "delay_us", 0);
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    int takes_turns = delay && number(&driver, "serial_calls", 0);
    if (takes_turns) pthread_mutex_lock(&turn);
    if (delay) usleep(delay);
    if (takes_turns) pthread_mutex_unlock(&turn);
    while (!strcmp(outcome, "hang")) pause();
    if (!strcmp(outcome, "slow")) sleep(3);
    if (!strcmp(outcome, "crash")) raise(SIGSEGV), abort();
    return atoi(outcome);
}
#define ENTER(line) do { int code = enter(line, __func__); if (code) return code; } while (0)

static int copy(char *buffer, unsigned size, const char *value) {
    return (unsigned)snprintf(buffer, size, "%s", value) < size ? 0 : INSUFFICIENT_SIZE;
}

/* A key that the machine file leaves out is a thing that the card does not support. */
static int optional(const Line *gpu, const char *key, unsigned *value) {
    *value = number(gpu, key, 0);
    return text(gpu, key, NULL) ? 0 : NOT_SUPPORTED;
}

int nvmlInit_v2(void) {
    if (!load_machine()) return NOT_LOADED;
    ENTER(&driver);
    for (const char *gate = text(&driver, "gate", NULL); gate && !access(gate, F_OK);) usleep(5000);
    int turn = text(&driver, "one_at_a_time", NULL) ? open(getenv("STANDIN_MACHINE"), O_RDONLY) : -1;
    if (turn >= 0) flock(turn, LOCK_EX);
    if (number(&driver, "init_seconds", 0)) sleep(number(&driver, "init_seconds", 0));
    if (turn >= 0) close(turn);
    const char *init = text(&driver, "init", "0");
    while (!strcmp(init, "hang")) pause();
    if (!strcmp(init, "crash")) raise(SIGSEGV), abort();
    if (!strcmp(init, "exit")) exit(3);
    if (!strcmp(init, "litter")) {
        open("/dev/zero", O_RDONLY);
        signal(SIGUSR2, SIG_IGN);
        setenv("LITTER", "1", 1);
        alarm(1000);
        puts("a banner"), fflush(stdout);
    }
    return atoi(init);
}
int nvmlInitWithFlags(unsigned flags) { (void)flags; return nvmlInit_v2(); }
int nvmlShutdown(void) { ENTER(&driver); return 0; }

int nvmlSystemGetDriverVersion(char *b, unsigned n) { ENTER(&driver); return copy(b, n, text(&driver, "version", "550.54.15")); }
int nvmlSystemGetNVMLVersion(char *b, unsigned n) { ENTER(&driver); return copy(b, n, "12.550.54.15"); }
int nvmlSystemGetCudaDriverVersion(int *v) { ENTER(&driver); *v = number(&driver, "cuda", 12040); return 0; }
int nvmlSystemGetCudaDriverVersion_v2(int *v) { ENTER(&driver); *v = number(&driver, "cuda", 12040); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { ENTER(&driver); *count = gpu_count; return 0; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Line **gpu) {
    if (index >= gpu_count) return 2;
    ENTER(gpus[index]);
    *gpu = gpus[index];
    return 0;
}

int nvmlDeviceGetName(Line *g, char *b, unsigned n) { ENTER(g); return copy(b, n, text(g, "name", "")); }
int nvmlDeviceGetUUID(Line *g, char *b, unsigned n) { ENTER(g); return copy(b, n, text(g, "uuid", "")); }
int nvmlDeviceGetVbiosVersion(Line *g, char *b, unsigned n) { ENTER(g); return copy(b, n, "94.02.5C.00.02"); }
int nvmlDeviceGetMinorNumber(Line *g, unsigned *minor) { ENTER(g); return optional(g, "minor", minor); }
int nvmlDeviceGetComputeMode(Line *g, unsigned *mode) { ENTER(g); *mode = number(g, "mode", 0); return 0; }
int nvmlDeviceGetEnforcedPowerLimit(Line *g, unsigned *mw) { ENTER(g); *mw = number(g, "power", 300) * 1000; return 0; }
int nvmlDeviceGetMaxClockInfo(Line *g, int clock, unsigned *mhz) { ENTER(g); *mhz = clock == 2 ? 8001 : 2100; return 0; }
int nvmlDeviceGetApplicationsClock(Line *g, int clock, unsigned *mhz) { ENTER(g); *mhz = clock == 2 ? 8001 : number(g, "clock_limit", 1800); return 0; }
int nvmlDeviceGetClockInfo(Line *g, int clock, unsigned *mhz) { ENTER(g); *mhz = clock == 2 ? 405 : number(g, "clock", 210); return 0; }
int nvmlDeviceGetUtilizationRates(Line *g, unsigned rates[2]) { ENTER(g); rates[1] = 0; return number(g, "mig", 0) || text(g, "gi", NULL) ? NOT_SUPPORTED : (rates[0] = number(g, "load", 0), 0); }
int nvmlDeviceGetCurrentClocksThrottleReasons(Line *g, u64 *bits) { ENTER(g); *bits = number(g, "throttle", 1); return 0; }
int nvmlDeviceGetRetiredPagesPendingStatus(Line *g, unsigned *pending) { ENTER(g); return optional(g, "retirement_pending", pending); }
int nvmlDeviceGetEccMode(Line *g, unsigned *now, unsigned *next) { ENTER(g); *next = 0; return optional(g, "ecc", now); }

int nvmlDeviceGetCudaComputeCapability(Line *g, int *major, int *minor) {
    ENTER(g);
    return sscanf(text(g, "cc", ""), "%d.%d", major, minor) == 2 ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceGetTotalEccErrors(Line *g, int uncorrected, int aggregate, u64 *count) {
    ENTER(g);
    *count = uncorrected && !aggregate ? number(g, "ecc_errors", 0) : 99;
    return number(g, "ecc", 0) ? 0 : NOT_SUPPORTED;
}

typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } Pci;
int nvmlDeviceGetPciInfo_v3(Line *g, Pci *pci) {
    ENTER(g);
    *pci = (Pci){.domain = number(g, "domain", 0), .bus = number(g, "bus", 0), .id = 0x223010de};
    snprintf(pci->bus_id, sizeof pci->bus_id, "%08X:%02X:00.0", pci->domain, pci->bus);
    return 0;
}

/* Cards with the same `link` are joined by NVLink. */
int nvmlDeviceGetP2PStatus(Line *a, Line *b, int capability, int *status) {
    ENTER(a);
    *status = capability != 2 || number(a, "link", -1) == number(b, "link", -2) ? 0 : 5;
    return 0;
}

/* A card has the field N if the machine file gives it the key fieldN. */
typedef struct { unsigned id, scope; long long time, latency; int type, code; u64 value; } Field;
int nvmlDeviceGetFieldValues(Line *g, int count, Field *fields) {
    ENTER(g);
    for (Field *field = fields; field < fields + count; field++) {
        char key[32];
        snprintf(key, sizeof key, "field%u", field->id);
        field->type = 3, field->value = number(g, key, 0), field->code = text(g, key, NULL) ? 0 : NOT_SUPPORTED;
    }
    return 0;
}

int nvmlDeviceGetTotalEnergyConsumption(Line *g, u64 *millijoules) {
    ENTER(g);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *millijoules = (now.tv_sec * 1000ULL + now.tv_nsec / 1000000) * number(g, "watts", 0);
    return text(g, "watts", NULL) ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceGetPowerUsage(Line *g, unsigned *milliwatts) {
    ENTER(g);
    int code = optional(g, "draw", milliwatts);
    *milliwatts *= 1000;
    return code;
}

/* A set of events is of one card. */
typedef struct { Line *gpu; long long last_xid; } Events;
typedef struct { Line *gpu; u64 type, data; unsigned gi, ci; } Event;
enum { XID_EVENT = 8, TIMEOUT = 10 };
int nvmlEventSetCreate(Events **set) { ENTER(&driver); *set = calloc(1, sizeof **set); return 0; }
int nvmlEventSetFree(Events *set) { free(set); return 0; }
int nvmlDeviceRegisterEvents(Line *g, u64 types, Events *set) { ENTER(g); set->gpu = g; return types == XID_EVENT ? 0 : NOT_SUPPORTED; }

int nvmlEventSetWait_v2(Events *set, Event *event, unsigned timeout) {
    (void)timeout;
    ENTER(set->gpu);
    long long xid = number(set->gpu, "xid", 0);
    if (xid == set->last_xid) return TIMEOUT;
    *event = (Event){.gpu = set->gpu, .type = XID_EVENT, .data = set->last_xid = xid};
    return 0;
}

/* Fills total, reserved, free and used. */
static int memory(Line *g, u64 bytes[4]) {
    if (number(g, "mig", 0)) return NO_PERMISSION;
    bytes[0] = number(g, "total", 0) * MIB, bytes[1] = number(g, "reserved", 0) * MIB, bytes[3] = number(g, "used", 0) * MIB;
    bytes[2] = bytes[0] - bytes[1] - bytes[3];
    return 0;
}

int nvmlDeviceGetMemoryInfo(Line *g, u64 out[3]) {
    ENTER(g);
    u64 bytes[4] = {0};
    int code = memory(g, bytes);
    out[0] = bytes[0], out[1] = bytes[2], out[2] = bytes[1] + bytes[3];
    return code;
}

/* A record is the pid and the bytes used, then from v2 on the two instance ids. */
static int processes(Line *g, const char *key, unsigned *count, char *records, size_t size) {
    if (number(g, "mig", 0)) return NO_PERMISSION;
    unsigned found = 0, pid;
    long long mib;
    int length;
    for (const char *list = text(g, key, ""); sscanf(list, "%u:%lld%n", &pid, &mib, &length) == 2; found++) {
        if (found < *count) {
            u64 bytes = mib < 0 ? ~0ULL : mib * MIB;
            memset(records + found * size, 0xff, size);
            memcpy(records + found * size, &pid, 4);
            memcpy(records + found * size + 8, &bytes, 8);
        }
        list += length + (list[length] == ',');
    }
    int fits = found <= *count;
    *count = found;
    return fits ? 0 : INSUFFICIENT_SIZE;
}

#define PROCESS_LISTS(suffix, size) \
    int nvmlDeviceGetComputeRunningProcesses##suffix(Line *g, unsigned *n, char *out) { ENTER(g); return processes(g, "procs", n, out, size); } \
    int nvmlDeviceGetGraphicsRunningProcesses##suffix(Line *g, unsigned *n, char *out) { ENTER(g); return processes(g, "graphics", n, out, size); } \
    int nvmlDeviceGetMPSComputeRunningProcesses##suffix(Line *g, unsigned *n, char *out) { ENTER(g); return processes(g, "mps_clients", n, out, size); }

PROCESS_LISTS(, 16)

#if DRIVER >= 470
PROCESS_LISTS(_v2, 24)

int nvmlDeviceGetRemappedRows(Line *g, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    ENTER(g);
    *corrected = *uncorrected = 7, *pending = number(g, "remap_pending", 0), *failed = number(g, "remap_failed", 0);
    return text(g, "ecc", NULL) && atoi(text(g, "cc", "")) >= 8 && !number(g, "mig", 0) ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceGetMigMode(Line *g, unsigned *now, unsigned *next) { ENTER(g); *next = 0; return optional(g, "mig", now); }
int nvmlDeviceGetMaxMigDeviceCount(Line *g, unsigned *slots) { ENTER(g); *slots = 7; return 0; }
int nvmlDeviceGetGpuInstanceId(Line *g, unsigned *id) { ENTER(g); return optional(g, "gi", id); }
int nvmlDeviceGetComputeInstanceId(Line *g, unsigned *id) { ENTER(g); return optional(g, "ci", id); }

int nvmlDeviceGetMigDeviceHandleByIndex(Line *g, unsigned slot, Line **instance) {
    ENTER(g);
    return slot < 7 && (*instance = g->slots[slot]) ? 0 : NOT_FOUND;
}
#endif

#if DRIVER >= 510
PROCESS_LISTS(_v3, number(&driver, "record_size", 24))

typedef struct { unsigned version; u64 bytes[4]; } Memory2;
int nvmlDeviceGetMemoryInfo_v2(Line *g, Memory2 *out) {
    ENTER(g);
    return out->version == (sizeof *out | 2 << 24) ? memory(g, out->bytes) : BAD_VERSION;
}

typedef struct { char cluster[16]; unsigned status, clique; unsigned char state; } Fabric;
/* A card is joining its fabric (state 2) for the first `fabric_polls` times that this process asks it. */
static Fabric fabric(Line *g) {
    int is_joining = g->fabric_polls++ < number(g, "fabric_polls", 0);
    return (Fabric){.status = number(g, "fabric_status", 0), .state = is_joining ? 2 : number(g, "fabric", 0)};
}

int nvmlDeviceGetGpuFabricInfo(Line *g, Fabric *out) {
    ENTER(g);
    *out = fabric(g);
    return 0;
}

typedef struct { unsigned version; Fabric fabric; unsigned health; } Fabric2;
int nvmlDeviceGetGpuFabricInfoV(Line *g, Fabric2 *out) {
    ENTER(g);
    out->fabric = fabric(g);
    return out->version == (sizeof *out | 2 << 24) ? 0 : BAD_VERSION;
}
#endif
