#include "cleanup.h"

#include "cli.h"
#include "io/file.h"
#include "job/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const int ending_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

static char scratch[PATH_MAX];
static volatile sig_atomic_t janitor, janitor_pipe, supervising, interruption;

static _Noreturn void be_janitor(int from_parent) {
    for (size_t i = 0; i < GS_COUNT(ending_signals); i++) {
        (void)signal(ending_signals[i], SIG_IGN);
    }
    (void)setpgid(0, 0);
    pid_t group = 0, named = 0;
    while (read(from_parent, &named, sizeof named) == sizeof named) {
        group = named;
    }
    if (group > 0) {
        (void)kill(-group, SIGKILL);
    }
    gs_folder_remove(scratch);
    _exit(0);
}

void gs_cleanup_finish(void) {
    pid_t waited_for = janitor;
    janitor = 0;
    if (waited_for > 0) {
        (void)close(janitor_pipe);
        (void)waitpid(waited_for, NULL, 0);
    }
    if (interruption) {
        (void)signal(interruption, SIG_DFL);
        (void)raise(interruption);
    }
}

static void on_ending_signal(int number) {
    interruption = number;
    if (!supervising) {
        gs_cleanup_finish();
    }
}

/* A signal that the caller ignores, as nohup does, stays ignored. */
static void catch_ending_signals(void) {
    struct sigaction action = {.sa_handler = on_ending_signal, .sa_flags = SA_RESTART}, before;
    (void)sigemptyset(&action.sa_mask);
    for (size_t i = 0; i < GS_COUNT(ending_signals); i++) {
        if (sigaction(ending_signals[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN) {
            (void)sigaction(ending_signals[i], &action, NULL);
        }
    }
}

static bool start_janitor(void) {
    int ends[2];
    if (pipe(ends) != 0) {
        return false;
    }
    pid_t child = fork();
    if (child == 0) {
        (void)close(ends[1]);
        be_janitor(ends[0]);
    }
    (void)close(ends[0]);
    if (child < 0) {
        (void)close(ends[1]);
        return false;
    }
    (void)fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    janitor_pipe = ends[1];
    janitor = child;
    catch_ending_signals();
    return true;
}

bool gs_make_temporary_folder(char folder[PATH_MAX], gradsan_error *error) {
    char pattern[PATH_MAX];
    const char *parent = getenv("TMPDIR");
    parent = parent && parent[0] ? parent : "/tmp";
    (void)snprintf(pattern, sizeof pattern, "%s/gradsan-XXXXXX", parent);
    return (mkdtemp(pattern) && realpath(pattern, folder)) ||
           gs_fail(error, GRADSAN_IO_ERROR,
                   "cannot make a temporary folder in %s: %s. Set TMPDIR to another place.", parent,
                   strerror(errno));
}

const char *gs_cli_scratch(gradsan_error *error) {
    if (janitor > 0) {
        return scratch;
    }
    if (!gs_make_temporary_folder(scratch, error)) {
        return NULL;
    }
    if (!start_janitor()) {
        gs_fail(error, GRADSAN_IO_ERROR, "cannot start a process: %s", strerror(errno));
        (void)rmdir(scratch);
        return NULL;
    }
    return scratch;
}

void gs_cleanup_watch_group(pid_t group) {
    (void)gs_write_all(janitor_pipe, (const char *)&group, sizeof group);
    /* After an interruption, a second Ctrl-C must not cost the report that is being saved. */
    supervising = group > 0 || interruption;
}

int gs_cleanup_interruption(void) {
    return interruption;
}
