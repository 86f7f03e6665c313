/* The text of a script that shows a fault in the backward pass of a kernel or an operator. */
#ifndef GS_RENDER_KERNEL_SCRIPT_H
#define GS_RENDER_KERNEL_SCRIPT_H

#include "base/error.h"

/* `parts_json` is an object with the Python source of each part that kernel_script.c names.
 * `precision` is the kernel's. The caller frees the result, which is NULL on failure. */
char *gs_kernel_script(const char *parts_json, gradsan_dtype precision, gradsan_error *error);

#endif
