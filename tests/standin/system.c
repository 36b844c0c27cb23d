/* Preloaded into the unmodified binary, this moves the host's GPU-related paths under $STANDIN_ROOT, so that the
 * tests mean the same on any machine, and injects faults:
 *   STANDIN_FAIL="CALL:PATH_PART:ERRNO ..."   CALL is open, read, write, fsync, chmod, link, noreplace, access, mkfifo,
 *                                             or pidfd or kill (whose path is "any"). A negative ERRNO raises that signal
 *   STANDIN_FAIL_WHILE=FILE                   those rules apply only while FILE exists
 *   STANDIN_USER=NAME                         the user's name
 *   STANDIN_CLOCK=FILE                        the wall clock is ahead by the seconds in FILE
 *   STANDIN_NO_NVML=1                         the loader finds no libnvidia-ml.so.1, whatever is installed
 *   STANDIN_PID_NAMESPACE=LINK                what /proc/self/ns/pid leads to
 *   STANDIN_KERNEL_VERSION=TEXT               what uname gives as the kernel's version
 *   STANDIN_KILL_AT=N                         SIGKILL before gpurun's Nth call among these
 */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

static const char *const MOVED[] = {
    "/sys/bus/pci", "/sys/class/kfd", "/sys/module/amdgpu", "/proc/driver/nvidia", "/dev/dri", "/dev/kfd", "/opt/rocm",
    "/opt/amdgpu", "/usr/share/libdrm", "/usr/local/share/libdrm", "/tmp/nvidia-mps", "/etc/gpurun", "/run/lock/gpurun",
    "/tmp/gpurun-claims", "/usr/lib/wsl", "/run/opengl-driver", "/usr/local/nvidia", "/.singularity.d", "/dev/nvidia",
    "/dev/dxg", "/etc/nv_tegra_release", "/proc/meminfo", "/proc/self/cgroup", "/sys/class/drm",
};

#define REAL(name) ({ static __typeof__(name) *real; real ? real : (real = dlsym(RTLD_NEXT, #name)); })
#define AT(path) moved(path, (char[4096]){0})

static int active(void) { return !strcmp(program_invocation_short_name, "gpurun"); }

static const char *moved(const char *path, char *buffer) {
    const char *root = getenv("STANDIN_ROOT");
    for (size_t i = 0; root && path && active() && i < sizeof MOVED / sizeof *MOVED; i++)
        if (!strncmp(path, MOVED[i], strlen(MOVED[i])) || !strcmp(path, "/dev")) return snprintf(buffer, 4096, "%s%s", root, path), buffer;
    return path;
}

static int fails(const char *call, const char *path) {
    static pid_t first;
    static int calls;
    const char *kill_at = getenv("STANDIN_KILL_AT"), *rules = getenv("STANDIN_FAIL");
    if (!active()) return 0;
    if (!first) first = getpid();
    if (kill_at && getpid() == first && ++calls == atoi(kill_at)) raise(SIGKILL);
    const char *only_while = getenv("STANDIN_FAIL_WHILE");
    if (only_while && REAL(access)(only_while, F_OK)) return 0;
    char name[16], part[256];
    for (int code, length; rules && sscanf(rules, " %15[^:]:%255[^:]:%d%n", name, part, &code, &length) == 3; rules += length)
        if (!strcmp(name, call) && strstr(path, part)) return code < 0 ? raise(-code) : (errno = code);
    return 0;
}

static int fails_on(const char *call, int fd) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (getenv("STANDIN_FAIL") && REAL(readlink)(link, path, sizeof path - 1) < 0) return 0;
    return fails(call, path);
}

static int open_at(int folder, const char *path, int flags, va_list rest) {
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    return fails("open", path) ? -1 : REAL(openat)(folder, AT(path), flags, mode);
}

#define OPEN(folder) { va_list rest; va_start(rest, flags); int fd = open_at(folder, path, flags, rest); va_end(rest); return fd; }
int open(const char *path, int flags, ...) OPEN(AT_FDCWD)
int open64(const char *path, int flags, ...) OPEN(AT_FDCWD)
int openat(int folder, const char *path, int flags, ...) OPEN(folder)

