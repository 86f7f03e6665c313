/* The directory of a zip archive, Zip64 included. */
#ifndef GS_IO_ZIP_H
#define GS_IO_ZIP_H

#include "io/stream.h"
#include "json/json.h"

typedef struct gs_zip_member {
    const char *name;
    int64_t header_offset;
    gs_region region;
} gs_zip_member;

typedef struct gs_zip {
    gs_zip_member *members; /* in file order; they lie inside the file and do not overlap */
    size_t count;
    bool fills_file; /* the directory that was read is the one at the file's end */
} gs_zip;

/* The members live in `arena`. Errors leave it to the caller to name the file. */
bool gs_zip_read(gs_zip *zip, gs_json_doc *arena, gs_stream *file, gradsan_error *error);

#endif
