/* Stand-ins for libcuda.so.1, and with -DSMI, for nvidia-smi. The machine's driver line has these keys for libcuda:
 *   cuda_init=CODE       what cuInit returns; or "hang" or "crash"
 *   cuda_ignores_mask=1  it shows every card, whatever the mask
 *   cuda_mask=LIST       it follows this mask instead of the real one, as under an MPS daemon that renumbers
 *   cuda_context=CODE    what making a context returns
 * A process that allocates memory writes itself into the machine's file until it exits, so NVML needs live=1 to see it.
 */
#include "machine.h"
#include <signal.h>

enum { SLOTS = sizeof driver.slots / sizeof *driver.slots };

#ifdef SMI
enum { NOT_FOUND = 6, DRIVER_NOT_LOADED = 9 };

/* Takes the next PID:MIB from a list. */
static int next_process(const char **list, unsigned *pid, long long *mib) {
    int length;
    if (sscanf(*list, "%u:%lld%n", pid, mib, &length) != 2) return 0;
    *list += length;
    *list += strspn(*list, ",");
    return 1;
}

static int has_process(const Line *gpu, const char *key, unsigned wanted) {
    unsigned pid;
    long long mib;
    for (const char *list = text(gpu, key, ""); next_process(&list, &pid, &mib);)
        if (pid == wanted) return 1;
    return 0;
}

static void print_instance_ids(const Line *gpu) {
    printf("<gpu_instance_id>%s</gpu_instance_id>\n", text(gpu, "gi", "N/A"));
    printf("<compute_instance_id>%s</compute_instance_id>\n", text(gpu, "ci", "N/A"));
}

/* The name is the first word of the command line, as the real program has it. */
static void print_process(const Line *gpu, unsigned pid, const char *type, long long mib) {
    char path[32], name[256] = "";
    snprintf(path, sizeof path, "/proc/%u/cmdline", pid);
    FILE *file = fopen(path, "r");
    if (file && !fgets(name, sizeof name, file)) name[0] = 0;
    if (file) fclose(file);
    puts("<process_info>");
    print_instance_ids(gpu);
    printf("<pid>%u</pid><type>%s</type><process_name>%s</process_name>\n", pid, type, name);
    if (mib < 0) puts("<used_memory>N/A</used_memory>");
    else printf("<used_memory>%lld MiB</used_memory>\n", mib);
    puts("</process_info>");
}

static void print_processes(const Line *gpu) {
    unsigned pid;
    long long mib;
    for (const char *list = text(gpu, "procs", ""); next_process(&list, &pid, &mib);)
        print_process(gpu, pid, has_process(gpu, "graphics", pid) ? "C+G" : "C", mib);
    for (const char *list = text(gpu, "graphics", ""); next_process(&list, &pid, &mib);)
        if (!has_process(gpu, "procs", pid)) print_process(gpu, pid, "G", mib);
    for (const char *list = text(gpu, "mps_clients", ""); next_process(&list, &pid, &mib);)
        print_process(gpu, pid, "M+C", mib);
}

static void print_memory(const Line *gpu) {
    printf("<fb_memory_usage><total>%lld MiB</total><reserved>%lld MiB</reserved><used>%lld MiB</used></fb_memory_usage>\n",
           number(gpu, "total", 0), number(gpu, "reserved", 0), number(gpu, "used", 0));
}

/* The parts of `nvidia-smi -q -x` that the hardware check reads. */
static void print_xml(const Line *gpu) {
    static const char *const modes[] = {"Default", "Exclusive_Thread", "Prohibited", "Exclusive_Process"};
    printf("<?xml version=\"1.0\" ?>\n<nvidia_smi_log><gpu>\n<product_name>%s</product_name>\n", text(gpu, "name", ""));
    puts("<mig_devices>");
    for (int slot = 0; slot < SLOTS; slot++) {
        if (!gpu->slots[slot]) continue;
        printf("<mig_device><index>%d</index>\n", slot);
        print_instance_ids(gpu->slots[slot]);
        print_memory(gpu->slots[slot]);
        puts("</mig_device>");
    }
    puts("</mig_devices>");
    print_memory(gpu);
    printf("<compute_mode>%s</compute_mode>\n", modes[number(gpu, "mode", 0)]);
    if (number(gpu, "mig", 0)) puts("<utilization><gpu_util>N/A</gpu_util></utilization>");
    else printf("<utilization><gpu_util>%lld %%</gpu_util></utilization>\n", number(gpu, "load", 0));
    puts("<processes>");
    print_processes(gpu);
    for (int slot = 0; slot < SLOTS; slot++)
        if (gpu->slots[slot]) print_processes(gpu->slots[slot]);
    puts("</processes>\n</gpu></nvidia_smi_log>");
}

