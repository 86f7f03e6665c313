#include "supervise.h"

#include "cleanup.h"
#include "progress.h"
#include "terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

enum { TICK_MS = 20, EXIT_CANNOT_RUN = 127 };

/* How long a worker may take to exit after it has finished, and after it was asked to stop. */
#define FINISHED_GRACE_SECONDS 10.0
#define STOPPED_GRACE_SECONDS 2.0

typedef struct child {
    pid_t id;
    bool reaped;
    int wait_status;
    int output; /* the pipe that carries its output past the progress line, or -1 */
    gs_progress line;
} child;

static volatile sig_atomic_t suspension_asked;

static double now(void) {
    struct timespec time;
    (void)clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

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

static bool start(child *worker, char *const *arguments, gradsan_error *error) {
    int ends[2] = {-1, STDERR_FILENO};
    bool relayed = gs_is_terminal(STDERR_FILENO) && pipe(ends) == 0;
    if (relayed) {
        (void)fcntl(ends[0], F_SETFD, FD_CLOEXEC);
        (void)fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    }
    pid_t parent = getpid();
    *worker = (child){.id = fork(), .output = ends[0]};
    if (worker->id == 0) {
        become_worker(arguments, parent, ends[1]);
    }
    if (relayed) {
        (void)close(ends[1]);
    }
    if (worker->id < 0) {
        return gs_fail(error, GRADSAN_IO_ERROR, "cannot start Python: %s", strerror(errno));
    }
    (void)setpgid(worker->id, worker->id); /* Both sides do it, as either may run first. */
    gs_cleanup_watch_group(worker->id);
    return true;
}

/* Waits for output, and passes it on. False if none came. */
static bool relay(child *worker, int milliseconds) {
    struct pollfd wanted = {.fd = worker->output, .events = POLLIN};
    if (poll(&wanted, 1, milliseconds) <= 0) {
        return false;
    }
    char bytes[1 << 16];
    ssize_t length = read(worker->output, bytes, sizeof bytes);
    if (length > 0) {
        gs_progress_pass_on(&worker->line, bytes, (size_t)length);
    } else {
        (void)close(worker->output);
        worker->output = -1;
    }
    return length > 0;
}

static bool has_exited(child *worker) {
    worker->reaped = worker->reaped || waitpid(worker->id, &worker->wait_status, WNOHANG) != 0;
    return worker->reaped;
}

static void on_suspension(int number) {
    suspension_asked = number;
}

/* Ctrl-Z reaches only the foreground group. Returns the seconds spent suspended. */
static double suspend_together(child *worker) {
    double began = now();
    suspension_asked = 0;
    gs_progress_clear(&worker->line);
    (void)kill(-worker->id, SIGSTOP);
    (void)raise(SIGSTOP);
    (void)kill(-worker->id, SIGCONT);
    return now() - began;
}

static void watch(child *worker, const char *folder, double timeout, gs_ending *ending) {
    double began = now(), last_busy = began;
    for (;;) {
        (void)relay(worker, TICK_MS);
        if (suspension_asked) {
            began += suspend_together(worker);
        }
        bool exited = has_exited(worker);
        bool started = gs_note_read(&ending->progress, folder, "progress");
        bool finished = gs_note_read(&ending->outcome, folder, "outcome");
        last_busy = finished ? last_busy : now();
        if (gs_cleanup_interruption()) {
            ending->cause = GS_ENDED_BY_INTERRUPTION;
            return;
        }
        if (exited || now() - last_busy > FINISHED_GRACE_SECONDS) {
            return;
        }
        if (!finished && timeout > 0 && now() - began > timeout) {
            ending->cause = GS_ENDED_BY_TIMEOUT;
            return;
        }
        if (worker->output >= 0) {
            const char *message = started ? ending->progress.message : "loading PyTorch";
            gs_progress_show(&worker->line, message, now() - began);
        }
    }
}

/* SIGINT comes first, so that Python and the compilers remove their own temporary files. */
static void stop_group(child *worker) {
    (void)kill(-worker->id, SIGINT);
    double deadline = now() + STOPPED_GRACE_SECONDS;
    while (!has_exited(worker) || kill(-worker->id, 0) == 0) {
        if (now() > deadline) {
            (void)kill(-worker->id, SIGKILL);
            break;
        }
        (void)relay(worker, TICK_MS);
    }
    if (!worker->reaped) {
        (void)kill(worker->id, SIGKILL);
        (void)waitpid(worker->id, &worker->wait_status, 0);
    }
    gs_cleanup_watch_group(0);
}

static void finish_output(child *worker) {
    (void)relay(worker, 0); /* One read empties a pipe. */
    gs_progress_clear(&worker->line);
    if (worker->line.mid_line) {
        (void)fputc('\n', stderr);
    }
    if (worker->output >= 0) {
        (void)close(worker->output);
    }
}

bool gs_supervise(char *const *arguments, const char *folder, double timeout, gs_ending *ending,
                  gradsan_error *error) {
    (void)signal(SIGCHLD, SIG_DFL); /* If it is ignored, the worker's status is lost. */
    child worker;
    if (!start(&worker, arguments, error)) {
        return false;
    }
    struct sigaction action = {.sa_handler = on_suspension, .sa_flags = SA_RESTART}, before;
    (void)sigemptyset(&action.sa_mask);
    (void)sigaction(SIGTSTP, &action, &before);
    watch(&worker, folder, timeout, ending);
    stop_group(&worker);
    (void)sigaction(SIGTSTP, &before, NULL);
    finish_output(&worker);
    ending->wait_status = worker.wait_status;
    return true;
}
