/* Progress on stderr: one line at the bottom of a terminal, or in a log a line for each run. */
#ifndef GS_CLI_PROGRESS_H
#define GS_CLI_PROGRESS_H

#include "run/worker.h"

/* Start from `gs_progress progress = {0}`. */
typedef struct gs_progress {
    char shown[512]; /* the line, or in a log the last run's count */
    int columns;     /* that the line now covers */
    bool mid_line;   /* other output has left the cursor inside a line, which must be kept */
} gs_progress;

void gs_progress_show(gs_progress *progress, const gs_worker *worker, double seconds);
void gs_progress_log(gs_progress *progress, const gs_worker *worker, double seconds);
void gs_progress_clear(gs_progress *progress);

/* Writes other output above the line. */
void gs_progress_pass_on(gs_progress *progress, const char *bytes, size_t length);

#endif
