#include "render/actions.h"

#include "io/file.h"
#include "render/render.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* Of a step's summary. GitHub drops all of one that is larger. */
enum { LARGEST_SUMMARY = 1 << 20 };

/* FNV-1a. */
static uint64_t digest(uint64_t hash, const gs_json *entry, const char *const *keys) {
    gs_text text = {0};
    for (; *keys; keys++) {
        gs_json_write(&text, gs_json_get(entry, *keys), false);
    }
    for (size_t i = 0; i < text.length; i++) {
        hash = (hash ^ (unsigned char)text.data[i]) * UINT64_C(0x100000001b3);
    }
    gs_text_free(&text);
    return hash;
}

/* A launcher may start gradsan itself as each rank. They share only the summary, so each leaves a
 * comment there that is the same for those that found the same. */
static void add_mark(gs_text *out, const gs_json *report) {
    static const char *const outcome[] = {"job", "subject", "verdict", NULL};
    static const char *const place[] = {"verdict", "accepted", "mechanism", "file", "line", NULL};
    const gs_json *findings = gs_list(report, "findings");
    uint64_t hash = digest(UINT64_C(0xcbf29ce484222325), report, outcome);
    for (size_t i = 0; i < gs_json_count(findings); i++) {
        hash = digest(hash, gs_json_at(findings, i), place);
    }
    gs_text_format(out, "<!-- gradsan %016" PRIx64 " -->\n", hash);
}

static bool holds(const char *path, const char *mark) {
    gs_text content = {0};
    bool has = gs_file_has_content(path) && gs_file_read(path, LARGEST_SUMMARY, &content, NULL) &&
               strstr(content.data, mark);
    gs_text_free(&content);
    return has;
}

/* Returns 0 or an errno value. */
static int append(int descriptor, const gs_text *text) {
    struct stat file;
    if (fstat(descriptor, &file) != 0) {
        return errno;
    }
    if (text->failed || (size_t)file.st_size + text->length > LARGEST_SUMMARY) {
        return text->failed ? ENOMEM : EFBIG;
    }
    return gs_write_all(descriptor, text->data, text->length);
}

/* False if another rank has said the same. */
static bool summarise(gs_text *log, const gs_json *report, const char *path) {
    gs_text text = {0};
    gs_report_render_stored(&text, report, GS_REPORT_SUMMARY);
    size_t mark = text.length;
    if (gs_has(report, "rank")) {
        add_mark(&text, report);
    }
    int descriptor = open(path, O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0666);
    int code = descriptor < 0 ? errno : 0;
    bool is_new = true;
    if (descriptor >= 0) {
        (void)flock(descriptor, LOCK_EX);
        is_new = text.length == mark || !holds(path, text.data + mark);
        code = is_new ? append(descriptor, &text) : 0;
        (void)flock(descriptor, LOCK_UN);
        (void)close(descriptor);
    }
    if (code) {
        gs_text_format(log, "gradsan: cannot add the report to GITHUB_STEP_SUMMARY: %s\n",
                       code == EFBIG ? "it would pass GitHub's limit of 1 MiB" : strerror(code));
    }
    gs_text_free(&text);
    return is_new;
}

void gs_tell_actions(gs_text *log, const gs_json *report) {
    const char *actions = getenv("GITHUB_ACTIONS"), *path = getenv("GITHUB_STEP_SUMMARY");
    if (actions && strcmp(actions, "true") == 0 &&
        (!path || !*path || summarise(log, report, path))) {
        gs_report_render_stored(log, report, GS_REPORT_ANNOTATIONS);
    }
}

char *gs_tell_actions_json(const char *json, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *report = gs_report_parse(doc, json, strlen(json), error);
    gs_text log = {0};
    if (report) {
        gs_tell_actions(&log, report);
    }
    char *text = report ? gs_text_take(&log, error) : NULL;
    gs_json_doc_free(doc);
    return text;
}
