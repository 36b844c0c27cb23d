/* A made-up kernel driver for NVIDIA's real libnvidia-ml and libcuda, preloaded into each process. It touches no GPU.
 * CUDA starts on it and lists its cards, but cannot make a context.
 *
 *   files.c     makes the device files of ../host act as NVIDIA's, by replacing open(), stat() and ioctl()
 *   requests.c  answers the ioctls
 *   controls.c  answers the one ioctl that carries all questions about a card
 *   machine.c   says what the host is like, from these variables:
 *
 *   KERNEL_VERSION    the driver's version, which must be the library's
 *   KERNEL_CARDS      how many A100s there are, numbered from 0
 *   KERNEL_DEAD       the cards that fail to start, such as "1,3"
 *   KERNEL_DEAD_WITH  the driver's status for them. With the usual 0x59, CUDA skips them; with 0x40 it does not start
 *   KERNEL_FAST       the cards that CUDA takes for the fastest. They have twice the multiprocessors and twice the
 *                     memory, and are called A100-SXM4-80GB where the others are A100-SXM4-40GB
 *   KERNEL_DENIED     the cards that a device cgroup denies
 *   KERNEL_PROCESSES  a file with a line "CARD PID TYPE MIB" for each process, where TYPE is C (computes), G (draws)
 *                     or C+G. It is read for every question, so a test may change it while a program runs.
 *   KERNEL_CALLS      a file that grows by a byte with each ioctl
 *
 * The numbers and layouts are those of NVIDIA's open-gpu-kernel-modules, whose names are given beside them.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

enum { NO_CARD = -1, MOST_CARDS = 32, MOST_PROCESSES = 950, UUID_BYTES = 16 };
enum { NVIDIA_VENDOR = 0x10de, A100_DEVICE = 0x20b0, RESERVED_MIB = 576 };

typedef struct {
    uint32_t pid;
    uint32_t mib;
    bool computes;
    bool draws;
} Process;

/* machine.c */
const char *driver_version(void);
int card_count(void);
bool is_dead(int card);
uint32_t dead_status(void);
bool is_denied(int card);
bool is_fast(int card);
const char *name_of(int card);
uint32_t total_mib(int card);
uint8_t bus_of(int card);
uint32_t id_of(int card);
int card_with_id(uint32_t id);
void uuid_of(int card, uint8_t bytes[UUID_BYTES]);
int processes_on(int card, Process found[MOST_PROCESSES]);

/* files.c */
bool is_open(int card);

/* requests.c. `card` is the one whose device file the request came through. */
void answer_request(int card, unsigned number, void *data, size_t size);

/* controls.c. `card` is the one whose object is asked, or NO_CARD if the driver itself is. */
void answer_control(int card, uint32_t command, void *data, size_t size);

#pragma GCC visibility pop
