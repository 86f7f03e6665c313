#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

bool gs_fail(gradsan_error *error, gradsan_status status, const char *format, ...) {
    if (error) {
        va_list arguments;
        va_start(arguments, format);
        error->status = status;
        (void)vsnprintf(error->message, sizeof error->message, format, arguments);
        va_end(arguments);
    }
    return false;
}

bool gs_no_memory(gradsan_error *error) {
    return gs_fail(error, GRADSAN_NO_MEMORY, "out of memory");
}
