/* The CUDA kernels and their launchers, on the emulator whose path is the argument. */
#include <dlfcn.h>

#include "../projection_cases.h"
#include "../stats_layouts.h"
#include "stats/cuda/task.h"

static const char *emulator;

static bool compare_emulated(gs_view_pair *list, size_t count, gradsan_error *error) {
    return gs_compare_list_cuda(list, count, 0, NULL, emulator, error);
}

static bool project_emulated(const gs_projected *list, size_t count, uint32_t salt,
                             gradsan_error *error) {
    return gs_project_list_cuda(list, count, salt, 0, NULL, emulator, error);
}

static void check_refused(int device, const char *nvrtc, const char *cause) {
    gradsan_error error = {0};
    CHECK(!gs_compare_list_cuda(NULL, 0, device, NULL, nvrtc, &error));
    CHECK_HAS(error.message, cause);
}

int main(int count, char **arguments) {
    /* Once loaded, the emulator answers to the driver's name. */
    emulator = count == 2 ? arguments[1] : NULL;
    if (!CHECK(emulator && dlopen(emulator, RTLD_NOW))) {
        return check_result();
    }
    check_refused(-1, emulator, "no CUDA device -1");
    check_refused(1, emulator, "cannot find the device");
    check_refused(0, "no-such-nvrtc.so", "cannot load NVRTC");
    check_refused(0, "libm.so.6", "NVRTC has no function");

    compare_list = compare_emulated;
    test_values(211);
    test_layouts(GS_CUDA_GROUP + 1);
    project_list = project_emulated;
    test_pieces_add_up_in_any_dtype_and_layout();
    return check_result();
}
