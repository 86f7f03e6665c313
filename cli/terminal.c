#include "terminal.h"

#include "render/escape.h"
#include "render/render.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { WIDEST = 1000 };

bool gs_is_terminal(int descriptor) {
    const char *kind = getenv("TERM");
    return isatty(descriptor) && !(kind && strcmp(kind, "dumb") == 0);
}

bool gs_wants_colour(int descriptor) {
    const char *refusal = getenv("NO_COLOR");
    return gs_is_terminal(descriptor) && !(refusal && refusal[0]);
}

int gs_terminal_width(int descriptor) {
    const char *stated = getenv("COLUMNS");
    long width = stated ? strtol(stated, NULL, 10) : 0;
    struct winsize size;
    if (width <= 0 && ioctl(descriptor, TIOCGWINSZ, &size) == 0) {
        width = size.ws_col;
    }
    if (width <= 0) {
        return GS_DEFAULT_WIDTH;
    }
    return width < GS_NARROWEST ? GS_NARROWEST : width > WIDEST ? WIDEST : (int)width;
}

void gs_complain(const char *message) {
    gs_text line = {0};
    gs_add_visible(&line, message, "\n\t");
    (void)fprintf(stderr, "gradsan: %s\n", line.failed || !line.data ? "out of memory" : line.data);
    gs_text_free(&line);
}