/* It takes `-L`, `-q -x -i INDEX`, `--query-gpu=power.draw ... -i INDEX`, and the hardware check's other query. */
int main(int argc, char **argv) {
    if (argc < 2 || !load_machine()) return DRIVER_NOT_LOADED;
    if (argc > 2 && !strcmp(argv[argc - 2], "-i")) {
        unsigned index = atoi(argv[argc - 1]);
        if (index >= gpu_count) return NOT_FOUND;
        if (!strcmp(argv[1], "-q")) print_xml(gpus[index]);
        else puts(text(gpus[index], "draw", text(gpus[index], "watts", "[N/A]")));
        return 0;
    }
    for (unsigned i = 0; i < gpu_count; i++) {
        Line *g = gpus[i];
        if (!strcmp(argv[1], "-L"))
            printf("GPU %u: %s (UUID: %s)\n", i, text(g, "name", ""), text(g, "uuid", ""));
        else
            printf("%u, %s, %s, %08llX:%02llX:00.0, %lld, %s\n", i, text(g, "uuid", ""), text(g, "name", ""),
                   number(g, "domain", 0), number(g, "bus", 0), number(g, "total", 0), text(&driver, "version", "550.54.15"));
    }
    return 0;
}
#else
enum { INVALID_VALUE = 1, NO_DEVICE = 100, MOST_VISIBLE = 256 };

static Line *visible[MOST_VISIBLE];
static int visible_count;

/* A Jetson's UUID has no prefix. */
static const char *without_prefix(const char *uuid) {
    return strncmp(uuid, "GPU-", 4) && strncmp(uuid, "MIG-", 4) ? uuid : uuid + 4;
}

static int has_uuid(const Line *gpu, const char *uuid) {
    return gpu && !strcmp(without_prefix(text(gpu, "uuid", "")), without_prefix(uuid));
}

/* The card or MIG instance that one entry of a mask names. */
static Line *find(const char *entry) {
    int is_index = *entry && !entry[strspn(entry, "0123456789")];
    for (unsigned i = 0; i < gpu_count; i++) {
        if (is_index ? (unsigned)atoi(entry) == i : has_uuid(gpus[i], entry)) return gpus[i];
        for (int slot = 0; slot < SLOTS; slot++)
            if (has_uuid(gpus[i]->slots[slot], entry)) return gpus[i]->slots[slot];
    }
    return NULL;
}

int cuInit(unsigned flags) {
    if (flags) return INVALID_VALUE;
    if (!load_machine()) return NO_DEVICE;
    const char *outcome = text(&driver, "cuda_init", "0");
    while (!strcmp(outcome, "hang")) pause();
    if (!strcmp(outcome, "crash")) raise(SIGSEGV), abort();
    if (atoi(outcome)) return atoi(outcome);

    const char *mask = text(&driver, "cuda_mask", getenv("CUDA_VISIBLE_DEVICES"));
    if (number(&driver, "cuda_ignores_mask", 0)) mask = NULL;
    for (unsigned i = 0; !mask && i < gpu_count; i++) visible[visible_count++] = gpus[i];
    /* An entry that names nothing ends the list. */
    for (char *rest = mask ? strdup(mask) : NULL; rest && visible_count < MOST_VISIBLE;) {
        Line *gpu = find(strsep(&rest, ","));
        if (!gpu) break;
        visible[visible_count++] = gpu;
    }
    return visible_count ? 0 : NO_DEVICE;
}

int cuDeviceGetCount(int *count) { *count = visible_count; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }

int cuDeviceGetUuid_v2(unsigned char *bytes, int device) {
    const char *digits = without_prefix(text(visible[device], "uuid", ""));
    for (int i = 0; i < 16; i++, digits += 2) {
        digits += *digits == '-';
        sscanf(digits, "%2hhx", bytes + i);
    }
    return 0;
}

enum { CONTEXT_MIB = 300 };
static Line *current;

int cuDevicePrimaryCtxRetain(Line **context, int device) {
    *context = visible[device];
    return number(&driver, "cuda_context", 0);
}

int cuCtxSetCurrent(Line *context) { current = context; return 0; }
int cuCtxSynchronize(void) { return 0; }
int cuMemsetD8_v2(unsigned long long address, unsigned char value, size_t size) { return 0; }

/* Replaces the machine's file with one that has these settings at the end of the current GPU's line. */
static void write_machine(const char *settings) {
    char draft[4096];
    snprintf(draft, sizeof draft, "%s.cuda", getenv("STANDIN_MACHINE"));
    FILE *file = fopen(draft, "w");
    for (const Line *line = lines; line->count; line++) {
        for (int i = 0; i < line->count; i++) fprintf(file, "%s%s", i ? "\t" : "", line->fields[i]);
        fprintf(file, "%s\n", line == current ? settings : "");
    }
    fclose(file);
    rename(draft, getenv("STANDIN_MACHINE"));
}

static void leave_gpu(void) { write_machine(""); }

int cuMemAlloc_v2(unsigned long long *address, size_t size) {
    char settings[128];
    long long mib = CONTEXT_MIB + (size >> 20);
    snprintf(settings, sizeof settings, "\tprocs=%d:%lld\tused=%lld", getpid(), mib, mib);
    write_machine(settings);
    atexit(leave_gpu);
    *address = 1 << 20;
    return 0;
}
#endif
