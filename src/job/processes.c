#include "job/processes.h"

#include "base/array.h"
#include "io/file.h"
#include "job/folder.h"
#include "render/escape.h"
#include "report/command_line.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A process that is seen with the mark once may be about to become another program. */
enum { SETTLED = 2, DEEPEST = 64, LARGEST_FILE = 1 << 26, LONGEST_COMMAND = 200 };

typedef struct gs_sighting {
    pid_t id;
    int looks; /* none is needed once there are SETTLED */
} gs_sighting;

/* How long a process may take to load PyTorch, and where its start is in /proc/PID/stat. */
enum { YOUNG_SECONDS = 3, FIELDS_FROM_PARENT_TO_START = 18 };

/* Inductor's workers and its probes of instruction sets, our own, and Python's servers. */
static const char *const HELPERS[] = {
    "/torch/_inductor/", "from ctypes import cdll", "gradsan.pytorch.session.self_test",
    "gradsan.pytorch.tracing.process", "multiprocessing.resource_tracker"};

typedef struct status {
    char state; /* 0 if it is not known */
    pid_t parent;
    double start; /* in seconds since the machine's */
} status;

static gs_text read_about(pid_t id, const char *name) {
    char path[64];
    gs_text text = {0};
    (void)snprintf(path, sizeof path, "/proc/%ld/%s", (long)id, name);
    if (!gs_file_read(path, LARGEST_FILE, &text, NULL)) {
        gs_text_free(&text);
    }
    return text;
}

static status status_of(pid_t id) {
    gs_text text = read_about(id, "stat");
    char *field = text.data ? strrchr(text.data, ')') : NULL;
    status found = {0};
    if (field && strlen(field) > strlen(") S ")) {
        found.state = field[2];
        found.parent = (pid_t)strtol(field + 3, &field, 10);
        for (int i = 0; i < FIELDS_FROM_PARENT_TO_START; i++) {
            found.start = (double)strtoll(field, &field, 10) / (double)sysconf(_SC_CLK_TCK);
        }
    }
    gs_text_free(&text);
    return found;
}

bool gs_process_lives(pid_t id) {
    return id > 0 && (kill(id, 0) == 0 || errno == EPERM) && status_of(id).state != 'Z';
}

void gs_signal_children(int number) {
    DIR *listing = opendir("/proc");
    if (!listing) {
        return;
    }
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);
        if (id > 0 && status_of(id).parent == getpid()) {
            (void)kill(id, number);
        }
    }
    (void)closedir(listing);
}

void gs_process_mark(const char *folder) {
    char path[PATH_MAX];
    int file = gs_folder_path(path, folder, "startup") ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file >= 0) {
        (void)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, file, 0);
        (void)close(file);
    }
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

static bool belongs(const gs_process_scan *scan, pid_t id) {
    pid_t ancestor = id;
    for (int depth = 0; depth < DEEPEST && ancestor > 0 && ancestor != scan->top; depth++) {
        ancestor = status_of(ancestor).parent;
    }
    bool found = ancestor == scan->top;
    gs_text variables = found ? (gs_text){0} : read_about(id, "environ");
    for (size_t at = 0; at < variables.length; at += strlen(variables.data + at) + 1) {
        const char *entry = variables.data + at;
        found = found || (strncmp(entry, GS_JOB_VARIABLE "=", sizeof GS_JOB_VARIABLE) == 0 &&
                          strcmp(entry + sizeof GS_JOB_VARIABLE, scan->folder) == 0);
    }
    gs_text_free(&variables);
    return found;
}

static bool has_word(pid_t id, const char *const *parts, size_t count) {
    gs_text line = read_about(id, "cmdline");
    bool found = false;
    for (size_t at = 0; at < line.length; at += strlen(line.data + at) + 1) {
        for (size_t i = 0; i < count; i++) {
            found = found || strstr(line.data + at, parts[i]);
        }
    }
    gs_text_free(&line);
    return found;
}

