/* Filling in the caller's error. */
#ifndef GS_BASE_ERROR_H
#define GS_BASE_ERROR_H

#include "gradsan.h"

#define GS_PRINTF(format_index, first_index)                                                       \
    __attribute__((format(printf, format_index, first_index)))

#define GS_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Describes a failure in `error`, which may be NULL. Returns false, for `return gs_fail(...)`. */
bool gs_fail(gradsan_error *error, gradsan_status status, const char *format, ...) GS_PRINTF(3, 4);

bool gs_no_memory(gradsan_error *error);

#endif
