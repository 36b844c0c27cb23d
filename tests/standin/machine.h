/* The machine that the stand-in drivers describe, read from the file that $STANDIN_MACHINE names.
 *
 * Each line is a kind and then KEY=VALUE pairs, separated by tabs; of two equal keys the later wins.
 *   driver  version cuda init(a return code, "hang", "crash", "exit" or "litter") delay_us log
 *           serial_calls(1 makes calls wait for each other, as under a real driver's lock)
 *           init_seconds one_at_a_time(for that long) gate(a file: starting waits until it is gone)
 *           live(1 rereads the file at the start of each reading once it has been replaced, for a caller with one thread)
 *   gpu     name uuid bus domain minor cc total used reserved procs graphics mode ecc ecc_errors remap_pending
 *           remap_failed retirement_pending throttle power link mig node load mps_clients fabric fabric_status fabric_polls
 *           watts(its energy counter runs at this) draw(watts, with no counter) xid(raised once) fieldN,
 *           and FUNCTION=CODE to make one call fail (or "hang", "slow" or "crash")
 *   mig     an instance of the gpu above: slot gi ci name uuid total used procs
 * Sizes are in MiB, procs is PID:MIB,..., and a gpu whose device node is denied is left out, as under a cgroup.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct Line {
    char *fields[48];
    int count;
    int fabric_polls;
    struct Line *slots[8];
} Line;

static Line driver, lines[256], *gpus[256];
static unsigned gpu_count;

static const char *text(const Line *line, const char *key, const char *otherwise) {
    size_t length = strlen(key);
    for (int i = line->count - 1; i > 0; i--)
        if (line->fields[i][0] == key[0] && !strncmp(line->fields[i], key, length) && line->fields[i][length] == '=')
            return line->fields[i] + length + 1;
    return otherwise;
}

static long long number(const Line *line, const char *key, long long otherwise) {
    const char *value = text(line, key, NULL);
    return value ? strtoll(value, NULL, 0) : otherwise;
}

static int denied(const Line *gpu) {
    const char *node = text(gpu, "node", NULL);
    if (!node) return 0;
    int fd = open(node, O_RDWR);
    if (fd >= 0) close(fd);
    return fd < 0 && errno == EPERM;
}

static int load_machine(void) {
    static char contents[1 << 17];
    static int loaded;
    static struct stat last;
    if (loaded && !number(&driver, "live", 0)) return 1;
    const char *path = getenv("STANDIN_MACHINE");
    struct stat now;
    if (!path || stat(path, &now)) return loaded;
    if (loaded && now.st_ino == last.st_ino && now.st_size == last.st_size) return 1;
    if (loaded) memset(contents, 0, sizeof contents), memset(lines, 0, sizeof lines), gpu_count = 0;
    last = now;
    int fd = open(path, O_RDONLY);
    if (fd < 0 || read(fd, contents, sizeof contents - 1) < 0) return 0;
    close(fd);
    Line *line = lines, *card = NULL;
    for (char *rest = contents, *row; (row = strsep(&rest, "\n")) && *row && line < lines + 256; line++) {
        while (row && line->count < 48) line->fields[line->count++] = strsep(&row, "\t");
        if (!strcmp(line->fields[0], "driver")) driver = *line;
        else if (!strcmp(line->fields[0], "mig")) card->slots[number(line, "slot", 0)] = line;
        else if (!denied(card = line)) gpus[gpu_count++] = line;
    }
    return loaded = 1;
}
