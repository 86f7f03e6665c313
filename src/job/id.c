#include "job/id.h"

#include "job/folder.h"
#include "report/amend.h"
#include "report/query.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { KEY_SIZE = 64, HOST_SIZE = 256 };

static const uint64_t FNV_BASIS = 0xcbf29ce484222325U, FNV_PRIME = 0x100000001b3U;
static const double NANOSECOND = 1e-9;

/* The ending NUL counts, so that "1", "23" is not "12", "3". */
static uint64_t mix(uint64_t hash, const char *text) {
    for (size_t i = 0, length = strlen(text); i <= length; i++) {
        hash = (hash ^ (unsigned char)text[i]) * FNV_PRIME;
    }
    return hash;
}

void gs_new_id(char id[GS_ID_SIZE]) {
    char host[HOST_SIZE] = "", moment[KEY_SIZE];
    struct timespec now = {0};
    (void)gethostname(host, sizeof host - 1);
    (void)clock_gettime(CLOCK_REALTIME, &now);
    (void)snprintf(moment, sizeof moment, "%ld %lld %ld", (long)getpid(), (long long)now.tv_sec,
                   now.tv_nsec);
    (void)snprintf(id, GS_ID_SIZE, "%016" PRIx64, mix(mix(FNV_BASIS, host), moment));
}

bool gs_id_from_variables(const char *const *names, char id[GS_ID_SIZE]) {
    const char *first = *names ? getenv(*names) : NULL;
    /* That is what torchrun calls a job that was given no name. */
    if (!first || !*first || strcmp(first, "none") == 0) {
        return false;
    }
    uint64_t hash = FNV_BASIS;
    for (; *names; names++) {
        const char *value = getenv(*names);
        hash = mix(hash, value ? value : "");
    }
    (void)snprintf(id, GS_ID_SIZE, "%016" PRIx64, hash);
    return true;
}

/* `{began, ended}` in seconds, by process id. A record's name has the first, and it is last written
 * as its process ends. */
static gs_json *lifetimes_in(gs_json_doc *doc, const char *folder) {
    const gs_json *names = gs_folder_names(doc, folder, ".record");
    gs_json *lifetimes = gs_json_object(doc);
    for (size_t i = 0; i < gs_json_count(names); i++) {
        const char *name = gs_json_as_string(gs_json_at(names, i), "");
        char path[PATH_MAX], key[KEY_SIZE], *rest = NULL;
        double began = (double)strtoll(name, &rest, 10) * NANOSECOND;
        struct stat file;
        if (*rest == '-' && gs_folder_path(path, folder, name) && stat(path, &file) == 0) {
            (void)snprintf(key, sizeof key, "%ld", strtol(rest + 1, NULL, 10));
            gs_json *life = gs_json_set(doc, lifetimes, key, gs_json_object(doc));
            gs_json_set_number(doc, life, "began", began);
            gs_json_set_number(doc, life, "ended",
                               (double)file.st_mtim.tv_sec +
                                   (double)file.st_mtim.tv_nsec * NANOSECOND);
        }
    }
    return lifetimes;
}

/* What is known of a rank: the `job` and `ended` of its last process, and its `turns` so far. */
static gs_json *rank_of(gs_json_doc *doc, gs_json *ranks, const gs_json *part) {
    char key[KEY_SIZE];
    (void)snprintf(key, sizeof key, "%.15g", gs_figure(part, "rank"));
    gs_json *rank = gs_json_get(ranks, key);
    return rank ? rank : gs_json_set(doc, ranks, key, gs_json_object(doc));
}

/* `parts` have one `world_size`. */
static void assign_in_world(gs_json_doc *doc, const gs_json *parts, const gs_json *lifetimes,
                            const char *id) {
    gs_json *ranks = gs_json_object(doc), *numbered = gs_json_array(doc);
    double first_turns = 0;
    for (size_t i = 0; i < gs_json_count(parts); i++) {
        gs_json *part = gs_json_at(parts, i), *rank = rank_of(doc, ranks, part);
        char text[KEY_SIZE];
        (void)snprintf(text, sizeof text, "%.15g", gs_figure(part, "process"));
        const gs_json *life = gs_json_get(lifetimes, text); /* The top process has none. */
        bool overlaps = gs_json_get_number(life, "began", 0) < gs_figure(rank, "ended");
        if (!gs_has(part, "job") && overlaps) {
            gs_copy_member(doc, part, rank, "job");
        } else if (!gs_has(part, "job")) {
            double turn = gs_json_get_number(rank, "turns", 0) + 1;
            gs_json_set_number(doc, rank, "turns", turn);
            first_turns += turn == 1;
            (void)snprintf(text, sizeof text, "%s-%.0f", id, turn);
            gs_json_set_string(doc, part, "job", text);
        }
        if (strncmp(gs_json_get_string(part, "job", ""), id, strlen(id)) == 0) {
            gs_json_push(doc, numbered, part);
        }
        double ended = gs_json_get_number(life, "ended", INFINITY);
        if (ended > gs_json_get_number(rank, "ended", 0)) {
            gs_json_set_number(doc, rank, "ended", ended);
            gs_copy_member(doc, rank, part, "job");
        }
    }
    bool is_whole = first_turns == gs_figure(gs_json_at(parts, 0), "world_size");
    for (size_t i = 0; i < gs_json_count(numbered) && !is_whole; i++) {
        gs_json_set_string(doc, gs_json_at(numbered, i), "job", NULL);
    }
}

void gs_assign_jobs(gs_json_doc *doc, const char *folder, const gs_json *parts, const char *id) {
    static const char *const size[] = {"world_size", NULL};
    const gs_json *worlds = gs_group(doc, parts, size), *lifetimes = lifetimes_in(doc, folder);
    for (size_t i = 0; i < gs_json_count(worlds); i++) {
        if (gs_has(gs_json_at(gs_json_at(worlds, i), 0), "world_size")) {
            assign_in_world(doc, gs_json_at(worlds, i), lifetimes, id);
        }
    }
}
