#include "io/own_files.h"

#include "io/file.h"
#include "json/json.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LARGEST_TEXT = 1 << 28,
    /* A larger file whose size and time are as recorded is not read: it may hold a whole model. */
    ALWAYS_READ = 1 << 24,
    CHUNK_WORDS = 2048,
    FIELD_BYTES = 64
};

const char *const gs_dump_files[] = {"case.py", GS_DUMP_TENSORS, GS_REPRO_TENSORS, NULL};
const char *const gs_repro_files[] = {GS_REPRO_SCRIPT, GS_REPRO_TEST, GS_REPRO_ISSUE,
                                      GS_REPRO_TENSORS, NULL};

typedef struct file {
    char path[PATH_MAX];
    struct stat status;
    char stamp[FIELD_BYTES];    /* its size and time */
    char checksum[FIELD_BYTES]; /* empty until it is needed */
} file;

/* False, with the cause in errno, if there is no such file. */
static bool find(file *found, const char *folder, const char *name) {
    *found = (file){0};
    if (snprintf(found->path, sizeof found->path, "%s/%s", folder, name) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    if (lstat(found->path, &found->status) != 0) {
        return false;
    }
    (void)snprintf(found->stamp, sizeof found->stamp, "%lld %lld.%09ld",
                   (long long)found->status.st_size, (long long)found->status.st_mtim.tv_sec,
                   found->status.st_mtim.tv_nsec);
    return true;
}

/* It tells an edit, and need not withstand a forger. Empty if the file cannot be read. */
static const char *checksum_of(file *subject) {
    FILE *stream = subject->checksum[0] ? NULL : fopen(subject->path, "rb");
    if (!stream) {
        return subject->checksum;
    }
    uint64_t words[CHUNK_WORDS], hash = (uint64_t)subject->status.st_size;
    for (size_t count = sizeof words; count == sizeof words;) {
        memset(words, 0, sizeof words);
        count = fread(words, 1, sizeof words, stream);
        for (size_t i = 0; i * sizeof *words < count; i++) {
            hash = (hash ^ words[i]) * 0x9E3779B97F4A7C15U;
            hash ^= hash >> 32;
        }
    }
    if (!ferror(stream)) {
        (void)snprintf(subject->checksum, FIELD_BYTES, "%016llx", (unsigned long long)hash);
    }
    (void)fclose(stream);
    return subject->checksum;
}

static bool has(const gs_json *entry, const char *key, const char *value) {
    return *value && strcmp(gs_json_get_string(entry, key, ""), value) == 0;
}

static bool is_unchanged(file *subject, const gs_json *entry) {
    return S_ISREG(subject->status.st_mode) &&
           ((subject->status.st_size > ALWAYS_READ && has(entry, "stamp", subject->stamp)) ||
            has(entry, "checksum", checksum_of(subject)));
}

static bool refuse(const char *path, const char *why, gradsan_error *error) {
    return gs_fail(error, GRADSAN_IO_ERROR,
                   "will not replace %s: %s. Name another folder, or remove the file", path, why);
}

/* The entries, `{name, stamp, checksum}`. NULL if something else has the record's name. */
static const gs_json *read_record(gs_json_doc *doc, const char *folder, gradsan_error *error) {
    file record;
    if (!find(&record, folder, GS_CHECKSUMS_FILE) || !gs_file_has_content(record.path)) {
        return gs_json_array(doc);
    }
    gs_text text = {0};
    const gs_json *entries = NULL;
    if (gs_file_read(record.path, LARGEST_TEXT, &text, error)) {
        entries = gs_json_get(gs_json_parse(doc, text.data, text.length, NULL), "files");
        if (!entries) {
            (void)refuse(record.path, "gradsan did not write it", error);
        }
    }
    gs_text_free(&text);
    return entries;
}

/* Such a dump's case opens in one of two ways, and names the file of its tensors. */
static bool is_of_unrecorded_dump(const char *folder, const char *name) {
    static const char *const openings[] = {"\"\"\"A case for gradsan.\"\"\"",
                                           "\"\"\"Shows a fault in a hand-written backward,"};
    file source;
    gs_text text = {0};
    bool is_part = false, found = false;
    for (const char *const *each = gs_dump_files; *each; each++) {
        is_part = is_part || strcmp(name, *each) == 0;
    }
    if (is_part && find(&source, folder, gs_dump_files[0]) && S_ISREG(source.status.st_mode) &&
        gs_file_read(source.path, LARGEST_TEXT, &text, NULL)) {
        for (size_t i = 0; i < GS_COUNT(openings); i++) {
            found = found || strncmp(text.data, openings[i], strlen(openings[i])) == 0;
        }
        found = found && (strcmp(name, gs_dump_files[0]) == 0 || strstr(text.data, name));
    }
    gs_text_free(&text);
    return found;
}

/* NULL if the file is gradsan's. */
static const char *objection(file *subject, const char *folder, const char *name,
                             const gs_json *entries) {
    if (!S_ISREG(subject->status.st_mode)) {
        return S_ISDIR(subject->status.st_mode) ? "it is a folder" : "gradsan did not write it";
    }
    bool is_recorded = false;
    for (size_t i = 0; i < gs_json_count(entries); i++) {
        if (has(gs_json_at(entries, i), "name", name)) {
            is_recorded = true;
            if (is_unchanged(subject, gs_json_at(entries, i))) {
                return NULL;
            }
        }
    }
    if (subject->status.st_size == 0 || (!is_recorded && is_of_unrecorded_dump(folder, name))) {
        return NULL;
    }
    return is_recorded ? "it has been changed since gradsan wrote it"
                       : "gradsan has no record of writing it";
}

bool gs_can_replace(const char *folder, const char *name, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *entries = doc ? read_record(doc, folder, error) : NULL;
    bool can = doc ? entries != NULL : gs_no_memory(error);
    file subject;
    if (can && find(&subject, folder, name)) {
        const char *why = objection(&subject, folder, name, entries);
        can = !why || refuse(subject.path, why, error);
    } else if (can && errno != ENOENT) {
        can =
            gs_fail(error, GRADSAN_IO_ERROR, "cannot write %s: %s", subject.path, strerror(errno));
    }
    gs_json_doc_free(doc);
    return can;
}

bool gs_can_dump(const char *folder, gradsan_error *error) {
    for (const char *const *name = gs_dump_files; *name; name++) {
        if (!gs_can_replace(folder, *name, error)) {
            return false;
        }
    }
    return true;
}

static void enter(gs_json_doc *doc, gs_json *entries, const char *name, file *subject) {
    gs_json *entry = gs_json_push(doc, entries, gs_json_object(doc));
    gs_json_set_string(doc, entry, "name", name);
    gs_json_set_string(doc, entry, "stamp", subject->stamp);
    gs_json_set_string(doc, entry, "checksum", checksum_of(subject));
}

static bool is_listed(const gs_json *names, const char *name) {
    for (size_t i = 0; i < gs_json_count(names); i++) {
        if (strcmp(gs_json_as_string(gs_json_at(names, i), ""), name) == 0) {
            return true;
        }
    }
    return false;
}

static gs_json *renewed(gs_json_doc *doc, const gs_json *old, const char *folder,
                        const char *staging, const gs_json *names) {
    gs_json *entries = gs_json_array(doc);
    file subject;
    for (size_t i = 0; i < gs_json_count(old); i++) {
        const char *name = gs_json_get_string(gs_json_at(old, i), "name", "");
        if (find(&subject, folder, name) && !is_listed(names, name)) {
            gs_json_push(doc, entries, gs_json_at(old, i));
        }
    }
    /* The tensors of a dump that has no record would lose the case that vouches for them. */
    for (const char *const *name = gs_dump_files; !gs_json_count(old) && *name; name++) {
        if (is_listed(names, gs_dump_files[0]) && !is_listed(names, *name) &&
            find(&subject, folder, *name) && !objection(&subject, folder, *name, old)) {
            enter(doc, entries, *name, &subject);
        }
    }
    for (size_t i = 0; i < gs_json_count(names); i++) {
        const char *name = gs_json_as_string(gs_json_at(names, i), "");
        if (find(&subject, folder, name) && !objection(&subject, folder, name, old)) {
            enter(doc, entries, name, &subject);
        }
        if (find(&subject, staging, name)) {
            enter(doc, entries, name, &subject);
        }
    }
    return entries;
}

bool gs_record_files(const char *folder, const char *staging, const char *names,
                     gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *listed = gs_json_parse(doc, names, strlen(names), error);
    const gs_json *old = listed ? read_record(doc, folder, error) : NULL;
    bool recorded = old != NULL;
    if (old) {
        gs_json *record = gs_json_object(doc);
        gs_json_set_string(doc, record, "about",
                           "gradsan replaces these files, unless they change");
        const gs_json *entries =
            gs_json_set(doc, record, "files", renewed(doc, old, folder, staging, listed));
        gs_text text = {.failed = gs_json_failed(doc)};
        gs_json_write(&text, record, true);
        gs_text_add(&text, "\n");
        file target;
        (void)find(&target, folder, GS_CHECKSUMS_FILE);
        if (text.failed) {
            recorded = gs_no_memory(error);
        } else if (gs_json_count(entries)) {
            recorded = gs_file_write(target.path, text.data, text.length, error);
        } else {
            (void)unlink(target.path);
        }
        gs_text_free(&text);
    }
    gs_json_doc_free(doc);
    return recorded;
}
