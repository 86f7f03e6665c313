/* Putting files in a user's folder without losing any of theirs, or leaving one half written.
 *
 * The files are made in a private folder inside that one. `names` is an array of relative paths. */
#ifndef GS_REPRO_STAGING_H
#define GS_REPRO_STAGING_H

#include "json/json.h"

#include <sys/types.h>

/* Makes the folder, unless one of the files there is the user's. */
bool gs_staging_prepare(const char *folder, const gs_json *names, gradsan_error *error);

/* Moves the files into place, the first one last, so that it never appears without those that it
 * needs. It replaces only gradsan's own files, and never by more readable ones. */
bool gs_staging_commit(const char *folder, const char *staging, const gs_json *names,
                       gradsan_error *error);

/* Takes away the permissions that the original lacks, but for the `spared`. Either may be absent.
 */
bool gs_restrict(const char *path, const char *original, mode_t spared, gradsan_error *error);

/* ---- The same with JSON text, for the Python package. ---- */

bool gs_staging_prepare_json(const char *folder, const char *names, gradsan_error *error);
bool gs_staging_commit_json(const char *folder, const char *staging, const char *names,
                            gradsan_error *error);

#endif
