#include "job/processes.h"

#include "base/array.h"
#include "io/file.h"
#include "job/folder.h"
#include "render/escape.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

/* A process that is seen with gradsan once may be about to become another program. */
enum { SETTLED = 2, DEEPEST = 64, LARGEST_FILE = 1 << 26, LONGEST_COMMAND = 200 };

typedef struct gs_sighting {
    pid_t id;
    int looks; /* none is needed once there are SETTLED */
} gs_sighting;

/* Inductor's compile workers, its autotuner, and its trials of instruction sets. */
static const char *const INDUCTORS_OWN[] = {"/torch/_inductor/", "from ctypes import cdll"};

static gs_text read_about(pid_t id, const char *name) {
    char path[64];
    gs_text text = {0};
    (void)snprintf(path, sizeof path, "/proc/%ld/%s", (long)id, name);
    if (!gs_file_read(path, LARGEST_FILE, &text, NULL)) {
        gs_text_free(&text);
    }
    return text;
}

/* Returns the state's letter, or 0. */
static char state_of(pid_t id, pid_t *parent) {
    gs_text status = read_about(id, "stat");
    const char *name_end = status.data ? strrchr(status.data, ')') : NULL;
    char state = 0;
    *parent = 0;
    if (name_end && strlen(name_end) > strlen(") S ")) {
        state = name_end[2];
        *parent = (pid_t)strtol(name_end + 3, NULL, 10);
    }
    gs_text_free(&status);
    return state;
}

bool gs_process_lives(pid_t id) {
    pid_t parent = 0;
    return id > 0 && (kill(id, 0) == 0 || errno == EPERM) && state_of(id, &parent) != 'Z';
}

gs_json *gs_process_words(gs_json_doc *doc, pid_t id) {
    gs_text line = read_about(id, "cmdline");
    gs_json *words = gs_json_array(doc);
    for (size_t at = 0; at < line.length; at += strlen(line.data + at) + 1) {
        gs_json_push(doc, words, gs_json_string(doc, line.data + at));
    }
    gs_text_free(&line);
    return words;
}

static bool belongs(const gs_lookout *lookout, pid_t id) {
    pid_t ancestor = id;
    for (int depth = 0; depth < DEEPEST && ancestor > 0 && ancestor != lookout->top; depth++) {
        (void)state_of(ancestor, &ancestor);
    }
    bool found = ancestor == lookout->top;
    gs_text variables = found ? (gs_text){0} : read_about(id, "environ");
    for (size_t at = 0; at < variables.length; at += strlen(variables.data + at) + 1) {
        const char *entry = variables.data + at;
        found = found || (strncmp(entry, GS_JOB_VARIABLE "=", sizeof GS_JOB_VARIABLE) == 0 &&
                          strcmp(entry + sizeof GS_JOB_VARIABLE, lookout->folder) == 0);
    }
    gs_text_free(&variables);
    return found;
}

static void tell_unwatched(const gs_lookout *lookout, pid_t id) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *words = gs_process_words(doc, id);
    gs_text command = {0}, sentence = {0};
    bool is_inductors = false;
    for (size_t i = 0; i < gs_json_count(words); i++) {
        const char *word = gs_json_as_string(gs_json_at(words, i), "");
        gs_text_add(&command, i ? " " : "");
        gs_add_shell_word(&command, word);
        for (size_t mark = 0; mark < GS_COUNT(INDUCTORS_OWN); mark++) {
            is_inductors = is_inductors || strstr(word, INDUCTORS_OWN[mark]);
        }
    }
    gs_text_format(&sentence,
                   "Process %ld loaded PyTorch, but could not be watched: `%.*s`. gradsan cannot "
                   "enter a Python that is older than 3.10, that is started with -I, -E or -S, or "
                   "whose PYTHONPATH or " GS_JOB_VARIABLE " was replaced.",
                   (long)id, LONGEST_COMMAND, command.data ? command.data : "");
    char name[64];
    (void)snprintf(name, sizeof name, "%ld.unwatched", (long)id);
    /* A process that is exiting has lost its words, and might be Inductor's. */
    if (command.length && !is_inductors && !gs_folder_has(lookout->folder, name)) {
        (void)gs_folder_write(lookout->folder, name, sentence.failed ? "" : sentence.data, NULL);
    }
    gs_text_free(&command);
    gs_text_free(&sentence);
    gs_json_doc_free(doc);
}

static void look_at(const gs_lookout *lookout, gs_sighting *process) {
    gs_text maps = read_about(process->id, "maps");
    if (maps.data && strstr(maps.data, "/libgradsan.")) {
        process->looks++;
    } else if (maps.data && strstr(maps.data, "/libtorch_python.")) {
        process->looks = SETTLED;
        tell_unwatched(lookout, process->id);
    }
    gs_text_free(&maps);
}

static int by_id(const void *a, const void *b) {
    return ((const gs_sighting *)a)->id - ((const gs_sighting *)b)->id;
}

static gs_sighting sight(const gs_lookout *lookout, pid_t id) {
    gs_sighting process = {.id = id};
    const gs_sighting *known =
        lookout->count ? bsearch(&process, lookout->seen, lookout->count, sizeof process, by_id)
                       : NULL;
    if (known) {
        process = *known;
    } else if (!belongs(lookout, id)) {
        process.looks = SETTLED;
    }
    if (process.looks < SETTLED) {
        look_at(lookout, &process);
    }
    return process;
}

void gs_lookout_scan(gs_lookout *lookout) {
    DIR *listing = opendir("/proc");
    if (!listing) {
        return;
    }
    gs_sighting *seen = NULL;
    size_t count = 0, capacity = 0;
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);
        gs_sighting *grown = id > 0 ? gs_reserve(seen, &capacity, count + 1, sizeof *seen) : NULL;
        if (grown) {
            seen = grown;
            seen[count++] = sight(lookout, id);
        }
    }
    (void)closedir(listing);
    if (seen) {
        qsort(seen, count, sizeof *seen, by_id);
    }
    free(lookout->seen);
    lookout->seen = seen;
    lookout->count = count;
}

void gs_lookout_free(gs_lookout *lookout) {
    free(lookout->seen);
    lookout->seen = NULL;
    lookout->count = 0;
}
