#include "base/error.h"
#include "stats/stats.h"

bool gs_compare_list_cuda(gs_comparison *list, size_t count, int device, void *stream,
                          const char *nvrtc, gradsan_error *error) {
    (void)list, (void)count, (void)device, (void)stream, (void)nvrtc;
    return gs_fail(error, GRADSAN_UNAVAILABLE, "this build has no CUDA kernels");
}