static void tell_unwatched(const gs_process_scan *scan, pid_t id) {
    bool is_helper = has_word(id, HELPERS, GS_COUNT(HELPERS));
    gs_json_doc *doc = gs_json_doc_new();
    gs_text command = {0}, sentence = {0};
    char directory[64];
    (void)snprintf(directory, sizeof directory, "/proc/%ld/cwd", (long)id);
    gs_redaction redaction = {.doc = doc, .stores = true, .directory = directory};
    gs_add_shell_words(&command, gs_redact_words(&redaction, gs_process_words(doc, id)));
    gs_text_format(&sentence,
                   "Process %ld loaded PyTorch, but could not be watched: `%.*s`. gradsan cannot "
                   "enter a Python that is older than 3.10, is started with -I, -E or -S, has lost "
                   "PYTHONPATH or " GS_JOB_VARIABLE ", or is under another gradsan command.",
                   (long)id, LONGEST_COMMAND, command.data ? command.data : "");
    char name[64];
    (void)snprintf(name, sizeof name, "%ld.unwatched", (long)id);
    /* A process that is exiting has lost its words, and might be a helper. */
    if (command.length && !is_helper && !gs_folder_has(scan->folder, name)) {
        (void)gs_folder_write(scan->folder, name, sentence.failed ? "" : sentence.data, NULL);
    }
    gs_text_free(&command);
    gs_text_free(&sentence);
    gs_json_doc_free(doc);
}

static bool has_torch(const gs_text *maps) {
    return maps->data && strstr(maps->data, "/libtorch_python.");
}

static void look_at(const gs_process_scan *scan, gs_sighting *process) {
    gs_text maps = read_about(process->id, "maps");
    if (maps.data && strstr(maps.data, gs_base_name(scan->folder))) {
        process->looks++;
    } else if (has_torch(&maps)) {
        process->looks = SETTLED;
        tell_unwatched(scan, process->id);
    }
    gs_text_free(&maps);
}

static bool lingers(const gs_process_scan *job, pid_t id, double since, double young_since) {
    /* What a fork server starts has its words, and is known by its record alone. */
    static const char *const server[] = {"multiprocessing.forkserver"};
    status process = status_of(id);
    if (id == job->top || process.start < since || process.state == 'Z' || !belongs(job, id) ||
        has_word(id, HELPERS, GS_COUNT(HELPERS)) || has_word(id, server, 1)) {
        return false;
    }
    gs_text maps = read_about(id, "maps");
    bool found = has_torch(&maps) || process.start > young_since;
    gs_text_free(&maps);
    return found;
}

gs_json *gs_lingering(gs_json_doc *doc, const char *folder, bool young) {
    gs_process_scan job = {.folder = folder, .top = getpid()};
    gs_json *ids = gs_json_array(doc);
    gs_text uptime = {0};
    bool timed = young && gs_file_read("/proc/uptime", LARGEST_FILE, &uptime, NULL);
    double young_since = timed ? (double)strtoll(uptime.data, NULL, 10) - YOUNG_SECONDS : INFINITY;
    double since = status_of(job.top).start;
    gs_text_free(&uptime);
    DIR *listing = opendir("/proc");
    if (!listing) {
        return ids;
    }
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);
        if (id > 0 && lingers(&job, id, since, young_since)) {
            gs_json_push(doc, ids, gs_json_integer(doc, id));
        }
    }
    (void)closedir(listing);
    return ids;
}

static int by_id(const void *a, const void *b) {
    return ((const gs_sighting *)a)->id - ((const gs_sighting *)b)->id;
}

static gs_sighting sight(const gs_process_scan *scan, pid_t id) {
    gs_sighting process = {.id = id};
    const gs_sighting *known =
        scan->count ? bsearch(&process, scan->seen, scan->count, sizeof process, by_id) : NULL;
    if (known) {
        process = *known;
    } else if (!belongs(scan, id)) {
        process.looks = SETTLED;
    }
    if (process.looks < SETTLED) {
        look_at(scan, &process);
    }
    return process;
}

void gs_process_scan_run(gs_process_scan *scan) {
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
            seen[count++] = sight(scan, id);
        }
    }
    (void)closedir(listing);
    if (seen) {
        qsort(seen, count, sizeof *seen, by_id);
    }
    free(scan->seen);
    scan->seen = seen;
    scan->count = count;
}

void gs_process_scan_free(gs_process_scan *scan) {
    free(scan->seen);
    scan->seen = NULL;
    scan->count = 0;
}
