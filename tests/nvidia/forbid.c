/* forbid CALL,... COMMAND...: runs COMMAND where these system calls give EPERM. CALL is unshare, as under Docker's
 * defaults; mount, as under Ubuntu 24.04's AppArmor profile; or landlock. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int forbid(unsigned number) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

int main(int count, char **words) {
    if (count < 3) return fputs("usage: forbid CALL,... COMMAND...\n", stderr), 2;
    if ((strstr(words[1], "unshare") && forbid(SYS_unshare)) || (strstr(words[1], "mount") && forbid(SYS_mount)) ||
        (strstr(words[1], "landlock") && forbid(SYS_landlock_create_ruleset)))
        return perror("seccomp"), 2;
    execvp(words[2], words + 2);
    return perror(words[2]), 127;
}
