#include "progress.h"

#include "io/file.h"
#include "render/escape.h"
#include "terminal.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Cuts the text to one line of at most `limit` columns, and returns its width. A character of three
 * bytes or more counts as wide: too short a line does no harm, while one that wraps stays. */
static int fit(char *text, int limit) {
    int columns = 0;
    for (; *text && *text != '\n' && *text != '\t'; text++) {
        unsigned char byte = (unsigned char)*text;
        int width = byte >= 0xe0 ? 2 : (byte & 0xc0) != 0x80;
        if (columns + width > limit) {
            break;
        }
        columns += width;
    }
    *text = '\0';
    return columns;
}

static gs_text line_for(const char *count, const char *doing, double seconds) {
    gs_text line = {0};
    gs_text_format(&line, "[%d:%02d] %s%s", (int)seconds / 60, (int)seconds % 60, count,
                   *count ? ": " : "");
    gs_add_visible(&line, doing, "\n\t");
    return line;
}

void gs_progress_log(gs_progress *progress, const gs_worker *worker, double seconds) {
    const gs_note *run = &worker->run;
    if (*run->kind && strncmp(run->kind, progress->shown, sizeof progress->shown - 1) != 0) {
        (void)snprintf(progress->shown, sizeof progress->shown, "%s", run->kind);
        gs_text line = line_for(run->kind, run->message, seconds);
        if (!line.failed) {
            gs_complain(line.data);
        }
        gs_text_free(&line);
    }
}

void gs_progress_show(gs_progress *progress, const gs_worker *worker, double seconds) {
    const char *doing = *worker->progress.kind ? worker->progress.message : "loading PyTorch";
    gs_text line = line_for(worker->run.kind, doing, seconds);
    if (!line.failed && !progress->mid_line) {
        int widest = (int)sizeof progress->shown / 4, width = gs_terminal_width(STDERR_FILENO);
        int columns = fit(line.data, (width < widest ? width : widest) - 1);
        if (strcmp(line.data, progress->shown) != 0) {
            int leftover = progress->columns > columns ? progress->columns - columns : 0;
            (void)fprintf(stderr, "\r%s%*s", line.data, leftover, "");
            (void)snprintf(progress->shown, sizeof progress->shown, "%s", line.data);
            progress->columns = columns + leftover;
        }
    }
    gs_text_free(&line);
}

void gs_progress_clear(gs_progress *progress) {
    if (progress->columns > 0) {
        (void)fprintf(stderr, "\r%*s\r", progress->columns, "");
    }
    progress->columns = 0;
    progress->shown[0] = '\0';
}

void gs_progress_pass_on(gs_progress *progress, const char *bytes, size_t length) {
    gs_progress_clear(progress);
    (void)gs_write_all(STDERR_FILENO, bytes, length);
    progress->mid_line = bytes[length - 1] != '\n';
}
