#include "run/calls.h"

#include "run/reads.h"
#include "run/sockets.h"
#include "run/writes.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <signal.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/statfs.h>
#include <utime.h>

#define LINK AT_SYMLINK_NOFOLLOW
#define TIMES (2 * sizeof(struct timespec))

/* A signal interrupts a call that the guard has yet to receive, and no program expects that of
 * `stat`. SIGCHLD is the one that comes all the time, to a handler that a DataLoader installs. With
 * SA_RESTART the call goes on. Other signals are left alone, as they are sent to end a wait. */
static int64_t on_child_handler(gs_request *request) {
    uint64_t action = gs_request_argument(request, 'i'), flags = 0;
    uint64_t address = action + sizeof(void (*)(int));
    if (action && gs_read_memory(gs_request_thread(request), address, &flags, sizeof flags) == 0) {
        flags |= SA_RESTART;
        (void)gs_write_memory(gs_request_thread(request), address, &flags, sizeof flags);
    }
    return GS_LET_THROUGH;
}

/* The calls that are made most often come first. */
static const gs_call calls[] = {
    {SYS_newfstatat, "dpof", gs_on_stat, 0, sizeof(struct stat)},
    {SYS_openat, "dpfm", gs_on_open, 0, 0},
    {SYS_statx, "dpf-o", gs_on_stat, 0, sizeof(struct statx)},
    {SYS_getdents64, "Fon", gs_on_getdents, 0, 0},
    {SYS_readlinkat, "dpon", gs_on_readlink, LINK, 0},
    {SYS_faccessat, "dp-", gs_on_access, 0, 0},
    {GS_SYS_FACCESSAT2, "dp-f", gs_on_access, 0, 0},
    {SYS_getcwd, "on", gs_on_getcwd, 0, 0},
    {SYS_statfs, "po", gs_on_query, 0, sizeof(struct statfs)},
    {SYS_getxattr, "pson", gs_on_query, 0, 0},
    {SYS_lgetxattr, "pson", gs_on_query, LINK, 0},
    {SYS_listxattr, "pon", gs_on_query, 0, 0},
    {SYS_llistxattr, "pon", gs_on_query, LINK, 0},
    {SYS_chdir, "p", gs_on_use, 0, 0},
    {SYS_execve, "p--", gs_on_execute, 0, 0},
    {SYS_execveat, "dp--f", gs_on_execute, 0, 0},
    {SYS_inotify_add_watch, "-p-", gs_on_use, 0, 0},
    {SYS_rt_sigaction, "-i", on_child_handler, 0, 0},
    {SYS_bind, "-in", gs_on_bind, 0, 0},
    {SYS_connect, "-in", gs_on_connect, 0, 0},
    {SYS_mkdirat, "dpm", gs_on_mkdir, 0, 0},
    {SYS_mknodat, "dpm-", gs_on_make, 0, 0},
    {SYS_symlinkat, "sdp", gs_on_make, 0, 0},
    {SYS_unlinkat, "dpf", gs_on_remove, 0, 0},
    {SYS_renameat, "dpDP", gs_on_rename, 0, 0},
    {SYS_renameat2, "dpDPf", gs_on_rename, 0, 0},
    {SYS_linkat, "dpDPf", gs_on_link, 0, 0},
    {SYS_truncate, "p-", gs_on_truncate, 0, 0},
    {SYS_fchmod, "Fm", gs_on_attributes, 0, 0},
    {SYS_fchmodat, "dpm", gs_on_attributes, 0, 0},
    {GS_SYS_FCHMODAT2, "dpmf", gs_on_attributes, 0, 0},
    {SYS_fchown, "F--", gs_on_attributes, 0, 0},
    {SYS_fchownat, "dp--f", gs_on_attributes, 0, 0},
    {SYS_utimensat, "dpif", gs_on_attributes, 0, TIMES},
    {SYS_setxattr, "psin-", gs_on_attributes, 0, 0},
    {SYS_lsetxattr, "psin-", gs_on_attributes, LINK, 0},
    {SYS_fsetxattr, "Fsin-", gs_on_attributes, 0, 0},
    {SYS_removexattr, "ps", gs_on_attributes, 0, 0},
    {SYS_lremovexattr, "ps", gs_on_attributes, LINK, 0},
    {SYS_fremovexattr, "Fs", gs_on_attributes, 0, 0},
#ifdef SYS_open /* Newer processors have only the forms above. */
    {SYS_stat, "po", gs_on_stat, 0, sizeof(struct stat)},
    {SYS_lstat, "po", gs_on_stat, LINK, sizeof(struct stat)},
    {SYS_open, "pfm", gs_on_open, 0, 0},
    {SYS_creat, "pm", gs_on_open, O_CREAT | O_WRONLY | O_TRUNC, 0},
    {SYS_readlink, "pon", gs_on_readlink, LINK, 0},
    {SYS_access, "p-", gs_on_access, 0, 0},
    {SYS_mkdir, "pm", gs_on_mkdir, 0, 0},
    {SYS_mknod, "pm-", gs_on_make, 0, 0},
    {SYS_symlink, "sp", gs_on_make, 0, 0},
    {SYS_unlink, "p", gs_on_remove, 0, 0},
    {SYS_rmdir, "p", gs_on_remove, AT_REMOVEDIR, 0},
    {SYS_rename, "pP", gs_on_rename, 0, 0},
    {SYS_link, "pP", gs_on_link, 0, 0},
    {SYS_chmod, "pm", gs_on_attributes, 0, 0},
    {SYS_chown, "p--", gs_on_attributes, 0, 0},
    {SYS_lchown, "p--", gs_on_attributes, LINK, 0},
    {SYS_utime, "pi", gs_on_attributes, 0, sizeof(struct utimbuf)},
    {SYS_utimes, "pi", gs_on_attributes, 0, TIMES},
    {SYS_futimesat, "dpi", gs_on_attributes, 0, TIMES},
#endif
};

