#include "run/linux.h"

#include "run/guard.h"

#include "job/processes.h"
#include "run/calls.h"
#include "run/reads.h"
#include "run/sockets.h"
#include "run/writable.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/time.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#define GIB ((int64_t)1 << 30)
/* A run may copy half of what is free, up to this. Copying more would take minutes for each run. */
#define MOST_COPIED (16 * GIB)
/* It is stopped when less than this is left, or than a quarter of what was free at its start. */
#define RESERVE GIB

enum { TICK_MICROSECONDS = 50000, EXIT_UNGUARDED = 126 };

/* These end a wait for a call, and are blocked at all other times. Waiting in `poll` for either a
 * call or a signal would make each call a fifth dearer. */
static const int heard[] = {SIGALRM, SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT};
static volatile sig_atomic_t has_come[NSIG], has_any_come;

typedef struct supervisor {
    gs_request request;
    pid_t child;
    sigset_t signals;
    int wait_status;
    int64_t reserve;
    bool has_ended;
} supervisor;

/* The child tells how a step of its set-up went. The first such message carries the listener. */
static bool exchange(int line, int *code, int *listener, bool sends) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof *listener)] = {0};
    struct iovec data = {code, sizeof *code};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (sends) {
        *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof *listener),
                                   .cmsg_level = SOL_SOCKET,
                                   .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(header), listener, sizeof *listener);
        message.msg_controllen = *listener < 0 ? 0 : sizeof control;
        return sendmsg(line, &message, MSG_NOSIGNAL) > 0;
    }
    bool received = recvmsg(line, &message, MSG_CMSG_CLOEXEC) > 0;
    if (received && message.msg_controllen) {
        memcpy(listener, CMSG_DATA(header), sizeof *listener);
    }
    return received;
}

static int be_child(const gs_guard *guard, int line, pid_t parent, const sigset_t *mask) {
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* The kernel would write a core file past the guard. */
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    int listener = getppid() == parent ? gs_catch_calls() : -ESRCH;
    int code = listener < 0 ? -listener : 0;
    if (!exchange(line, &code, &listener, true) || code) {
        return EXIT_UNGUARDED;
    }
    (void)close(listener);
    (void)close(line);
    if (access(GS_GUARD_MARK, F_OK) != 0 || setenv(GS_GUARD_VARIABLE, guard->folder, 1) != 0) {
        return EXIT_UNGUARDED;
    }
    (void)sigprocmask(SIG_SETMASK, mask, NULL);
    return guard->start ? guard->start(guard->context) : 0;
}

static bool refuse(gradsan_error *error, const char *cause, int code) {
    struct utsname system = {0};
    (void)uname(&system);
    return gs_fail(error, GRADSAN_UNAVAILABLE,
                   "the script runs several times, and its files cannot be protected from that "
                   "here: %s (%s; Linux %s). If it may really write and delete them, put "
                   "--writable / before --script",
                   cause, strerror(code), system.release);
}

/* Answers the child's first call only if all that the guard needs works on it. */
static bool try_out(gs_caller *caller, gradsan_error *error) {
    struct pollfd wanted[] = {{.fd = caller->listener, .events = POLLIN}};
    char path[PATH_MAX];
    if (poll(wanted, 1, -1) < 0 || ioctl(caller->listener, GS_NOTIFY_RECEIVE, &caller->call) != 0) {
        return refuse(error, "seccomp does not tell of system calls", errno);
    }
    /* This is refused in one way by a kernel that can hand over a file, and in another if not. */
    int code = -gs_hand_over(caller, -1, -1, 0);
    if (code != EBADF) {
        return refuse(error, "that takes Linux 5.9 or later", code);
    }
    pid_t thread = (pid_t)caller->call.thread;
    code = gs_read_memory(thread, (uintptr_t)GS_GUARD_MARK, path, 1);
    if (code) {
        return refuse(error, "a process may not read its child's memory", code);
    }
    char link[PATH_MAX];
    gs_descriptor_link(thread, AT_FDCWD, link);
    code = gs_path_read_link(path, link);
    if (code) {
        return refuse(error, "/proc does not show the script's process", code);
    }
    (void)ioctl(caller->listener, GS_NOTIFY_SET_FLAGS, (long)GS_NOTIFY_SAME_CPU);
    gs_answer(caller, 0);
    return true;
}

static bool start(supervisor *state, const gs_guard *guard, const sigset_t *mask,
                  gradsan_error *error) {
    int ends[2], code = ENOSYS;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        return gs_fail(error, GRADSAN_IO_ERROR, "cannot start a process: %s", strerror(errno));
    }
    pid_t parent = getpid();
    state->child = fork();
    if (state->child == 0) {
        (void)close(ends[0]);
        _exit(be_child(guard, ends[1], parent, mask));
    }
    code = state->child < 0 ? errno : code;
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) { /* A killed worker's socket keeps one open. */
        (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    }
    (void)close(ends[1]);
    (void)exchange(ends[0], &code, &state->request.caller.listener, false);
    (void)close(ends[0]);
    if (state->child < 0) {
        return gs_fail(error, GRADSAN_IO_ERROR, "cannot start a process: %s", strerror(code));
    }
    if (code) {
        return refuse(error,
                      code == EBUSY ? "another program supervises system calls already"
                                    : "that takes seccomp's notifications, of Linux 5.9 or later",
                      code);
    }
    return try_out(&state->request.caller, error);
}

