/* A made-up kernel driver for NVIDIA's real libnvidia-ml, preloaded into each process. It touches no device.
 *
 *   files.c     stands in for /dev/nvidia*, by replacing open(), stat() and ioctl()
 *   requests.c  answers the ioctls
 *   controls.c  answers the one ioctl that carries all questions about a card
 *   machine.c   says what the host is like, from these variables:
 *
 *   KERNEL_VERSION    the driver's version, which must be the library's
 *   KERNEL_CARDS      how many A100s there are, numbered from 0
 *   KERNEL_DEAD       the cards that fail to start, such as "1,3"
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
enum { NVIDIA_VENDOR = 0x10de, A100_DEVICE = 0x20b0, TOTAL_MIB = 40960, RESERVED_MIB = 576 };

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
bool is_denied(int card);
uint8_t bus_of(int card);
uint32_t id_of(int card);
int card_with_id(uint32_t id);
void uuid_of(int card, uint8_t bytes[UUID_BYTES]);
int processes_on(int card, Process found[MOST_PROCESSES]);

/* requests.c. `card` is the one whose device file the request came through. */
void answer_request(int card, unsigned number, void *data, size_t size);

/* controls.c. `card` is the one whose object is asked, or NO_CARD if the driver itself is. */
void answer_control(int card, uint32_t command, void *data, size_t size);

#pragma GCC visibility pop
