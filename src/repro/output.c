#include "repro/output.h"

#include "io/file.h"
#include "io/own_files.h"
#include "job/folder.h"
#include "report/amend.h"
#include "repro/reproducer.h"
#include "repro/staging.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LARGEST_CASE = 1 << 30, PERMISSIONS = 07777 };

struct gs_output {
    gs_json_doc *doc; /* which holds this too */
    const char *folder, *subject;
    const char *saved;  /* a folder with a copy of each file that this run has replaced */
    gs_json *displaced; /* the modes of those, by name */
    gs_json *files;     /* the names of this run's own */
};

static const char *in(gs_json_doc *doc, const char *folder, const char *name) {
    return gs_json_format(doc, "%s/%s", folder, name);
}

static const char *parent_of(gs_json_doc *doc, const char *path) {
    return gs_json_format(doc, "%.*s", (int)(gs_base_name(path) - path), path);
}

static const char *name_at(const gs_json *names, size_t place) {
    return gs_json_as_string(gs_json_at(names, place), "");
}

static bool is_within(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

/* Whether one of the names is that, or lies below it. */
static bool covers(const gs_json *names, const char *name) {
    for (size_t i = 0; i < gs_json_count(names); i++) {
        if (is_within(name_at(names, i), name)) {
            return true;
        }
    }
    return false;
}

/* ---- Before anything is written ---- */

static bool names_tensors(const char *path) {
    gs_text text = {0};
    bool does =
        gs_file_read(path, LARGEST_CASE, &text, NULL) && strstr(text.data, GS_REPRO_TENSORS);
    gs_text_free(&text);
    return does;
}

static bool spares_case(const gs_output *output, gradsan_error *error) {
    char home[PATH_MAX], real[PATH_MAX];
    bool clashes = realpath(parent_of(output->doc, output->subject), home) &&
                   ((realpath(in(output->doc, output->folder, GS_REPRO_COPIES), real) &&
                     is_within(home, real)) ||
                    (realpath(output->folder, real) && strcmp(home, real) == 0 &&
                     names_tensors(output->subject)));
    return !clashes || gs_fail(error, GRADSAN_BAD_ARGUMENT,
                               "The reproducer would replace files of %s. Choose another --output",
                               output->subject);
}

/* Sorts what one folder of the copies holds. Its path, and theirs, are relative to the copies. */
static void list_copies(const gs_output *output, const char *below, gs_json *folders,
                        gs_json *files) {
    gs_json_doc *doc = output->doc;
    const char *path = gs_json_format(doc, "%s/" GS_REPRO_COPIES "/%s", output->folder, below);
    DIR *listing = opendir(path);
    if (!listing) {
        return;
    }
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        const char *name = entry->d_name;
        struct stat status;
        if (name[0] != '.' && strcmp(name, "__pycache__") != 0) {
            bool is_folder = lstat(in(doc, path, name), &status) == 0 && S_ISDIR(status.st_mode);
            name = gs_json_format(doc, "%s%s%s", below, name, is_folder ? "/" : "");
            gs_json_push(doc, is_folder ? folders : files, gs_json_string(doc, name));
        }
    }
    (void)closedir(listing);
}

/* A file that has a namesake where the case may read it could be replaced by a copy of that. */
static bool spares_copies(const gs_output *output, gradsan_error *error) {
    gs_json_doc *doc = output->doc;
    gs_json *folders = gs_json_array(doc), *files = gs_json_array(doc);
    gs_json_push(doc, folders, gs_json_string(doc, ""));
    for (size_t i = 0; i < gs_json_count(folders); i++) {
        list_copies(output, name_at(folders, i), folders, files);
    }
    for (size_t i = 0; i < gs_json_count(files); i++) {
        const char *name = name_at(files, i);
        if ((gs_folder_has(".", name) || gs_folder_has(parent_of(doc, output->subject), name)) &&
            !gs_can_replace(output->folder, in(doc, GS_REPRO_COPIES, name), error)) {
            return false;
        }
    }
    return true;
}

