#include "relay.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

/* A scheduler signals a job's processes one after the other. */
enum { WITNESS_MS = 40, SIGNAL_BASE = 128 };

static void die_with(pid_t parent) {
#ifdef __linux__
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
    if (getppid() != parent) {
        _exit(GS_EXIT_USAGE);
    }
}

/* Takes the signal if it is pending, or arrives in that time. */
static bool arrives(int number, int milliseconds) {
    sigset_t pending, wanted;
    while (sigpending(&pending) == 0 && !sigismember(&pending, number) && milliseconds-- > 0) {
        (void)poll(NULL, 0, 1);
    }
    (void)sigemptyset(&wanted);
    (void)sigaddset(&wanted, number);
    return sigismember(&pending, number) && sigwait(&wanted, &number) == 0;
}

/* A signal from the terminal, or for the whole job, has reached the command already, and must not
 * reach it twice. The witness is one more process of the group, and says whether it got one too. */
static _Noreturn void be_witness(const gs_cli *cli, int line) {
    /* Under our name, it would vouch for `pkill gradsan`. */
#ifdef __linux__
    (void)prctl(PR_SET_NAME, "witness");
#endif
    for (char **word = cli->words; *word; word++) {
        memset(*word, 0, strlen(*word));
    }
    unsigned char number = 0;
    while (read(line, &number, 1) == 1) {
        number = arrives(number, WITNESS_MS);
        (void)send(line, &number, 1, 0);
    }
    _exit(0);
}

/* Returns the line to it, or -1. */
static int start_witness(const gs_cli *cli, pid_t *witness) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) {
        return -1;
    }
    *witness = fork();
    if (*witness == 0) {
        (void)close(ends[0]);
        be_witness(cli, ends[1]);
    }
    (void)close(ends[1]);
    return ends[0];
}

static bool reached_all(int line, int number, pid_t child) {
    unsigned char byte = (unsigned char)number;
#ifndef MSG_NOSIGNAL
    enum { MSG_NOSIGNAL };
#endif
    return send(line, &byte, 1, MSG_NOSIGNAL) == 1 && read(line, &byte, 1) == 1 && byte &&
           getpgid(child) == getpgrp();
}

/* Returns the child, or -1 with the cause in errno. */
static pid_t start(const gs_cli *cli, const char *program, char *const *arguments,
                   const sigset_t *mask) {
    int ends[2], cause = 0;
    if (pipe(ends) != 0) {
        return -1;
    }
    (void)fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    void (*on_child)(int) = signal(SIGCHLD, SIG_DFL); /* If it is ignored, the status is lost. */
    pid_t parent = getpid(), child = fork();
    if (child == 0) {
        die_with(parent);
        (void)close(ends[0]);
        (void)signal(SIGCHLD, on_child);
        (void)signal(SIGPIPE, cli->on_broken_pipe);
        (void)sigprocmask(SIG_SETMASK, mask, NULL);
        (void)execvp(program, arguments);
        cause = errno;
        _exit(write(ends[1], &cause, sizeof cause) < 0);
    }
    cause = errno;
    (void)close(ends[1]);
    bool failed = child < 0 || read(ends[0], &cause, sizeof cause) > 0;
    (void)close(ends[0]);
    errno = cause;
    return failed ? -1 : child;
}

static int wait_for(pid_t child, int line, const sigset_t *all) {
    bool stop_asked = false;
    for (;;) {
        int number = 0, status = 0;
        (void)sigwait(all, &number);
        if (number != SIGCHLD && !reached_all(line, number, child)) {
            (void)kill(child, number);
        }
        stop_asked = number == SIGTSTP || number == SIGTTIN || number == SIGTTOU ||
                     (stop_asked && number != SIGCONT);
        if (waitpid(child, &status, WNOHANG | (stop_asked ? WUNTRACED : 0)) != child) {
            continue;
        }
        if (!WIFSTOPPED(status)) {
            return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
        }
        (void)raise(SIGSTOP); /* The shell waits for us to stop. */
    }
}

bool gs_relay(const gs_cli *cli, const char *program, char *const *arguments, bool needs_stdout,
              int *status, gradsan_error *error) {
    sigset_t all, before;
    (void)sigfillset(&all);
    (void)sigprocmask(SIG_SETMASK, &all, &before);
    pid_t child = start(cli, program, arguments, &before), witness = -1;
    if (child < 0) {
        return gs_fail(error, GRADSAN_IO_ERROR, "cannot run %s: %s", program, strerror(errno));
    }
    int nothing = open("/dev/null", O_RDWR);
    (void)dup2(nothing, STDIN_FILENO);
    (void)dup2(nothing, needs_stdout ? STDIN_FILENO : STDOUT_FILENO);
    (void)close(nothing);
    int line = start_witness(cli, &witness);
    *status = wait_for(child, line, &all);
    (void)close(line);
    if (witness > 0) {
        (void)kill(witness, SIGKILL);
        (void)waitpid(witness, NULL, 0);
    }
    return true;
}

bool gs_relay_pause(int milliseconds) {
    return !arrives(SIGINT, milliseconds) && !arrives(SIGTERM, 0) && !arrives(SIGHUP, 0);
}

void gs_relay_leave(int status) {
    if (status < 0) {
        sigset_t wanted;
        (void)sigemptyset(&wanted);
        (void)sigaddset(&wanted, -status);
        (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0}); /* Ours would replace the command's. */
        (void)signal(-status, SIG_DFL);
        (void)raise(-status);
        (void)sigprocmask(SIG_UNBLOCK, &wanted, NULL);
    }
    exit(status < 0 ? SIGNAL_BASE - status : status);
}
