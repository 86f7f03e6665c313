/* Whole files: reading one, and replacing one without ever leaving it half written. */
#ifndef GS_IO_FILE_H
#define GS_IO_FILE_H

#include "base/text.h"

/* Appends the file, which may be a pipe, to `out`; on success `out->data` is not NULL. A file of
 * more than `limit` bytes is refused, unread if its size is known. Every error names the path. */
bool gs_file_read(const char *path, size_t limit, gs_text *out, gradsan_error *error);

/* Reads the file's first `size - 1` bytes, or all if it has fewer, and ends them with NUL. */
bool gs_file_read_head(const char *path, char *head, size_t size, gradsan_error *error);

/* Writes a temporary file beside `path` and renames it, so a reader sees the old bytes or the new
 * ones. Symbolic links and permissions are kept. What cannot be replaced (/dev/stdout, a FIFO, a
 * device) is written to directly. */
bool gs_file_write(const char *path, const char *bytes, size_t length, gradsan_error *error);

/* Whether gs_file_write would write to `path` directly, and not replace it. */
bool gs_file_is_stream(const char *path);

/* Whether gs_file_write would destroy bytes at `path`. */
bool gs_file_has_content(const char *path);

/* Whether gs_file_write can be expected to succeed. Creates and changes nothing. */
bool gs_file_can_write(const char *path, gradsan_error *error);

/* Writes all the bytes to a descriptor. Returns 0 or an errno value. */
int gs_write_all(int descriptor, const char *bytes, size_t length);

/* What follows the path's last slash. */
const char *gs_base_name(const char *path);

#endif
