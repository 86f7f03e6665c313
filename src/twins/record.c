#include "twins/record.h"

#include "io/file.h"
#include "report/query.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define WHO ".who"

static gs_json *read_lines(gs_json_doc *doc, const char *path) {
    gs_json *lines = gs_json_array(doc);
    gs_text text = {0};
    const char *line = gs_file_read(path, SIZE_MAX / 2, &text, NULL) ? text.data : "";
    for (const char *end = NULL; (end = strchr(line, '\n')); line = end + 1) {
        gs_json *value = gs_json_parse(doc, line, (size_t)(end - line), NULL);
        if (value) {
            gs_json_push(doc, lines, value);
        }
    }
    gs_text_free(&text);
    return lines;
}

static void add_process(gs_json_doc *doc, gs_json *twin, const char *folder, const char *who) {
    char path[PATH_MAX];
    int stem = (int)(strlen(who) - strlen(WHO));
    (void)snprintf(path, sizeof path, "%s/%s", folder, who);
    gs_json *process = gs_json_at(read_lines(doc, path), 0);
    if (!gs_words(process, "key")) {
        return;
    }
    gs_json_set(doc, twin, gs_words(process, "key"), process);
    (void)snprintf(path, sizeof path, "%s/%.*s.values", folder, stem, who);
    gs_json_set_string(doc, process, "values", path);
    (void)snprintf(path, sizeof path, "%s/%.*s.events", folder, stem, who);
    const gs_json *lines = read_lines(doc, path);
    gs_json *events = gs_json_set(doc, process, "events", gs_json_object(doc));
    for (size_t i = 0; i < gs_json_count(lines); i++) {
        gs_json *event = gs_json_at(lines, i);
        gs_json_set(doc, events, gs_json_get_string(event, "name", ""), event);
    }
}

gs_json *gs_twin_load(gs_json_doc *doc, const char *folder) {
    gs_json *twin = gs_json_object(doc);
    DIR *listing = opendir(folder);
    for (const struct dirent *entry = NULL; listing && (entry = readdir(listing));) {
        const char *dot = strrchr(entry->d_name, '.');
        if (dot && strcmp(dot, WHO) == 0) {
            add_process(doc, twin, folder, entry->d_name);
        }
    }
    if (listing) {
        (void)closedir(listing);
    }
    return twin;
}

static int64_t count_of(gs_sketch sketch) {
    double count = gs_json_get_number(sketch.tensor, "count", 0);
    return count > 0 && count <= GS_SKETCH_LENGTH ? (int64_t)count : 0;
}

static bool read_values(gs_sketch sketch, double *values) {
    size_t bytes = (size_t)count_of(sketch) * sizeof *values;
    if (!bytes) {
        return true;
    }
    int file = open(gs_json_get_string(sketch.process, "values", ""), O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return false;
    }
    off_t offset = (off_t)gs_json_get_number(sketch.tensor, "offset", -1);
    bool whole = pread(file, values, bytes, offset) == (ssize_t)bytes;
    (void)close(file);
    return whole;
}

bool gs_sketch_compare(gs_sketch value, gs_sketch reference, gradsan_stats *stats) {
    gs_sketch either = count_of(reference) ? reference : value;
    if (!count_of(either) ||
        (count_of(value) && !gs_agree(value.tensor, either.tensor, "elements"))) {
        return false;
    }
    double ours[GS_SKETCH_LENGTH] = {0}, theirs[GS_SKETCH_LENGTH] = {0};
    gradsan_view a = {.data = ours,
                      .dtype = GRADSAN_FLOAT64,
                      .rank = 1,
                      .shape = {count_of(either)},
                      .strides = {1}};
    gradsan_view b = a;
    b.data = theirs;
    if (!read_values(value, ours) || !read_values(reference, theirs) ||
        !gradsan_compare(&a, &b, stats, NULL)) {
        return false;
    }
    stats->count = (int64_t)gs_json_get_number(either.tensor, "elements", 0);
    return true;
}