static void reap(supervisor *state) {
    int status = 0;
    for (pid_t thread; (thread = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        gs_redirects_hear(state->request.redirects, thread, status);
        if (thread == state->child && !WIFSTOPPED(status)) {
            state->wait_status = status;
            state->has_ended = true;
        }
    }
}

/* INT64_MAX if the disk does not say. */
static int64_t free_bytes(const gs_overlay *overlay) {
    struct statvfs disk;
    bool is_known = statvfs(overlay->store, &disk) == 0 && disk.f_blocks;
    return is_known ? (int64_t)(disk.f_bavail * disk.f_frsize) : INT64_MAX;
}

static void mind_the_disk(supervisor *state) {
    gs_overlay *overlay = state->request.overlay;
    if (overlay->last_written[0] && free_bytes(overlay) < state->reserve) {
        gs_fail(&overlay->failure, GRADSAN_IO_ERROR,
                "what the script writes is kept in %s while it runs, and that disk is nearly full. "
                "The last file that it opened was %s. Set TMPDIR to a folder with more room",
                overlay->temporary, overlay->last_written);
    }
}

static void on_signal(int number) {
    has_come[number] = has_any_come = 1;
}

static void heed_signals(supervisor *state) {
    has_any_come = 0;
    for (size_t i = 0; i < GS_COUNT(heard); i++) {
        if (has_come[heard[i]] && heard[i] != SIGALRM && heard[i] != SIGCHLD) {
            (void)kill(state->child, heard[i]);
        }
        has_come[heard[i]] = 0;
    }
    reap(state);
    mind_the_disk(state);
}

/* A signal that comes just before the wait begins is heeded at the next tick. */
static void serve(supervisor *state) {
    struct sigaction before[GS_COUNT(heard)];
    for (size_t i = 0; i < GS_COUNT(heard); i++) {
        (void)sigaction(heard[i], &(struct sigaction){.sa_handler = on_signal}, &before[i]);
    }
    const struct timeval tick = {.tv_usec = TICK_MICROSECONDS};
    (void)setitimer(ITIMER_REAL, &(struct itimerval){tick, tick}, NULL);
    gs_caller *caller = &state->request.caller;
    while (!state->has_ended && !state->request.overlay->failure.status) {
        caller->call = (gs_notification){0};
        (void)sigprocmask(SIG_UNBLOCK, &state->signals, NULL);
        bool is_called =
            !has_any_come && ioctl(caller->listener, GS_NOTIFY_RECEIVE, &caller->call) == 0;
        (void)sigprocmask(SIG_BLOCK, &state->signals, NULL);
        if (is_called) {
            gs_serve_call(&state->request);
        }
        if (has_any_come) {
            heed_signals(state);
        }
    }
    (void)setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    (void)signal(SIGALRM, SIG_IGN); /* That drops a tick which is still pending. */
    for (size_t i = 0; i < GS_COUNT(heard); i++) {
        (void)sigaction(heard[i], &before[i], NULL);
    }
}

/* What is left could hold the GPU, or a port, that the next run needs. */
static void end_all(void) {
    for (pid_t ended = 0; ended >= 0; ended = waitpid(-1, NULL, WNOHANG | __WALL)) {
        if (ended == 0) {
            gs_signal_children(SIGKILL);
            (void)poll(NULL, 0, 1);
        }
    }
}

static bool supervise(gs_overlay *overlay, const gs_guard *guard, int *wait_status,
                      gradsan_error *error) {
    sigset_t blocked, before;
    (void)sigemptyset(&blocked);
    for (size_t i = 0; i < GS_COUNT(heard); i++) {
        (void)sigaddset(&blocked, heard[i]);
    }
    (void)signal(SIGCHLD, SIG_DFL); /* If it is ignored, the child's status is lost. */
    (void)sigprocmask(SIG_BLOCK, &blocked, &before);
    /* Orphans stay below us, where Yama lets us read their memory. */
    (void)prctl(PR_SET_CHILD_SUBREAPER, 1L);
    mode_t mask = umask(0);
    (void)umask(mask);

    gs_redirects redirects = {0};
    gs_table socket_folders = {0};
    int64_t room = free_bytes(overlay);
    overlay->copy_budget = room / 2 < MOST_COPIED ? room / 2 : MOST_COPIED;
    supervisor state = {.request = {.overlay = overlay,
                                    .redirects = &redirects,
                                    .socket_folders = &socket_folders,
                                    .caller = {.listener = -1}},
                        .signals = blocked,
                        .reserve = room / 4 < RESERVE ? room / 4 : RESERVE};
    bool started = start(&state, guard, &before, error);
    if (started) {
        serve(&state);
    }
    end_all();
    (void)close(state.request.caller.listener);
    gs_redirects_free(&redirects);
    gs_socket_folders_free(&socket_folders);
    (void)umask(mask);
    (void)sigprocmask(SIG_SETMASK, &before, NULL);
    *wait_status = state.wait_status;
    const gradsan_error *failure = &overlay->failure;
    return started && (!failure->status || gs_fail(error, failure->status, "%s", failure->message));
}

bool gs_guard_run(const gs_guard *guard, int *wait_status, gradsan_error *error) {
    gs_overlay *overlay = gs_overlay_new(guard->folder, error);
    if (!overlay) {
        return false;
    }
    bool ran = gs_add_writable(overlay, guard->writable, error) &&
               supervise(overlay, guard, wait_status, error);
    gs_overlay_free(overlay);
    return ran;
}
