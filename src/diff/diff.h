/* Comparing saved tensors, as docs/reference/diff.md describes. */
#ifndef GS_DIFF_DIFF_H
#define GS_DIFF_DIFF_H

#include "io/tensor_set.h"

/* The report, made in `doc`, on the files or folders `a` and `b`. `reference` may be NULL. Returns
 * NULL if a file is refused, as PyTorch files are without an `indexer`. */
gs_json *gs_diff(gs_json_doc *doc, const char *a, const char *b, const char *reference,
                 const gs_indexer *indexer, gradsan_error *error);

#endif
