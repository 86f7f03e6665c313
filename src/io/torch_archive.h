/* The zip archive that `torch.save` writes: a pickle, and a member for each storage. */
#ifndef GS_IO_TORCH_ARCHIVE_H
#define GS_IO_TORCH_ARCHIVE_H

#include "io/zip.h"

typedef struct gs_torch_archive {
    gs_zip zip; /* sorted by name, and without the folder that all names start with */
    bool is_big_endian;
} gs_torch_archive;

/* `file` is the archive and nothing else. Errors leave it to the caller to name the file. */
bool gs_torch_archive_read(gs_torch_archive *archive, gs_json_doc *arena, gs_stream *file,
                           gradsan_error *error);

/* The member of a name such as "data/0", or NULL with the cause in `error`. */
const gs_zip_member *gs_torch_member(const gs_torch_archive *archive, const char *name,
                                     gradsan_error *error);

/* The pickle of the archive in `size` bytes from `offset` of a file, for Python to read. `*pickle`
 * is NULL if no zip archive starts there. Free it with gs_free. */
bool gs_torch_pickle(const char *path, int64_t offset, int64_t size, void **pickle, size_t *length,
                     gradsan_error *error);

#endif
