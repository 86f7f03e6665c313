/* `gradsan --guard`, through which each run of a `--script` is started. */
#include "run/guard.h"

#include "job/folder.h"
#include "relay.h"
#include "terminal.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_CANNOT_RUN = 127 };

typedef struct program {
    const gs_cli *cli;
    char **words;
} program;

static int become(void *context) {
    const program *wanted = context;
    (void)signal(SIGPIPE, wanted->cli->on_broken_pipe);
    (void)execvp(wanted->words[0], wanted->words);
    perror(wanted->words[0]);
    return EXIT_CANNOT_RUN;
}

void gs_cli_guard(const gs_cli *cli, char **words) {
    program wanted = {cli, words + 1};
    while (*wanted.words && strcmp(*wanted.words, "--") != 0) {
        wanted.words++;
    }
    if (*wanted.words) {
        *wanted.words++ = NULL;
    }
    gs_guard guard = {words[0], words + 1, *wanted.words ? become : NULL, &wanted};
    gradsan_error error;
    int status = 0;
    if (!gs_guard_run(&guard, &status, &error)) {
        gs_complain(error.message);
        (void)gs_folder_write(guard.folder, "refusal", error.message, NULL);
        gs_relay_leave(GS_EXIT_USAGE);
    }
    gs_relay_leave(WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status));
}