DIR *opendir(const char *path) { return fails("open", path) ? NULL : REAL(opendir)(AT(path)); }
int statx(int at, const char *path, int flags, unsigned mask, struct statx *out) { return REAL(statx)(at, AT(path), flags, mask, out); }
int mkdir(const char *path, mode_t mode) { return fails("mkdir", path) ? -1 : REAL(mkdir)(AT(path), mode); }
int access(const char *path, int mode) { return fails("access", path) ? -1 : REAL(access)(AT(path), mode); }
int mkfifo(const char *path, mode_t mode) { return fails("mkfifo", path) ? -1 : REAL(mkfifo)(AT(path), mode); }
int rename(const char *from, const char *to) { return fails("rename", to) ? -1 : REAL(rename)(from, to); }
int unlink(const char *path) { return fails("unlink", path) ? -1 : REAL(unlink)(path); }
int linkat(int a, const char *from, int b, const char *to, int flags) { return fails("link", to) ? -1 : REAL(linkat)(a, from, b, to, flags); }
ssize_t read(int fd, void *buffer, size_t size) { return fails_on("read", fd) ? -1 : REAL(read)(fd, buffer, size); }
ssize_t write(int fd, const void *buffer, size_t size) { return fails_on("write", fd) ? -1 : REAL(write)(fd, buffer, size); }
int fchmod(int fd, mode_t mode) { return fails_on("chmod", fd) ? -1 : REAL(fchmod)(fd, mode); }
int fsync(int fd) { return fails_on("fsync", fd) ? -1 : REAL(fsync)(fd); }

ssize_t readlink(const char *path, char *buffer, size_t size) {
    const char *namespace = strcmp(path, "/proc/self/ns/pid") ? NULL : getenv("STANDIN_PID_NAMESPACE");
    return namespace ? snprintf(buffer, size, "%s", namespace) : REAL(readlink)(AT(path), buffer, size);
}

int uname(struct utsname *names) {
    int result = REAL(uname)(names);
    const char *version = getenv("STANDIN_KERNEL_VERSION");
    if (version) snprintf(names->version, sizeof names->version, "%s", version);
    return result;
}

int getpwuid_r(uid_t uid, struct passwd *user, char *buffer, size_t size, struct passwd **found) {
    char *name = getenv("STANDIN_USER");
    if (!name || !active()) return REAL(getpwuid_r)(uid, user, buffer, size, found);
    *user = (struct passwd){name, "", uid, getgid(), "", "/", "/bin/sh"};
    return *found = user, 0;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = REAL(clock_gettime)(clock, time);
    const char *path = clock == CLOCK_REALTIME && active() ? getenv("STANDIN_CLOCK") : NULL;
    FILE *file = path ? fopen(path, "r") : NULL;
    long step;
    if (file && fscanf(file, "%ld", &step) == 1) time->tv_sec += step;
    if (file) fclose(file);
    return result;
}

void *dlopen(const char *name, int flags) {
    int hidden = name && !strcmp(name, "libnvidia-ml.so.1") && *(getenv("STANDIN_NO_NVML") ?: "");
    return REAL(dlopen)(hidden ? "/nowhere/libnvidia-ml.so.1" : AT(name), flags);
}

int renameat2(int a, const char *from, int b, const char *to, unsigned flags) { return syscall(SYS_renameat2, a, from, b, to, flags); }

long syscall(long number, ...) {
    va_list rest;
    long a[6];
    va_start(rest, number);
    for (int i = 0; i < 6; i++) a[i] = va_arg(rest, long);
    va_end(rest);
    if (number == SYS_renameat2 && fails("noreplace", (const char *)a[3])) return -1;
    if (number == SYS_pidfd_open && fails("pidfd", "any")) return -1;
    return REAL(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

int kill(pid_t pid, int number) { return number == SIGKILL && fails("kill", "any") ? -1 : REAL(kill)(pid, number); }
