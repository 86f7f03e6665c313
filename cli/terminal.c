#include "terminal.h"

#include "render/escape.h"

#include <stdio.h>

void gs_complain(const char *message) {
    gs_text line = {0};
    gs_add_visible(&line, message, "\n\t");
    (void)fprintf(stderr, "gradsan: %s\n", line.failed || !line.data ? "out of memory" : line.data);
    gs_text_free(&line);
}
