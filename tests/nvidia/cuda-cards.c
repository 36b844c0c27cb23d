/* Prints on one line what CUDA offers this process: the UUIDs in its order, or the error that keeps it from starting. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void *find(const char *name) {
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = cuda ? dlsym(cuda, name) : NULL;
    if (function) return function;
    fprintf(stderr, "cuda-cards: %s\n", dlerror());
    exit(1);
}

static void stop_at_error(int code) {
    if (code == 0) return;
    printf("error %d\n", code);
    exit(0);
}

int main(void) {
    int (*init)(unsigned flags) = find("cuInit");
    int (*get_count)(int *count) = find("cuDeviceGetCount");
    int (*get_device)(int *device, int ordinal) = find("cuDeviceGet");
    int (*get_uuid)(unsigned char *bytes, int device) = find("cuDeviceGetUuid_v2");

    int count;
    stop_at_error(init(0));
    stop_at_error(get_count(&count));
    for (int ordinal = 0; ordinal < count; ordinal++) {
        int device;
        unsigned char bytes[16];
        stop_at_error(get_device(&device, ordinal));
        stop_at_error(get_uuid(bytes, device));
        printf(ordinal == 0 ? "GPU" : " GPU");
        for (int i = 0; i < 16; i++) {
            int starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
            printf("%s%02x", starts_group ? "-" : "", bytes[i]);
        }
    }
    printf("\n");
    return 0;
}
