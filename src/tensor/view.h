/* Validation of views that come from outside the library. */
#ifndef GS_TENSOR_VIEW_H
#define GS_TENSOR_VIEW_H

#include "gradsan.h"

/* Fails, calling the view `name`, unless its dtype, rank and shape are legal and no offset into it
 * overflows. */
bool gs_view_check(const gradsan_view *view, const char *name, gradsan_error *error);

/* The number of elements of a view that passed gs_view_check. */
int64_t gs_view_count(const gradsan_view *view);

bool gs_view_same_shape(const gradsan_view *first, const gradsan_view *second);

#endif
