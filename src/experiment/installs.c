#include "experiment/installs.h"

#include "experiment/task.h"
#include "io/file.h"
#include "job/folder.h"
#include "report/amend.h"
#include "run/program.h"

#include <errno.h>
#include <fcntl.h>
#include <regex.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#define SPACES " \t\r\n"
/* Ranges would follow the locale. */
#define DIGITS "[0123456789]+"
#define VERSION                                                                                    \
    "^" DIGITS "\\." DIGITS "(\\." DIGITS "((a|b|rc)" DIGITS ")?(\\.dev" DIGITS ")?"               \
    "(\\+[abcdefghijklmnopqrstuvwxyz0123456789.]+)?)?$"
/* An environment cannot be moved into place, so a file that is written last vouches for it. */
#define COMPLETE "complete"

enum { LONGEST_COMPLAINT = 400 };

gs_json *gs_parse_versions(gs_json_doc *doc, const char *list, gradsan_error *error) {
    regex_t pattern;
    if (regcomp(&pattern, VERSION, REG_EXTENDED | REG_NOSUB) != 0) {
        gs_no_memory(error);
        return NULL;
    }
    gs_json *versions = gs_json_array(doc);
    for (bool more = true; more && versions; list++) {
        list += strspn(list, SPACES);
        size_t whole = strcspn(list, ","), length = whole;
        while (length && strchr(SPACES, list[length - 1])) {
            length--;
        }
        const char *word = gs_json_format(doc, "%.*s", (int)length, list);
        if (regexec(&pattern, word, 0, NULL, 0) == 0) {
            gs_add_once(doc, versions, word);
        } else {
            gs_fail(error, GRADSAN_BAD_ARGUMENT,
                    "--torch: '%s' is not a version. Give a list such as 2.10.0,2.14.1.", word);
            versions = NULL;
        }
        list += whole;
        more = *list == ',';
    }
    regfree(&pattern);
    return versions;
}

static bool holds_packages(gs_json_doc *doc, const char *folder) {
    size_t length = strlen(folder);
    while (length && folder[length - 1] == '/') {
        length--;
    }
    const char *name = gs_base_name(gs_json_format(doc, "%.*s", (int)length, folder));
    return strcmp(name, "site-packages") == 0 || strcmp(name, "dist-packages") == 0 ||
           gs_folder_has(folder, "torch/__init__.py");
}

static bool holds_libtorch(gs_json_doc *doc, const char *folder) {
    (void)doc;
    return gs_folder_has(folder, "libtorch.so");
}

static void keep_harmless(gs_json_doc *doc, gs_json *changes, const char *name,
                          bool (*leaks)(gs_json_doc *, const char *)) {
    const char *kept = NULL;
    for (const char *rest = getenv(name); rest;) {
        int length = (int)strcspn(rest, ":");
        const char *folder = gs_json_format(doc, "%.*s", length, rest);
        if (!leaks(doc, length ? folder : ".")) {
            kept = kept ? gs_json_format(doc, "%s:%s", kept, folder) : folder;
        }
        rest = rest[length] ? rest + length + 1 : NULL;
    }
    gs_json_set_string(doc, changes, name, kept && *kept ? kept : NULL);
}

gs_json *gs_foreign_variables(gs_json_doc *doc) {
    gs_json *changes = gs_json_object(doc);
    gs_json_set_string(doc, changes, "PYTHONHOME", NULL);
    keep_harmless(doc, changes, "PYTHONPATH", holds_packages);
    keep_harmless(doc, changes, "LD_LIBRARY_PATH", holds_libtorch);
    return changes;
}

/* One environment in the cache, while this process has the right to make it. */
typedef struct site {
    gs_experiment *experiment;
    const char *folder, *python, *scratch;
    int lock; /* or -1 */
    bool is_locked;
    gs_child installer;
} site;

/* Leaves no half of an environment behind, even if the experiment is freed in the middle. */
static void leave(void *context) {
    site *place = context;
    if (!gs_child_has_ended(&place->installer)) {
        gs_child_signal(&place->installer, SIGKILL);
        (void)waitpid(place->installer.id, NULL, 0);
    }
    if (place->is_locked && !gs_folder_has(place->folder, COMPLETE)) {
        gs_folder_remove(place->folder);
    }
    if (place->lock >= 0) {
        (void)close(place->lock);
    }
    place->lock = -1;
    place->is_locked = false;
}

/* False, with the cause in errno. */
static bool lock(site *place) {
    const char *path = gs_json_format(gs_doc(place->experiment), "%s.lock", place->folder);
    if (!gs_make_parents(path)) {
        return false;
    }
    place->lock = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    while (place->lock >= 0 && !place->is_locked) {
        place->is_locked = flock(place->lock, LOCK_EX | LOCK_NB) == 0;
        if (!place->is_locked && errno != EWOULDBLOCK) {
            break;
        }
        gs_pause(place->experiment);
    }
    return place->is_locked;
}