gs_output *gs_output_new(const char *folder, const char *subject, bool is_case, const char *scratch,
                         gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_output *output = gs_json_allocate(doc, 1, sizeof *output);
    if (output) {
        *output = (gs_output){.doc = doc,
                              .folder = gs_json_format(doc, "%s", folder),
                              .subject = gs_json_format(doc, "%s", subject),
                              .saved = in(doc, scratch, "displaced"),
                              .displaced = gs_json_object(doc),
                              .files = gs_json_array(doc)};
    }
    if (!output || gs_json_failed(doc)) {
        gs_no_memory(error);
    } else if (!is_case || (spares_case(output, error) && spares_copies(output, error))) {
        return output;
    }
    gs_json_doc_free(doc);
    return NULL;
}

void gs_output_free(gs_output *output) {
    gs_json_doc_free(output ? output->doc : NULL);
}

/* ---- Writing ---- */

/* The caller removes it. */
static const char *make_staging(const gs_output *output, const gs_json *names,
                                gradsan_error *error) {
    if (!gs_staging_prepare(output->folder, names, error)) {
        return NULL;
    }
    char path[PATH_MAX];
    errno = ENAMETOOLONG;
    if (!gs_folder_path(path, output->folder, ".gradsan-XXXXXX") || !mkdtemp(path)) {
        gs_fail(error, GRADSAN_IO_ERROR, "cannot make a folder there: %s", strerror(errno));
        return NULL;
    }
    const char *staging = gs_json_keep(output->doc, path, strlen(path));
    if (!staging) {
        (void)rmdir(path);
        gs_no_memory(error);
    }
    return staging;
}

static bool save_displaced(gs_output *output, const char *name, gradsan_error *error) {
    gs_repro_file older = {.name = name, .original = in(output->doc, output->folder, name)};
    struct stat status;
    if (covers(output->files, name) || stat(older.original, &status) != 0) {
        return true;
    }
    if (!gs_repro_file_write(&older, output->saved, error)) {
        return false;
    }
    gs_json_set_integer(output->doc, output->displaced, name, status.st_mode & PERMISSIONS);
    return true;
}

static bool stage(const gs_output *output, const gs_repro_file *file, const char *staging,
                  gradsan_error *error) {
    gs_json_doc *doc = output->doc;
    const char *path = in(doc, staging, file->name), *home = parent_of(doc, output->subject);
    if (!gs_repro_file_write(file, staging, error)) {
        return false;
    }
    if (is_within(file->name, GS_REPRO_COPIES)) {
        return gs_restrict(path, file->original, 0, error);
    }
    /* If the subject is a dump, the tensors come from its own. */
    return gs_restrict(path, output->subject, S_IRWXU, error) &&
           (strcmp(file->name, GS_REPRO_TENSORS) != 0 ||
            (gs_restrict(path, in(doc, home, GS_DUMP_TENSORS), S_IRWXU, error) &&
             gs_restrict(path, in(doc, home, GS_REPRO_TENSORS), S_IRWXU, error)));
}

static bool restore(gs_output *output, const char *name, mode_t mode, gradsan_error *error) {
    gs_json_doc *doc = output->doc;
    gs_json *names = gs_json_array(doc);
    gs_json_push(doc, names, gs_json_string(doc, name));
    const char *staging = make_staging(output, names, error);
    if (!staging) {
        return false;
    }
    gs_repro_file older = {.name = name, .original = in(doc, output->saved, name)};
    bool ok = gs_repro_file_write(&older, staging, error) &&
              (chmod(in(doc, staging, name), mode) == 0 ||
               gs_fail(error, GRADSAN_IO_ERROR, "cannot restore %s: %s", name, strerror(errno))) &&
              gs_staging_commit(output->folder, staging, names, error);
    gs_folder_remove(staging);
    gs_json_set(doc, output->displaced, name, gs_json_null(doc));
    return ok;
}

