/* The least that a launch could cost: a child loads NVML, and one file is written and synced. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words) {
    if (count < 2) return 2;
    if (fork() == 0) {
        void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
        int (*init)(void) = library ? dlsym(library, "nvmlInit_v2") : NULL;
        _exit(init ? init() : 1);
    }
    int status;
    if (wait(&status) < 0 || status != 0) return 1;

    static const char report[5000];
    char name[32];
    snprintf(name, sizeof name, "floor-%d", getpid());
    int file = open(name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    if (write(file, report, sizeof report) != sizeof report || fsync(file) != 0) return 1;
    execv(words[1], words + 1);
    return 127;
}
