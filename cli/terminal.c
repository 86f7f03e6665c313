#include "terminal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { DEFAULT_WIDTH = 100, NARROWEST = 20, WIDEST = 1000 };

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
        return DEFAULT_WIDTH;
    }
    return width < NARROWEST ? NARROWEST : width > WIDEST ? WIDEST : (int)width;
}

bool gs_write_all(int descriptor, const char *bytes, size_t length) {
    while (length > 0) {
        ssize_t written = write(descriptor, bytes, length);
        if (written < 0 && errno != EINTR) {
            return false;
        }
        if (written > 0) {
            bytes += written;
            length -= (size_t)written;
        }
    }
    return true;
}

void gs_add_harmless(gs_text *out, const char *text) {
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        bool ascii_control = (*at < ' ' && *at != '\n' && *at != '\t') || *at == 0x7f;
        bool latin1_control = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0;
        gs_text_append(out, ascii_control || latin1_control ? "?" : (const char *)at, 1);
        at += latin1_control;
    }
}

void gs_complain(const char *message) {
    gs_text line = {0};
    gs_add_harmless(&line, message);
    (void)fprintf(stderr, "gradsan: %s\n", line.failed || !line.data ? "out of memory" : line.data);
    gs_text_free(&line);
}
