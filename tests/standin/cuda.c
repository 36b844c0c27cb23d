/* Stand-ins for the two witnesses of the hardware check: libcuda.so.1, and with -DSMI, nvidia-smi. */
#include "machine.h"

#ifdef SMI
int main(int argc, char **argv) {
    if (argc < 2 || !load_machine()) return 9;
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
static Line *visible[256];
static int visible_count;

/* With cuda_ignores_mask=1 it plays a runtime that disagrees with gpurun. */
int cuInit(unsigned flags) {
    if (flags || !load_machine()) return 100;
    const char *mask = number(&driver, "cuda_ignores_mask", 0) ? NULL : getenv("CUDA_VISIBLE_DEVICES");
    for (unsigned i = 0; !mask && i < gpu_count; i++) visible[visible_count++] = gpus[i];
    for (char *rest = mask ? strdup(mask) : NULL, *entry; (entry = strsep(&rest, ",")) && *entry;)
        for (unsigned i = 0; i < gpu_count; i++)
            if (*entry == 'G' ? !strcmp(entry, text(gpus[i], "uuid", "")) : (unsigned)atoi(entry) == i)
                visible[visible_count++] = gpus[i];
    return visible_count ? 0 : 100;
}

int cuDeviceGetCount(int *count) { *count = visible_count; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }

int cuDeviceGetUuid_v2(unsigned char *bytes, int device) {
    const char *digits = text(visible[device], "uuid", "") + 4;
    for (int i = 0; i < 16; i++, digits += 2) {
        digits += *digits == '-';
        sscanf(digits, "%2hhx", bytes + i);
    }
    return 0;
}
#endif
