/* Binding a shared library at run time, so that neither CUDA nor zlib is needed to build or
 * install. */
#ifndef GS_BASE_LIBRARY_H
#define GS_BASE_LIBRARY_H

#include "gradsan.h"

typedef struct gs_symbol {
    const char *name;
    void *slot; /* the address of the function pointer to fill in */
} gs_symbol;

/* Opens the first of `paths`, which end in NULL, that loads, and fills in every slot. The library
 * stays loaded. On failure the status is GRADSAN_UNAVAILABLE, and the message calls it `title`. */
bool gs_bind_library(const char *title, const char *const *paths, const gs_symbol *symbols,
                     size_t count, gradsan_error *error);

#endif
