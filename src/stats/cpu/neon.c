#include "stats/cpu/kernels.h"

#ifdef __aarch64__
#include <arm_neon.h>

#define VECTOR_BYTES 16
#define TARGET
#include "stats/cpu/vectors.h"

static bool is_supported(void) {
    return true;
}

INLINE ints load_bytes(const char *at) {
    return (ints)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(gs_read32(at)))));
}

INLINE floats load_float16(const char *at) {
    return (floats)vcvt_f32_f16(vcreate_f16(gs_read64(at)));
}

INLINE floats load_bfloat16(const char *at) {
    return (floats)vshll_n_u16(vcreate_u16(gs_read64(at)), 16);
}

INLINE doubles low_doubles(floats numbers) {
    return (doubles)vcvt_f64_f32(vget_low_f32(numbers));
}

INLINE doubles high_doubles(floats numbers) {
    return (doubles)vcvt_high_f64_f32(numbers);
}

INLINE floats fma_floats(floats first, floats second, floats sum) {
    return vfmaq_f32(sum, first, second);
}

INLINE doubles fma_doubles(doubles first, doubles second, doubles sum) {
    return vfmaq_f64(sum, first, second);
}

INLINE floats max_floats(floats first, floats second) {
    return vmaxq_f32(first, second);
}

INLINE doubles max_doubles(doubles first, doubles second) {
    return vmaxq_f64(first, second);
}

#include "stats/cpu/body.h"

const gs_kernels gs_kernels_neon = {.name = "neon", KERNEL_FIELDS};
#endif
