#include "repro/reproducer.h"

#include "base/secret.h"
#include "io/file.h"
#include "io/own_files.h"
#include "job/folder.h"
#include "render/issue.h"
#include "report/query.h"
#include "repro/script.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { SCRIPT, TEST, ISSUE, TEXTS, COPY_BYTES = 1 << 16 };

/* Frees the text. */
static bool keep_text(gs_json_doc *doc, gs_repro_file *file, const char *name, gs_text *text,
                      bool masks) {
    gs_text masked = {0};
    if (masks && text->data) {
        gs_add_masked(&masked, text->data, GS_SYNTAX_PYTHON);
    }
    const gs_text *kept = masked.data ? &masked : text;
    *file =
        (gs_repro_file){.name = name,
                        .content = gs_json_keep(doc, kept->data ? kept->data : "", kept->length),
                        .length = kept->length,
                        .is_masked = masked.data && strcmp(masked.data, text->data) != 0};
    bool is_kept = file->content && !text->failed && !masked.failed;
    gs_text_free(text);
    gs_text_free(&masked);
    return is_kept;
}

/* Adds the copies of the case's files, and tells the issue of them. */
static bool add_copies(gs_json_doc *doc, const gs_json *originals, bool whole, gs_reproducer *made,
                       gs_issue *issue, gradsan_error *error) {
    gs_json *included = gs_json_array(doc), *left_out = gs_json_array(doc);
    gs_json *masked = gs_json_array(doc);
    for (size_t i = 0; i < gs_json_count(originals); i++) {
        gs_repro_file *copy = &made->files[made->count++];
        copy->name = gs_settings_path(doc, gs_json_at(originals, i), "name");
        copy->original = gs_settings_path(doc, gs_json_at(originals, i), "path");
        if (!copy->name || !copy->original) {
            return gs_fail(error, GRADSAN_BAD_ARGUMENT, "a file of the case has no name");
        }
        if (!whole && !gs_screen_copy(doc, copy, i == 0, error)) {
            return false;
        }
        gs_json_push(doc, copy->is_left_out ? left_out : included, gs_json_string(doc, copy->name));
        if (copy->is_masked) {
            gs_json_push(doc, masked, gs_json_string(doc, copy->name));
        }
        issue->case_text = i == 0 ? copy->content : issue->case_text;
        issue->holds_user_data |= !copy->is_left_out && !gs_is_python_file(copy->name);
        copy->name = gs_json_format(doc, GS_REPRO_COPIES "/%s", copy->name);
    }
    issue->included = included;
    issue->left_out = left_out;
    issue->masked = masked;
    return true;
}

static bool add_texts(gs_json_doc *doc, const gs_json *description, bool whole, gs_reproducer *made,
                      gs_issue *issue) {
    gs_script script = {.code = gs_json_get_string(description, "code", ""),
                        .imports = gs_list(description, "imports"),
                        .oracle = issue->oracle,
                        .case_name = gs_json_as_string(gs_json_at(issue->included, 0), NULL),
                        .left_out = issue->left_out,
                        .masked = issue->masked};
    gs_text text = {0};
    gs_add_repro_script(&text, &script);
    for (size_t at = 0; at < text.length; at++) {
        made->lines += text.data[at] == '\n';
    }
    bool ok = keep_text(doc, &made->files[SCRIPT], GS_REPRO_SCRIPT, &text, !whole);
    gs_add_repro_test(&text, &script);
    ok = keep_text(doc, &made->files[TEST], GS_REPRO_TEST, &text, !whole) && ok;
    /* The issue masks each of its parts, by that part's own syntax. */
    issue->script = made->files[SCRIPT].content;
    gs_add_issue(&text, issue);
    return keep_text(doc, &made->files[ISSUE], GS_REPRO_ISSUE, &text, false) && ok;
}

bool gs_reproducer_compose(gs_json_doc *doc, const gs_json *description, bool whole,
                           gs_reproducer *made, gradsan_error *error) {
    const gs_json *originals = gs_list(description, "originals");
    const char *tensors = gs_settings_path(doc, description, "tensors");
    size_t most = TEXTS + 1 + gs_json_count(originals);
    *made =
        (gs_reproducer){.files = gs_json_allocate(doc, most, sizeof *made->files), .count = TEXTS};
    if (!made->files) {
        gs_no_memory(error);
        return false;
    }
    if (tensors) {
        made->files[made->count++] = (gs_repro_file){.name = GS_REPRO_TENSORS, .original = tensors};
    }
    gs_issue issue = {.report = gs_json_get(description, "report"),
                      .oracle =
                          gs_has(description, "oracle") ? gs_json_get(description, "oracle") : NULL,
                      .learnt = gs_json_get(description, "learnt"),
                      .system = gs_words(description, "system"),
                      .has_tensors = tensors != NULL,
                      .holds_user_data = tensors != NULL};
    if (!add_copies(doc, originals, whole, made, &issue, error)) {
        return false;
    }
    made->holds_user_data = issue.holds_user_data;
    return (add_texts(doc, description, whole, made, &issue) && !gs_json_failed(doc)) ||
           gs_no_memory(error);
}

/* Returns 0 or an errno value. */
static int copy_from(const char *original, int target) {
    int source = open(original, O_RDONLY | O_CLOEXEC);
    if (source < 0) {
        return errno;
    }
    char bytes[COPY_BYTES];
    int code = 0;
    for (ssize_t length = 1; !code && length != 0;) {
        length = read(source, bytes, sizeof bytes);
        code = length >= 0      ? gs_write_all(target, bytes, (size_t)length)
               : errno == EINTR ? 0
                                : errno;
    }
    (void)close(source);
    return code;
}

bool gs_repro_file_write(const gs_repro_file *file, const char *folder, gradsan_error *error) {
    char path[PATH_MAX];
    errno = ENAMETOOLONG;
    int target = gs_folder_path(path, folder, file->name) && gs_make_parents(path)
                     ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)
                     : -1;
    int code = errno;
    if (target >= 0) {
        code = file->content || !file->original ? gs_write_all(target, file->content, file->length)
                                                : copy_from(file->original, target);
        code = close(target) != 0 && !code ? errno : code;
    }
    return !code ||
           gs_fail(error, GRADSAN_IO_ERROR, "cannot make %s: %s", file->name, strerror(code));
}

bool gs_reproducer_write_whole(const char *description, const char *folder, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *given = gs_json_parse(doc, description, strlen(description), error);
    gs_reproducer made = {0};
    bool ok = given && gs_reproducer_compose(doc, given, true, &made, error);
    for (size_t i = 0; ok && i < made.count; i++) {
        ok = gs_repro_file_write(&made.files[i], folder, error);
    }
    gs_json_doc_free(doc);
    return ok;
}
