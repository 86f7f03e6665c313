#define _GNU_SOURCE

#include "run/beside.h"

#include "base/error.h"
#include "io/file.h"
#include "job/processes.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STACK_BYTES = 1 << 18, TICK_MS = 100, LONGEST_STATUS = 1 << 16 };

/* A tenth of a processor that is busy. With the least, the work would never end on a full host. */
enum { NICENESS = 10 };

typedef struct launch {
    char *const *words, *const *variables;
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
} launch;

static int spawn_keeper(void *context) {
    const launch *own = context;
    pid_t keeper = 0;
    _exit(posix_spawn(&keeper, own->words[0], &own->files, &own->attributes, own->words,
                      own->variables));
}

/* The keeper's parent shares the job's memory, since a fork would copy its page tables and run its
 * libraries' handlers. It is cloned without a signal for its end, which also hides it from `wait`.
 * Returns 0 or an errno value. */
static int spawn_orphan(launch *own) {
    char *stack = malloc(STACK_BYTES);
    if (!stack) {
        return ENOMEM;
    }
    sigset_t all, before;
    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &before);
    int status = 0;
    pid_t parent = clone(spawn_keeper, stack + STACK_BYTES, CLONE_VM | CLONE_VFORK, own);
    int code = parent < 0 || waitpid(parent, &status, __WALL) < 0 ? errno : WEXITSTATUS(status);
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    free(stack);
    return code;
}

static int start(launch *own, int socket) {
    sigset_t signals;
    (void)posix_spawn_file_actions_init(&own->files);
    (void)posix_spawn_file_actions_adddup2(&own->files, socket, STDIN_FILENO);
    (void)posix_spawn_file_actions_addopen(&own->files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    (void)posix_spawn_file_actions_adddup2(&own->files, STDOUT_FILENO, STDERR_FILENO);
    /* Not a session of its own: Linux may share the processors evenly among those. */
    (void)posix_spawnattr_init(&own->attributes);
    (void)posix_spawnattr_setflags(&own->attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF |
                                                         POSIX_SPAWN_SETSIGMASK);
    (void)sigemptyset(&signals);
    (void)posix_spawnattr_setsigmask(&own->attributes, &signals);
    (void)sigaddset(&signals, SIGCHLD);
    (void)posix_spawnattr_setsigdefault(&own->attributes, &signals);
    int code = spawn_orphan(own);
    (void)posix_spawnattr_destroy(&own->attributes);
    (void)posix_spawn_file_actions_destroy(&own->files);
    return code;
}

int32_t gs_beside_start(char *const *words, char *const *variables, gradsan_error *error) {
    int ends[2];
    int code = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? 0 : errno;
    if (!code) {
        code = start(&(launch){.words = words, .variables = variables}, ends[1]);
        (void)close(ends[1]);
        if (!code) {
            return ends[0];
        }
        (void)close(ends[0]);
    }
    gs_fail(error, GRADSAN_IO_ERROR, "cannot start a process: %s", strerror(code));
    return -1;
}

static void close_other_files(void) {
    DIR *listing = opendir("/dev/fd");
    if (!listing) {
        return;
    }
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        int descriptor = (int)strtol(entry->d_name, NULL, 10);
        if (descriptor > STDERR_FILENO && descriptor != dirfd(listing)) {
            (void)close(descriptor);
        }
    }
    (void)closedir(listing);
}

static void set(const char *path, const char *value) {
    int file = open(path, O_WRONLY | O_CLOEXEC);
    if (file >= 0) {
        (void)!write(file, value, strlen(value));
        (void)close(file);
    }
}

static _Noreturn void become(pid_t keeper, char *const *words) {
    (void)prctl(PR_SET_PDEATHSIG, (long)SIGKILL);
    (void)!nice(NICENESS);
    set("/proc/self/oom_score_adj", "1000");
    /* A core would hold the user's tensors. One that goes to a pipe ignores the limit. */
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    set("/proc/self/coredump_filter", "0");
    if (getppid() == keeper) {
        (void)execv(words[0], words);
    }
    _exit(EXIT_FAILURE);
}

void gs_beside_keep(pid_t job, char *const *words) {
    close_other_files();
    pid_t keeper = getpid(), program = fork();
    if (program == 0) {
        become(keeper, words);
    }
    int status = 0;
    struct pollfd socket = {STDIN_FILENO, POLLRDHUP, 0};
    while (program > 0 && waitpid(program, &status, WNOHANG) == 0) {
        if (poll(&socket, 1, TICK_MS) > 0 || !gs_process_lives(job)) {
            (void)kill(program, SIGKILL);
            (void)waitpid(program, NULL, 0);
            return;
        }
    }
    uint8_t end = WIFSIGNALED(status) ? (uint8_t)WTERMSIG(status) : UINT8_MAX;
    (void)send(STDIN_FILENO, &end, 1, MSG_NOSIGNAL);
}

void gs_beside_confine(int64_t bytes) {
    static const char key[] = "VmData:";
    gs_text status = {0};
    struct rlimit limit;
    bool is_read = gs_file_read("/proc/self/status", LONGEST_STATUS, &status, NULL);
    const char *line = is_read && status.data ? strstr(status.data, key) : NULL;
    if (line && getrlimit(RLIMIT_DATA, &limit) == 0) {
        rlim_t wanted = (rlim_t)(1024 * strtoll(line + strlen(key), NULL, 10) + bytes);
        limit.rlim_cur = wanted < limit.rlim_max ? wanted : limit.rlim_max;
        (void)setrlimit(RLIMIT_DATA, &limit);
    }
    gs_text_free(&status);
}