/* These could go round the guard, and programs do without them on kernels that lack them. So it is
 * with every call that is newer than the guard, or is of another instruction set. */
static const uint32_t absent[] = {GS_SYS_OPENAT2, GS_SYS_IO_URING_SETUP};

/* These give paths another meaning, or write to a file unseen. A container forbids most of them. */
static const uint32_t forbidden[] = {
    SYS_mount,        SYS_umount2,       SYS_pivot_root,       SYS_chroot,    SYS_setns,
    GS_SYS_OPEN_TREE, GS_SYS_MOVE_MOUNT, GS_SYS_FSOPEN,        GS_SYS_FSPICK, GS_SYS_MOUNT_SETATTR,
    SYS_acct,         SYS_swapon,        SYS_open_by_handle_at};

/* These change a file through a descriptor that is open for reading alone. */
static const uint32_t forbidden_controls[] = {
    0x40086602, 0x401c5820,             /* its flags, as chattr sets them */
    0x40087602, 0x40806685, 0x800c6613, /* its version, verity and encryption */
    0x50009401, 0x5000940e, 0x5000940f, 0x50009417, 0x50009418, 0x5000943f}; /* Btrfs' subvolumes */

#if defined(__x86_64__)
#define INSTRUCTION_SET AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define INSTRUCTION_SET AUDIT_ARCH_AARCH64
#else
#error "The file guard knows the system calls of x86-64 and AArch64."
#endif

enum { LONGEST_FILTER = 256 };

typedef struct filter {
    struct sock_filter steps[LONGEST_FILTER];
    unsigned short count;
} filter;

static void add(filter *rules, int code, uint32_t value, int skip_if_true, int skip_if_false) {
    rules->steps[rules->count++] =
        (struct sock_filter){(uint16_t)code, (uint8_t)skip_if_true, (uint8_t)skip_if_false, value};
}

static void load(filter *rules, size_t offset) {
    add(rules, BPF_LD | BPF_W | BPF_ABS, (uint32_t)offset, 0, 0);
}

static void load_argument(filter *rules, int position) {
    load(rules, offsetof(struct seccomp_data, args) + (size_t)position * sizeof(uint64_t));
}

