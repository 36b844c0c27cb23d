/* `process STATE... -- COMMAND` starts a command in an odd state; `process` alone prints the state that it was
 * started in. Together they compare an exec under gpurun with one under env.
 * `process peak COMMAND` runs a command and prints its peak memory in KiB, that of its children included.
 * `process count FILE` adds a line to FILE for each signal that it gets, until its input ends or SIGRTMAX comes.
 * STATE: session group ignore=SIG block=SIG pending=SIG close=FD keep=FD env=ENTRY alarm umask deadpipe=FD
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static int show(int argc, char **argv) {
    int open_fds[256];
    for (int fd = 0; fd < 256; fd++) open_fds[fd] = fcntl(fd, F_GETFD) >= 0;
    /* To a file, since any of the standard descriptors may be closed. */
    FILE *out = fopen("state", "w"), *status = fopen("/proc/self/status", "r");
    for (char line[256]; fgets(line, sizeof line, status);)
        if (strstr("SigPnd ShdPnd SigBlk SigIgn SigCgt Umask: Thread", strndupa(line, 6))) fputs(line, out);
    for (int fd = 0; fd < 256; fd++)
        if (open_fds[fd]) fprintf(out, "fd %d\n", fd);
    struct rlimit core;
    getrlimit(RLIMIT_CORE, &core);
    fprintf(out, "alarm %d\nchildren %d\ncore %ld\n", alarm(0) > 0, waitpid(-1, NULL, WNOHANG) >= 0, (long)core.rlim_max);
    fprintf(out, "same pid %d\n", getpid() == atoi(getenv("STARTED_AS") ?: "0"));
    for (int i = 0; i < argc; i++) fprintf(out, "argument %s\n", argv[i]);
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, "STARTED_AS=", 11)) fprintf(out, "variable %s\n", *entry);
    return fclose(out);
}

static int peak(char **command) {
    struct rusage usage;
    int status;
    if (!fork()) execvp(*command, command), _exit(127);
    wait4(-1, &status, 0, &usage);
    printf("%ld\n", usage.ru_maxrss);
    return status != 0;
}

static int tally;
static void note(int number) {
    int written = write(tally, (char[]){'0' + number / 10, '0' + number % 10, '\n'}, 3);
    if (number == SIGRTMAX) _exit(written != 3);
}

static int count(const char *path) {
    struct sigaction action = {.sa_handler = note, .sa_flags = SA_RESTART};
    sigfillset(&action.sa_mask);
    tally = open(path, O_WRONLY | O_CREAT | O_APPEND, 0666);
    for (int number = 1; number <= SIGRTMAX; number++)
        if (number != SIGTSTP) sigaction(number, &action, NULL);
    printf("STARTED as %d\n", getpid()), fflush(stdout);
    for (char line[256]; fgets(line, sizeof line, stdin);) printf("read %s", line), fflush(stdout);
    /* A terminal that has hung up ends the input too, before its signal has come. */
    while (getenv("STAY")) pause();
    return 0;
}

int main(int argc, char **argv) {
    if (argc < 2 || !strcmp(argv[1], "show")) return show(argc, argv);
    if (!strcmp(argv[1], "peak")) return peak(argv + 2);
    if (!strcmp(argv[1], "count")) return count(argv[2]);
    char *variables[256], pid[32], **end = variables;
    snprintf(pid, sizeof pid, "STARTED_AS=%d", getpid());
    *end++ = pid;
    for (char **entry = environ; *entry; entry++) *end++ = *entry;
    for (argv++; strcmp(*argv, "--"); argv++) {
        char *value = strchr(*argv, '=') ? strchr(*argv, '=') + 1 : "0";
        int number = atoi(value), ends[2];
        sigset_t set;
        sigemptyset(&set), sigaddset(&set, number);
        if (!strncmp(*argv, "ignore", 6)) signal(number, SIG_IGN);
        else if (!strncmp(*argv, "block", 5)) sigprocmask(SIG_BLOCK, &set, NULL);
        else if (!strncmp(*argv, "pending", 7)) sigprocmask(SIG_BLOCK, &set, NULL), kill(getpid(), number);
        else if (!strncmp(*argv, "close", 5)) close(number);
        else if (!strncmp(*argv, "keep", 4)) dup2(2, number);
        else if (!strncmp(*argv, "env", 3)) *end++ = value;
        else if (!strcmp(*argv, "alarm")) alarm(1000);
        else if (!strcmp(*argv, "session")) setsid(), ioctl(0, TIOCSCTTY, 0);
        else if (!strcmp(*argv, "group")) setpgid(0, 0);
        else if (!strcmp(*argv, "umask")) umask(077);
        else if (!strncmp(*argv, "deadpipe", 8) && !pipe(ends)) dup2(ends[1], number), close(ends[0]), close(ends[1]);
        else return 99;
    }
    *end = NULL;
    execvpe(argv[1], argv + 1, variables);
    return 98;
}
