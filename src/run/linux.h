/* The parts of Linux's interface that the guard uses. They are spelt out, since a wheel is built
 * with headers that are older than the kernels it runs on. Include this first. */
#ifndef GS_RUN_LINUX_H
#define GS_RUN_LINUX_H

#define _GNU_SOURCE

#include <linux/seccomp.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct gs_notification {
    uint64_t id;
    uint32_t thread, flags;
    struct seccomp_data data;
} gs_notification;

typedef struct gs_reply {
    uint64_t id;
    int64_t value;
    int32_t error;
    uint32_t flags;
} gs_reply;

typedef struct gs_new_descriptor {
    uint64_t id;
    uint32_t flags, ours, theirs, their_flags;
} gs_new_descriptor;

typedef struct gs_open_how {
    uint64_t flags, mode, resolve;
} gs_open_how;

#define GS_NOTIFY_RECEIVE _IOWR('!', 0, gs_notification)
#define GS_NOTIFY_SEND _IOWR('!', 1, gs_reply)
#define GS_NOTIFY_ADD_DESCRIPTOR _IOW('!', 3, gs_new_descriptor) /* Linux 5.9 */
#define GS_NOTIFY_SET_FLAGS _IOW('!', 4, uint64_t)               /* 6.6 */

enum {
    GS_RETURN_NOTIFY = 0x7fc00000,
    GS_FILTER_ALLOWS_SPECULATION = 1 << 2,
    GS_FILTER_NEW_LISTENER = 1 << 3,
    GS_FILTER_WAITS_KILLABLY = 1 << 5, /* 5.19 */
    GS_RESPONSE_CONTINUE = 1,
    GS_DESCRIPTOR_REPLACES = 1,
    GS_NOTIFY_SAME_CPU = 1,
    GS_RESOLVE_NO_SYMLINKS = 4,
    GS_ERESTARTNOINTR = 513
};

/* From 424 on, a system call has the same number on every processor. */
enum {
    GS_SYS_IO_URING_SETUP = 425,
    GS_SYS_OPEN_TREE = 428,
    GS_SYS_MOVE_MOUNT = 429,
    GS_SYS_FSOPEN = 430,
    GS_SYS_FSPICK = 433,
    GS_SYS_OPENAT2 = 437,
    GS_SYS_FACCESSAT2 = 439,
    GS_SYS_MOUNT_SETATTR = 442,
    GS_SYS_FCHMODAT2 = 452,
    GS_SYS_LAST_KNOWN = 462
};

#endif
