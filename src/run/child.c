#include "run/child.h"

#include "base/secret.h"
#include "io/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LARGEST_OUTPUT = 1 << 30 };

extern char **environ;

static char **strings_of(gs_json_doc *doc, const gs_json *list) {
    char **strings = gs_json_allocate(doc, gs_json_count(list) + 1, sizeof *strings);
    for (size_t i = 0; strings && i < gs_json_count(list); i++) {
        strings[i] = (char *)gs_json_as_string(gs_json_at(list, i), "");
    }
    return strings;
}

static char **environment_with(gs_json_doc *doc, const gs_json *changes) {
    gs_json *entries = gs_json_array(doc);
    for (char **entry = environ; *entry; entry++) {
        const char *name = gs_json_keep(doc, *entry, strcspn(*entry, "="));
        if (name && !gs_json_get(changes, name)) {
            gs_json_push(doc, entries, gs_json_string(doc, *entry));
        }
    }
    for (size_t i = 0; i < gs_json_count(changes); i++) {
        const char *value = gs_json_as_string(gs_json_at(changes, i), NULL);
        if (value) {
            const char *entry = gs_json_format(doc, "%s=%s", gs_json_key_at(changes, i), value);
            gs_json_push(doc, entries, gs_json_string(doc, entry));
        }
    }
    return strings_of(doc, entries);
}

/* The user's shell may have left a file open for writing, which the file guard would not see. */
static int close_other_files(posix_spawn_file_actions_t *files) {
    DIR *listing = opendir("/dev/fd");
    int code = listing ? 0 : errno;
    for (const struct dirent *entry = NULL; listing && !code && (entry = readdir(listing));) {
        int descriptor = (int)strtol(entry->d_name, NULL, 10);
        if (descriptor > STDERR_FILENO && !(fcntl(descriptor, F_GETFD) & FD_CLOEXEC)) {
            code = posix_spawn_file_actions_addclose(files, descriptor);
        }
    }
    if (listing) {
        (void)closedir(listing);
    }
    return code;
}

static int spawn(pid_t *id, char *const *words, char *const *environment, const char *output) {
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t signals;
    (void)posix_spawn_file_actions_init(&files);
    (void)posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    (void)posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, output,
                                           O_WRONLY | O_CREAT | O_TRUNC, 0600);
    (void)posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    (void)posix_spawnattr_init(&attributes);
    (void)posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    (void)sigemptyset(&signals);
    (void)posix_spawnattr_setsigmask(&attributes, &signals);
    /* Python ignores these two, and that would be inherited. */
    (void)sigaddset(&signals, SIGPIPE);
    (void)sigaddset(&signals, SIGXFSZ);
    (void)posix_spawnattr_setsigdefault(&attributes, &signals);
    int code = close_other_files(&files);
    code = code ? code : posix_spawnp(id, words[0], &files, &attributes, words, environment);
    (void)posix_spawnattr_destroy(&attributes);
    (void)posix_spawn_file_actions_destroy(&files);
    return code;
}

int gs_child_start(gs_child *child, const gs_json *words, const gs_json *variables,
                   const char *output) {
    *child = (gs_child){0};
    gs_json_doc *doc = gs_json_doc_new();
    char **command = strings_of(doc, words), **environment = environment_with(doc, variables);
    int code = gs_json_failed(doc) ? ENOMEM
               : !command[0]       ? EINVAL
                                   : spawn(&child->id, command, environment, output);
    gs_json_doc_free(doc);
    child->has_ended = code != 0;
    return code;
}

bool gs_child_has_ended(gs_child *child) {
    int status = 0;
    if (!child->has_ended && waitpid(child->id, &status, WNOHANG) != 0) {
        child->has_ended = true;
        child->status = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
    }
    return child->has_ended;
}

void gs_child_signal(gs_child *child, int number) {
    if (!gs_child_has_ended(child)) {
        (void)kill(child->id, number);
    }
}

const char *gs_read_output(gs_json_doc *doc, const char *folder) {
    gs_text raw = {0}, masked = {0};
    if (gs_file_read(gs_json_format(doc, "%s/output", folder), LARGEST_OUTPUT, &raw, NULL)) {
        for (size_t at = 0; at < raw.length; at += strlen(raw.data + at) + 1) {
            gs_add_masked(&masked, raw.data + at, GS_SYNTAX_PLAIN);
        }
    }
    const char *output = gs_json_format(doc, "%s", masked.data ? masked.data : "");
    gs_text_free(&raw);
    gs_text_free(&masked);
    return output;
}