/* The end of what the installer said, on one line. */
static const char *last_said(gs_json_doc *doc, const site *place) {
    gs_text line = {0};
    const char *rest = gs_read_output(doc, place->scratch);
    for (rest += strspn(rest, SPACES); *rest; rest += strspn(rest, SPACES)) {
        size_t length = strcspn(rest, SPACES);
        gs_text_add(&line, line.length ? " " : "");
        gs_text_append(&line, rest, length);
        rest += length;
    }
    size_t skipped = line.length > LONGEST_COMPLAINT ? line.length - LONGEST_COMPLAINT : 0;
    const char *said = gs_json_format(doc, "%s", line.data ? line.data + skipped : "");
    gs_text_free(&line);
    return said;
}

/* Runs the command, which ends with NULL. Returns its complaint, or NULL if it succeeds. */
static const char *run(site *place, const char *const *command) {
    gs_json_doc *doc = gs_doc(place->experiment);
    gs_json *words = gs_json_array(doc), *variables = gs_foreign_variables(doc);
    for (const char *const *word = command; *word; word++) {
        gs_json_push(doc, words, gs_json_string(doc, *word));
    }
    gs_json_set_string(doc, variables, "TMPDIR", place->scratch);
    const char *output = gs_json_format(doc, "%s/output", place->scratch);
    int code = gs_child_start(&place->installer, words, variables, output);
    if (code) {
        return gs_json_format(doc, "cannot run %s: %s", command[0], strerror(code));
    }
    while (!gs_child_has_ended(&place->installer)) {
        gs_pause(place->experiment);
    }
    int status = place->installer.status;
    if (status == 0) {
        return NULL;
    }
    const char *said = last_said(doc, place);
    return *said ? said : gs_json_format(doc, "%s exited with status %d", command[0], status);
}

static const char *run_afresh(site *place, const char *const *create, const char *const *fill) {
    gs_folder_remove(place->folder);
    const char *complaint = run(place, create);
    return complaint ? complaint : run(place, fill);
}

/* Tries the quicker installer first. Returns the last one's complaint, or NULL. */
static const char *install(site *place, const char *own_python, const char *version) {
    bool is_series = strchr(version, '.') == strrchr(version, '.');
    const char *torch =
        gs_json_format(gs_doc(place->experiment), "torch==%s%s", version, is_series ? ".*" : "");
/* PyTorch 2.10 needs setuptools to compile, but asks for it only from Python 3.12 on. */
#define PACKAGES torch, "numpy", "setuptools", NULL
    char uv[PATH_MAX];
    const char *const uv_create[] = {uv,         "venv",        "--quiet", "--python",
                                     own_python, place->folder, NULL};
    const char *const uv_fill[] = {uv,         "pip",         "install", "--quiet",
                                   "--python", place->python, PACKAGES};
    if (gs_find_program("uv", uv) && !run_afresh(place, uv_create, uv_fill)) {
        return NULL;
    }
    const char *const create[] = {own_python, "-m", "venv", place->folder, NULL};
    const char *const fill[] = {
        place->python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", PACKAGES};
    return run_afresh(place, create, fill);
}

/* Returns why it could not, or NULL. */
static const char *make_whole(site *place, const char *own_python, const char *version) {
    gs_json_doc *doc = gs_doc(place->experiment);
    if (!lock(place)) {
        return gs_json_format(doc, "cannot make %s: %s", place->folder, strerror(errno));
    }
    if (gs_folder_has(place->folder, COMPLETE) && access(place->python, F_OK) == 0) {
        return NULL;
    }
    const char *complaint = install(place, own_python, version);
    gradsan_error error;
    if (!complaint && !gs_folder_write(place->folder, COMPLETE, "", &error)) {
        complaint = error.message;
    }
    return complaint ? gs_json_format(doc, "cannot install torch %s: %s", version, complaint)
                     : NULL;
}

const char *gs_provide_install(gs_experiment *experiment, const gs_json *options,
                               const char *version, const char **failure) {
    gs_json_doc *doc = gs_doc(experiment);
    const char *folder =
        gs_json_format(doc, "%s/torch-%s-%s", gs_settings_path(doc, options, "cache"), version,
                       gs_json_get_string(options, "build", ""));
    site *place = gs_allocate(experiment, 1, sizeof *place);
    *place = (site){.experiment = experiment,
                    .folder = folder,
                    .python = gs_json_format(doc, "%s/bin/python", folder),
                    .scratch = gs_settings_path(doc, options, "scratch"),
                    .lock = -1,
                    .installer = {.has_ended = true}};
    gs_defer(experiment, leave, place);
    *failure = make_whole(place, gs_settings_path(doc, options, "executable"), version);
    leave(place);
    return *failure ? NULL : place->python;
}
