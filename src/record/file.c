#include "record/file.h"

#include "io/file.h"
#include "report/query.h"

#include <ctype.h>
#include <stdlib.h>

#define MAGIC "gradsan record "

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a record is read as it lies");

uint64_t gs_record_checksum(const char *bytes, size_t length) {
    uint64_t hash = 0xcbf29ce484222325U;
    for (size_t i = 0; i < length; i++) {
        hash = (hash ^ (unsigned char)bytes[i]) * 0x100000001b3U;
    }
    return hash;
}

bool gs_is_record(const char *path) {
    char head[sizeof MAGIC];
    return gs_file_has_content(path) && gs_file_read_head(path, head, sizeof head, NULL) &&
           strcmp(head, MAGIC) == 0;
}

bool gs_record_can_save(const char *path, gradsan_error *error) {
    if (gs_file_has_content(path) && !gs_is_record(path)) {
        return gs_fail(error, GRADSAN_BAD_ARGUMENT,
                       "will not replace %s: it is not a record of gradsan's. Name another file",
                       path);
    }
    return gs_file_can_write(path, error);
}

bool gs_record_save(const gs_record_content *content, const char *path, gradsan_error *error) {
    const gs_stored_run *const runs[] = {&content->run, &content->floor};
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *header = gs_json_object(doc), *list = gs_json_array(doc);
    gs_json_set_string(doc, header, "gradsan", GRADSAN_VERSION);
    gs_json_set(doc, header, "command", gs_json_copy(doc, content->command));
    gs_json_set(doc, header, "runs", list);
    for (size_t i = 0; i < GS_COUNT(runs) && runs[i]->processes; i++) {
        gs_json *run = gs_json_push(doc, list, gs_json_object(doc));
        gs_json_set(doc, run, "processes", runs[i]->processes);
        gs_json_set_integer(doc, run, "sketches", (int64_t)runs[i]->count);
    }
    gs_text file = {.failed = gs_json_failed(doc)};
    gs_text_format(&file, MAGIC "%d\n", GS_RECORD_VERSION);
    gs_json_write(&file, header, false);
    gs_text_add(&file, "\n");
    gs_json_doc_free(doc);
    for (size_t i = 0; i < GS_COUNT(runs) && runs[i]->processes; i++) {
        gs_text_append(&file, (const char *)runs[i]->sketches, runs[i]->count * sizeof(gs_sketch));
    }
    uint64_t checksum = gs_record_checksum(file.data, file.length);
    gs_text_append(&file, (const char *)&checksum, sizeof checksum);
    bool saved = file.failed ? gs_no_memory(error)
                             : gs_record_can_save(path, error) &&
                                   gs_file_write(path, file.data, file.length, error);
    gs_text_free(&file);
    return saved;
}

static bool damaged(gradsan_error *error, const char *how) {
    return gs_fail(error, GRADSAN_BAD_FORMAT, "the record is damaged: %s", how);
}

/* Moves `*at` past the run's sketches. */
static bool read_run(gs_json_doc *doc, const gs_json *entry, const char **at, const char *end,
                     gs_stored_run *run) {
    int64_t count = -1;
    if (!gs_list(entry, "processes") ||
        !gs_json_as_integer(gs_json_get(entry, "sketches"), &count) || count < 0 ||
        (size_t)count > (size_t)(end - *at) / sizeof(gs_sketch)) {
        return false;
    }
    *run =
        (gs_stored_run){gs_list(entry, "processes"),
                        gs_json_allocate(doc, (size_t)count + 1, sizeof(gs_sketch)), (size_t)count};
    if (run->sketches) {
        memcpy(run->sketches, *at, run->count * sizeof(gs_sketch));
    }
    *at += run->count * sizeof(gs_sketch);
    return true;
}

bool gs_record_parse(gs_json_doc *doc, const char *bytes, size_t length, gs_record_content *content,
                     gradsan_error *error) {
    *content = (gs_record_content){0};
    if (length < strlen(MAGIC) || memcmp(bytes, MAGIC, strlen(MAGIC)) != 0) {
        return gs_fail(error, GRADSAN_BAD_FORMAT, "it is not a record from `gradsan record`");
    }
    const char *line = memchr(bytes, '\n', length);
    const char *digits = bytes + strlen(MAGIC);
    long version = line && isdigit((unsigned char)*digits) ? strtol(digits, NULL, 10) : 0;
    if (version > GS_RECORD_VERSION) {
        return gs_fail(error, GRADSAN_BAD_FORMAT,
                       "the record has format %ld, but gradsan %s reads only format %d; upgrade "
                       "gradsan to open it",
                       version, GRADSAN_VERSION, GS_RECORD_VERSION);
    }
    uint64_t checksum = 0;
    const char *end = bytes + length - sizeof checksum;
    memcpy(&checksum, end, sizeof checksum);
    if (version < 1 || line >= end ||
        checksum != gs_record_checksum(bytes, (size_t)(end - bytes))) {
        return damaged(error, "it was cut short or changed, as a copy in text mode would do");
    }
    const char *at = memchr(line + 1, '\n', (size_t)(end - line - 1));
    const gs_json *header =
        at ? gs_json_parse(doc, line + 1, (size_t)(at++ - line - 1), NULL) : NULL;
    const gs_json *runs = gs_list(header, "runs");
    content->command = gs_list(header, "command");
    bool fits = at && runs && read_run(doc, gs_json_at(runs, 0), &at, end, &content->run) &&
                (gs_json_count(runs) < 2 ||
                 read_run(doc, gs_json_at(runs, 1), &at, end, &content->floor)) &&
                at == end;
    return gs_json_failed(doc) ? gs_no_memory(error)
                               : fits || damaged(error, "its header does not fit its sketches");
}

bool gs_record_read(gs_json_doc *doc, const char *path, gs_record_content *content,
                    gradsan_error *error) {
    gs_text file = {0};
    gradsan_error cause;
    bool read = gs_file_read(path, SIZE_MAX / 4, &file, error);
    if (read && !gs_record_parse(doc, file.data, file.length, content, &cause)) {
        read = gs_fail(error, cause.status, "cannot read %s: %s", path, cause.message);
    }
    gs_text_free(&file);
    return read;
}
