/* One line of progress at the bottom of a terminal, on stderr. */
#ifndef GS_CLI_PROGRESS_H
#define GS_CLI_PROGRESS_H

#include "base/text.h"

/* Start from `gs_progress progress = {0}`. */
typedef struct gs_progress {
    char shown[512];
    int columns;   /* that the line now covers */
    bool mid_line; /* other output has left the cursor inside a line, which must be kept */
} gs_progress;

void gs_progress_show(gs_progress *progress, const char *message, double seconds);
void gs_progress_clear(gs_progress *progress);

/* Writes other output above the line. */
void gs_progress_pass_on(gs_progress *progress, const char *bytes, size_t length);

#endif
