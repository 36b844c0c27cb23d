/* The device files. Each function here replaces the C library's, and passes on whatever is not about NVIDIA. */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include "machine.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum { NVIDIA_MAJOR = 195, CONTROL_MINOR = 255, UVM_MAJOR = 511, NO_DEVICE = 0, MOST_DESCRIPTORS = 4096 };

/* The device that each descriptor leads to. A card's minor number is its number in machine.h. */
static dev_t devices[MOST_DESCRIPTORS];

static int fail_with(int error) {
    errno = error;
    return -1;
}

/* The device number that a file would have on a real host. */
static dev_t device_at(const char *path) {
    if (strcmp(path, "/dev/nvidiactl") == 0) return makedev(NVIDIA_MAJOR, CONTROL_MINOR);
    if (strcmp(path, "/dev/nvidia-uvm") == 0) return makedev(UVM_MAJOR, 0);
    if (strcmp(path, "/dev/nvidia-uvm-tools") == 0) return makedev(UVM_MAJOR, 1);
    unsigned card;
    return sscanf(path, "/dev/nvidia%u", &card) == 1 ? makedev(NVIDIA_MAJOR, card) : NO_DEVICE;
}

static int card_at(dev_t device) {
    return major(device) == NVIDIA_MAJOR && minor(device) != CONTROL_MINOR ? (int)minor(device) : NO_CARD;
}

static dev_t device_of(int fd) { return fd >= 0 && fd < MOST_DESCRIPTORS ? devices[fd] : NO_DEVICE; }

bool is_open(int card) {
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
        if (devices[fd] == makedev(NVIDIA_MAJOR, card)) return true;
    return false;
}

/* `host` makes each device file a twin of /dev/zero. Anything that is mounted over one is left as it is. */
static bool is_made_by_host(const struct stat *status) {
    return S_ISCHR(status->st_mode) && status->st_rdev == makedev(1, 5);
}

/* The file is truly opened, so that its mode, a mount over it or Landlock can refuse as on a real host. */
static int open_device(dev_t device, const char *path, int flags) {
    int card = card_at(device);
    if (is_denied(card)) return fail_with(EPERM);
    int fd = syscall(SYS_openat, AT_FDCWD, path, flags, 0);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0 || !is_made_by_host(&status)) return fd;

    /* An open that does not block succeeds, and the caller learns of the failure by a request. */
    bool fails_to_start = is_dead(card) && !(flags & O_NONBLOCK);
    if (fails_to_start || fd >= MOST_DESCRIPTORS) {
        close(fd);
        return fail_with(fails_to_start ? EIO : EMFILE);
    }
    devices[fd] = device;
    return fd;
}

int open(const char *path, int flags, ...) {
    dev_t device = device_at(path);
    if (device != NO_DEVICE) return open_device(device, path, flags);
    mode_t mode = 0;
    if ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE) {
        va_list arguments;
        va_start(arguments, flags);
        mode = va_arg(arguments, mode_t);
        va_end(arguments);
    }
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));

int close(int fd) {
    if (device_of(fd) != NO_DEVICE) devices[fd] = NO_DEVICE;
    return syscall(SYS_close, fd);
}

/* This is stat() to a program that was built against an old glibc, as NVIDIA's are. */
int __xstat(int layout, const char *path, struct stat *status) {
    (void)layout;
    if (stat(path, status) != 0) return -1;
    dev_t device = device_at(path);
    if (device != NO_DEVICE && is_made_by_host(status)) status->st_rdev = device;
    return 0;
}

int __xstat64(int layout, const char *path, struct stat *status) __attribute__((alias("__xstat")));

/* A kernel without modules has no /proc/modules to mount over, so `host` writes it elsewhere. */
FILE *fopen(const char *path, const char *mode) {
    FILE *(*real_fopen)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");
    bool lists_modules = strcmp(path, "/proc/modules") == 0;
    return real_fopen(lists_modules ? "/proc/driver/modules" : path, mode);
}

static void count_call(void) {
    const char *path = getenv("KERNEL_CALLS");
    int log = path ? syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644) : -1;
    if (log < 0) return;
    syscall(SYS_write, log, ".", 1);
    syscall(SYS_close, log);
}

int ioctl(int fd, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void *data = va_arg(arguments, void *);
    va_end(arguments);
    dev_t device = device_of(fd);
    if (device == NO_DEVICE) return syscall(SYS_ioctl, fd, request, data);

    count_call();
    /* Each request to nvidia-uvm succeeds, and changes nothing. */
    if (major(device) == NVIDIA_MAJOR) answer_request(card_at(device), _IOC_NR(request), data, _IOC_SIZE(request));
    return 0;
}