static bool take_back(gs_output *output, const char *name, gradsan_error *error) {
    int64_t mode = 0;
    if (!gs_can_replace(output->folder, name, NULL)) {
        return true; /* The user has edited it meanwhile. */
    }
    if (gs_json_as_integer(gs_json_get(output->displaced, name), &mode)) {
        return restore(output, name, (mode_t)mode, error);
    }
    if (unlink(in(output->doc, output->folder, name)) != 0 && errno != ENOENT) {
        return gs_fail(error, GRADSAN_IO_ERROR, "cannot remove %s: %s", name, strerror(errno));
    }
    for (int length = (int)strlen(name); length-- > 0;) {
        if (name[length] == '/') { /* A folder that holds something else stays. */
            (void)rmdir(gs_json_format(output->doc, "%s/%.*s", output->folder, length, name));
        }
    }
    return true;
}

/* Makes these the files of this run, and takes back its others. */
static bool keep_only(gs_output *output, gs_json *names, gradsan_error *error) {
    const gs_json *before = output->files;
    bool ok = true, any = false;
    output->files = names;
    for (size_t i = 0; ok && i < gs_json_count(before); i++) {
        if (!covers(names, name_at(before, i))) {
            ok = take_back(output, name_at(before, i), error);
            any = true;
        }
    }
    return ok && (!any || gs_record_files(output->folder, output->folder, "[]", error));
}

static bool put_in_place(gs_output *output, const gs_reproducer *made, gradsan_error *error) {
    gs_json *names = gs_json_array(output->doc);
    for (const gs_repro_file *file = made->files; file < made->files + made->count; file++) {
        if (!file->is_left_out) {
            gs_json_push(output->doc, names, gs_json_string(output->doc, file->name));
        }
    }
    const char *staging = make_staging(output, names, error);
    if (!staging) {
        return false;
    }
    bool ok = true;
    for (const gs_repro_file *file = made->files; ok && file < made->files + made->count; file++) {
        ok = file->is_left_out ||
             (save_displaced(output, file->name, error) && stage(output, file, staging, error));
    }
    ok = ok &&
         (gs_json_failed(output->doc) ? gs_no_memory(error)
                                      : gs_staging_commit(output->folder, staging, names, error));
    gs_folder_remove(staging);
    return ok && keep_only(output, names, error);
}

static gs_json *summary_of(gs_json_doc *doc, const gs_reproducer *made) {
    gs_json *summary = gs_json_object(doc);
    gs_json_set_integer(doc, summary, "lines", (int64_t)made->lines);
    gs_json_set_bool(doc, summary, "holds_user_data", made->holds_user_data);
    for (const gs_repro_file *file = made->files; file < made->files + made->count; file++) {
        const char *list = file->is_left_out ? "left_out" : "files";
        gs_add_once(doc, gs_report_list(doc, summary, list), file->name);
        if (file->is_masked) {
            gs_add_once(doc, gs_report_list(doc, summary, "masked"), file->name);
        }
    }
    return summary;
}

char *gs_output_replace(gs_output *output, const char *description, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *given = gs_json_parse(doc, description, strlen(description), error);
    gs_reproducer made = {0};
    bool ok = given && gs_reproducer_compose(doc, given, false, &made, error) &&
              put_in_place(output, &made, error);
    char *summary = ok ? gs_json_dump(doc, summary_of(doc, &made), error) : NULL;
    gs_json_doc_free(doc);
    return summary;
}

bool gs_output_withdraw(gs_output *output, gradsan_error *error) {
    return keep_only(output, gs_json_array(output->doc), error);
}

char *gs_output_leftovers(const gs_output *output, gradsan_error *error) {
    static const char *const with_data[] = {GS_REPRO_TENSORS, GS_REPRO_COPIES};
    gs_json *names = gs_json_array(output->doc);
    for (size_t i = 0; i < GS_COUNT(with_data); i++) {
        if (!covers(output->files, with_data[i]) && gs_folder_has(output->folder, with_data[i])) {
            gs_add_once(output->doc, names, with_data[i]);
        }
    }
    return gs_json_dump(output->doc, names, error);
}
