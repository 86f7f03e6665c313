#include "gradsan.h"

const char *gradsan_version(void) {
    return GRADSAN_VERSION;
}
