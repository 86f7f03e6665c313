#include "base/library.h"

#include <dlfcn.h>
#include <string.h>

#include "base/error.h"

bool gs_bind_library(const char *title, const char *const *paths, const gs_symbol *symbols,
                     size_t count, gradsan_error *error) {
    void *library = NULL;
    for (; *paths && !library; paths++) {
        library = dlopen(*paths, RTLD_NOW | RTLD_LOCAL);
    }
    if (!library) {
        return gs_fail(error, GRADSAN_UNAVAILABLE, "cannot load %s: %s", title, dlerror());
    }
    for (size_t index = 0; index < count; index++) {
        void *address = dlsym(library, symbols[index].name);
        if (!address) {
            dlclose(library);
            return gs_fail(error, GRADSAN_UNAVAILABLE, "%s has no function %s", title,
                           symbols[index].name);
        }
        memcpy(symbols[index].slot, &address, sizeof address);
    }
    return true;
}
