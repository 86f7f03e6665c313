#include "repro/staging.h"

#include "io/own_files.h"
#include "job/folder.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define PERMISSIONS ((mode_t)07777)

static bool cannot_write(const char *path, gradsan_error *error) {
    return gs_fail(error, GRADSAN_IO_ERROR, "cannot write %s: %s", path, strerror(errno));
}

static const char *name_at(const gs_json *names, size_t place) {
    return gs_json_as_string(gs_json_at(names, place), "");
}

static bool can_replace_all(const char *folder, const gs_json *names, gradsan_error *error) {
    for (size_t i = 0; i < gs_json_count(names); i++) {
        if (!gs_can_replace(folder, name_at(names, i), error)) {
            return false;
        }
    }
    return true;
}

bool gs_staging_prepare(const char *folder, const gs_json *names, gradsan_error *error) {
    char inside[PATH_MAX];
    return can_replace_all(folder, names, error) &&
           ((gs_folder_path(inside, folder, "") && gs_make_parents(inside)) ||
            cannot_write(folder, error));
}

bool gs_restrict(const char *path, const char *original, mode_t spared, gradsan_error *error) {
    struct stat ours, theirs;
    if (stat(path, &ours) != 0 || stat(original, &theirs) != 0) {
        return errno == ENOENT || cannot_write(path, error);
    }
    mode_t mode = ours.st_mode & PERMISSIONS, narrower = mode & (theirs.st_mode | spared);
    return narrower == mode || chmod(path, narrower) == 0 || cannot_write(path, error);
}

bool gs_staging_commit(const char *folder, const char *staging, const gs_json *names,
                       gradsan_error *error) {
    /* The user may have put a file there meanwhile: writing a model's tensors takes a while. */
    bool ok = can_replace_all(folder, names, error);
    char from[PATH_MAX], to[PATH_MAX];
    for (size_t i = 0; ok && i < gs_json_count(names); i++) {
        ok = gs_folder_path(from, staging, name_at(names, i)) &&
                     gs_folder_path(to, folder, name_at(names, i))
                 ? gs_restrict(from, to, 0, error)
                 : gs_fail(error, GRADSAN_IO_ERROR, "the path of %s is too long", folder);
    }
    gs_text listed = {0};
    gs_json_write(&listed, names, false);
    ok = ok && (listed.failed ? gs_no_memory(error)
                              : gs_record_files(folder, staging, listed.data, error));
    gs_text_free(&listed);
    for (size_t i = gs_json_count(names); ok && i-- > 0;) {
        (void)gs_folder_path(from, staging, name_at(names, i));
        (void)gs_folder_path(to, folder, name_at(names, i));
        ok = (gs_make_parents(to) && rename(from, to) == 0) || cannot_write(to, error);
    }
    return ok;
}

bool gs_staging_prepare_json(const char *folder, const char *names, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *listed = gs_json_parse(doc, names, strlen(names), error);
    bool prepared = listed && gs_staging_prepare(folder, listed, error);
    gs_json_doc_free(doc);
    return prepared;
}

bool gs_staging_commit_json(const char *folder, const char *staging, const char *names,
                            gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *listed = gs_json_parse(doc, names, strlen(names), error);
    bool committed = listed && gs_staging_commit(folder, staging, listed, error);
    gs_json_doc_free(doc);
    return committed;
}
