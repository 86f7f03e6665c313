#include "io/refusal.h"

#include <errno.h>
#include <string.h>

#include "base/utf8.h"

/* Only the end of a longer place is shown, which leaves room for the cause. */
#define LONGEST_PLACE 300

bool gs_system_failure(gradsan_error *error) {
    return gs_fail(error, GRADSAN_IO_ERROR, "%s", strerror(errno));
}

static void keep_printable(char *message) {
    const char *end = message + strlen(message);
    for (char *at = message; at < end;) {
        size_t length = gs_utf8_length(at, (size_t)(end - at));
        unsigned char lead = (unsigned char)at[0];
        if (!length || lead < ' ' || lead == 0x7F ||
            (lead == 0xC2 && (unsigned char)at[1] < 0xA0)) {
            *at = '?';
            length = 1;
        }
        at += length;
    }
}

bool gs_blame(gradsan_error *error, const char *place) {
    if (error) {
        gradsan_error cause = *error;
        size_t length = strlen(place);
        size_t cut = length > LONGEST_PLACE ? length - LONGEST_PLACE : 0;
        gs_fail(error, cause.status, "%s%s: %s", cut ? "..." : "", place + cut, cause.message);
        keep_printable(error->message);
    }
    return false;
}
