#include "supervise.h"

#include "base/clock.h"
#include "cleanup.h"
#include "progress.h"
#include "terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

enum { TICK_MS = 20, EXIT_CANNOT_RUN = 127 };

/* What the worker prints on a terminal passes through a pipe, and past the progress line. */
typedef struct display {
    int output; /* that pipe, or -1 */
    gs_progress line;
} display;

static volatile sig_atomic_t suspension_asked;

static _Noreturn void become_worker(char *const *arguments, pid_t parent, int output) {
    (void)setpgid(0, 0);
#ifdef __linux__
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
    if (getppid() != parent) {
        _exit(EXIT_CANNOT_RUN);
    }
    (void)signal(SIGINT, SIG_DFL);
    /* Outside the foreground group, a read from the terminal would stop it for good. */
    if (isatty(STDIN_FILENO)) {
        (void)dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    }
    (void)dup2(output, STDOUT_FILENO);
    (void)dup2(output, STDERR_FILENO);
    (void)execv(arguments[0], arguments);
    perror(arguments[0]);
    _exit(EXIT_CANNOT_RUN);
}

static bool start(gs_worker *worker, display *shown, char *const *arguments, gradsan_error *error) {
    int ends[2] = {-1, STDERR_FILENO};
    bool relayed = gs_is_terminal(STDERR_FILENO) && pipe(ends) == 0;
    if (relayed) {
        (void)fcntl(ends[0], F_SETFD, FD_CLOEXEC);
        (void)fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    }
    pid_t parent = getpid(), id = fork();
    if (id == 0) {
        become_worker(arguments, parent, ends[1]);
    }
    if (relayed) {
        (void)close(ends[1]);
    }
    if (id < 0) {
        return gs_fail(error, GRADSAN_IO_ERROR, "cannot start Python: %s", strerror(errno));
    }
    (void)setpgid(id, id); /* Both sides do it, as either may run first. */
    gs_cleanup_watch_group(id);
    *shown = (display){.output = ends[0]};
    worker->leads_group = true;
    gs_worker_begin(worker, id);
    return true;
}

/* Waits for output, and passes it on. */
static void relay(display *shown, int milliseconds) {
    struct pollfd wanted = {.fd = shown->output, .events = POLLIN};
    if (poll(&wanted, 1, milliseconds) <= 0) {
        return;
    }
    char bytes[1 << 16];
    ssize_t length = read(shown->output, bytes, sizeof bytes);
    if (length > 0) {
        gs_progress_pass_on(&shown->line, bytes, (size_t)length);
    } else {
        (void)close(shown->output);
        shown->output = -1;
    }
}

static void on_suspension(int number) {
    suspension_asked = number;
}

/* Ctrl-Z reaches only the foreground group. The time spent suspended does not count. */
static void suspend_together(gs_worker *worker, display *shown) {
    double began = gs_monotonic_seconds();
    suspension_asked = 0;
    gs_progress_clear(&shown->line);
    (void)kill(-worker->process.id, SIGSTOP);
    (void)raise(SIGSTOP);
    (void)kill(-worker->process.id, SIGCONT);
    worker->began += gs_monotonic_seconds() - began;
}

static void watch(gs_worker *worker, display *shown) {
    do {
        if (worker->stop == GS_STOP_NONE) {
            (shown->output >= 0 ? gs_progress_show : gs_progress_log)(
                &shown->line, worker, gs_monotonic_seconds() - worker->began);
        }
        relay(shown, TICK_MS);
        if (suspension_asked) {
            suspend_together(worker, shown);
        }
        if (gs_cleanup_interruption()) {
            gs_worker_interrupt(worker);
        }
    } while (!gs_worker_has_ended(worker));
    gs_cleanup_watch_group(0);
}

static void finish_output(display *shown) {
    relay(shown, 0); /* One read empties a pipe. */
    gs_progress_clear(&shown->line);
    if (shown->line.mid_line) {
        (void)fputc('\n', stderr);
    }
    if (shown->output >= 0) {
        (void)close(shown->output);
    }
}

bool gs_supervise(gs_worker *worker, char *const *arguments, gradsan_error *error) {
    (void)signal(SIGCHLD, SIG_DFL); /* If it is ignored, the worker's status is lost. */
    display shown = {0};
    if (!start(worker, &shown, arguments, error)) {
        return false;
    }
    struct sigaction action = {.sa_handler = on_suspension, .sa_flags = SA_RESTART}, before;
    (void)sigemptyset(&action.sa_mask);
    (void)sigaction(SIGTSTP, &action, &before);
    watch(worker, &shown);
    (void)sigaction(SIGTSTP, &before, NULL);
    finish_output(&shown);
    return true;
}