static void decide(filter *rules, int test, uint32_t value, uint32_t action) {
    add(rules, BPF_JMP | test, value, 0, 1);
    add(rules, BPF_RET, action, 0, 0);
}

static void refuse_each(filter *rules, const uint32_t *values, size_t count, int code) {
    for (size_t i = 0; i < count; i++) {
        decide(rules, BPF_JEQ, values[i], SECCOMP_RET_ERRNO | (uint32_t)code);
    }
}

/* Where an argument passes the test, the call gets `action`, and otherwise `other`. */
static void decide_by_argument(filter *rules, int number, int position, int test, uint32_t value,
                               uint32_t action, uint32_t other) {
    add(rules, BPF_JMP | BPF_JEQ, (uint32_t)number, 0, 4);
    load_argument(rules, position);
    decide(rules, test, value, action);
    add(rules, BPF_RET, other, 0, 0);
}

static void build(filter *rules) {
    load(rules, offsetof(struct seccomp_data, arch));
    add(rules, BPF_JMP | BPF_JEQ, INSTRUCTION_SET, 1, 0);
    add(rules, BPF_RET, SECCOMP_RET_ERRNO | ENOSYS, 0, 0);
    load(rules, offsetof(struct seccomp_data, nr));
    decide(rules, BPF_JGT, GS_SYS_LAST_KNOWN, SECCOMP_RET_ERRNO | ENOSYS);

    add(rules, BPF_JMP | BPF_JEQ, SYS_ioctl, 0, 2 + 2 * GS_COUNT(forbidden_controls));
    load_argument(rules, 1);
    refuse_each(rules, forbidden_controls, GS_COUNT(forbidden_controls), EOPNOTSUPP);
    add(rules, BPF_RET, SECCOMP_RET_ALLOW, 0, 0);

    const uint32_t allow = SECCOMP_RET_ALLOW, notify = GS_RETURN_NOTIFY;
    /* The C library's fstat is such a call, and it is made for each file that is opened. */
    decide_by_argument(rules, SYS_newfstatat, 3, BPF_JSET, AT_EMPTY_PATH, allow, notify);
    decide_by_argument(rules, SYS_statx, 2, BPF_JSET, AT_EMPTY_PATH, allow, notify);
    decide_by_argument(rules, SYS_rt_sigaction, 0, BPF_JEQ, SIGCHLD, notify, allow);
    for (size_t i = 0; i < GS_COUNT(calls); i++) {
        decide(rules, BPF_JEQ, (uint32_t)calls[i].number, notify);
    }
    refuse_each(rules, absent, GS_COUNT(absent), ENOSYS);
    refuse_each(rules, forbidden, GS_COUNT(forbidden), EPERM);
    add(rules, BPF_RET, SECCOMP_RET_ALLOW, 0, 0);
}

int gs_catch_calls(void) {
    filter rules = {0};
    build(&rules);
    struct sock_fprog program = {rules.count, rules.steps};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) != 0) {
        return -errno;
    }
    /* Where the kernel can, a signal does not interrupt a call that is being carried out. */
    long flags = GS_FILTER_NEW_LISTENER | GS_FILTER_ALLOWS_SPECULATION;
    long listener =
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags | GS_FILTER_WAITS_KILLABLY, &program);
    if (listener < 0 && errno == EINVAL) {
        listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
    }
    return listener < 0 ? -errno : (int)listener;
}

void gs_serve_call(gs_request *request) {
    gs_caller *caller = &request->caller;
    request->is_of_descriptor = false;
    for (request->call = calls; request->call->number != caller->call.data.nr;) {
        request->call++;
    }
    int64_t result = gs_is_redirected(request->redirects, gs_request_thread(request))
                         ? GS_LET_THROUGH
                         : request->call->handler(request);
    if (result == GS_LET_THROUGH) {
        gs_let_through(caller);
    } else if (result != GS_ANSWERED && !request->overlay->failure.status) {
        gs_answer(caller, result);
    }
}
