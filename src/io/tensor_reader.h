/* Reading boxes of a stored tensor, out of whichever chunks hold them. Errors name the file. */
#ifndef GS_IO_TENSOR_READER_H
#define GS_IO_TENSOR_READER_H

#include "io/tiles.h"

/* A tensor may lie in thousands of files, and each thread reads up to three tensors. */
#define GS_MOST_OPEN_CHUNKS 8

typedef struct gs_tensor_reader {
    const gs_stored_tensor *tensor;
    gs_order order; /* of the elements in `buffer`; the caller may change it */
    unsigned char *buffer;
    gs_stream *streams;                   /* one for each chunk, zeroed until that is needed */
    gs_stream *open[GS_MOST_OPEN_CHUNKS]; /* a ring of those that hold a descriptor */
    size_t next_open;
} gs_tensor_reader;

/* For boxes of up to `elements`. Close it whether or not this succeeds. Closing a zeroed one does
 * nothing. */
bool gs_reader_open(gs_tensor_reader *reader, const gs_stored_tensor *tensor, int64_t elements,
                    gradsan_error *error);
void gs_reader_close(gs_tensor_reader *reader);

/* The view is dense, and lasts until the next read. */
bool gs_reader_read(gs_tensor_reader *reader, const gs_slice *box, gradsan_view *view,
                    gradsan_error *error);

/* Verifies the checksums, which reads what is left of the chunks that have one. */
bool gs_reader_finish(gs_tensor_reader *reader, gradsan_error *error);

/* Whether several readers can share its tiles without each doing the work of the whole. */
bool gs_can_read_in_parts(const gs_stored_tensor *tensor);

/* Whether two supported tensors have one dtype, one shape and the same bits. */
bool gs_same_bits(const gs_stored_tensor *a, const gs_stored_tensor *b, bool *same,
                  gradsan_error *error);

#endif
