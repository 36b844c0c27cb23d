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

enum { NVIDIA_MAJOR = 195, CONTROL_MINOR = 255, NO_SUCH_DEVICE = -1, MOST_DESCRIPTORS = 4096 };

/* A card's minor number is its number in machine.h. */
static struct {
    bool is_device;
    int minor;
} descriptors[MOST_DESCRIPTORS];

static int fail_with(int error) {
    errno = error;
    return -1;
}

/* Also true of files that the made-up host lacks, so that a real driver's are never reached. */
static bool is_nvidia_path(const char *path) { return strncmp(path, "/dev/nvidia", strlen("/dev/nvidia")) == 0; }

static int minor_of(const char *path) {
    if (strcmp(path, "/dev/nvidiactl") == 0) return CONTROL_MINOR;
    for (int card = 0; card < card_count(); card++) {
        char its_path[32];
        snprintf(its_path, sizeof its_path, "/dev/nvidia%d", card);
        if (strcmp(path, its_path) == 0) return card;
    }
    return NO_SUCH_DEVICE;
}

static bool is_device(int fd) { return fd >= 0 && fd < MOST_DESCRIPTORS && descriptors[fd].is_device; }

static int open_device(const char *path, int flags) {
    int minor = minor_of(path);
    if (minor == NO_SUCH_DEVICE) return fail_with(ENOENT);
    if (is_denied(minor)) return fail_with(EPERM);
    /* An open that does not block succeeds, and the caller learns of the failure by a request. */
    if (is_dead(minor) && !(flags & O_NONBLOCK)) return fail_with(EIO);

    int fd = syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR | (flags & O_CLOEXEC));
    if (fd < 0) return fd;
    if (fd >= MOST_DESCRIPTORS) {
        close(fd);
        return fail_with(EMFILE);
    }
    descriptors[fd].minor = minor;
    descriptors[fd].is_device = true;
    return fd;
}

int open(const char *path, int flags, ...) {
    if (is_nvidia_path(path)) return open_device(path, flags);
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
    if (is_device(fd)) descriptors[fd].is_device = false;
    return syscall(SYS_close, fd);
}

int access(const char *path, int mode) {
    if (!is_nvidia_path(path)) return syscall(SYS_faccessat, AT_FDCWD, path, mode);
    return minor_of(path) == NO_SUCH_DEVICE ? fail_with(ENOENT) : 0;
}

/* This is stat() to a program that was built against an old glibc, as NVIDIA's are. */
int __xstat(int layout, const char *path, struct stat *status) {
    (void)layout;
    if (!is_nvidia_path(path)) return stat(path, status);
    int minor = minor_of(path);
    if (minor == NO_SUCH_DEVICE) return fail_with(ENOENT);
    memset(status, 0, sizeof *status);
    status->st_mode = S_IFCHR | 0666;
    status->st_rdev = makedev(NVIDIA_MAJOR, minor);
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
    if (!is_device(fd)) return syscall(SYS_ioctl, fd, request, data);

    int minor = descriptors[fd].minor;
    int card = minor == CONTROL_MINOR ? NO_CARD : minor;
    count_call();
    answer_request(card, _IOC_NR(request), data, _IOC_SIZE(request));
    return 0;
}
