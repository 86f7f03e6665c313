/* Telling the files that gradsan wrote in a folder, such as a dump's, from the user's.
 *
 * The folder's GS_CHECKSUMS_FILE has a checksum of each. A file that has been edited since is the
 * user's. Names are relative to the folder. */
#ifndef GS_IO_OWN_FILES_H
#define GS_IO_OWN_FILES_H

#include "base/error.h"

#define GS_CHECKSUMS_FILE ".gradsan-checksums"
#define GS_REPRO_SCRIPT "repro.py"
#define GS_REPRO_TEST "test_regression.py"
#define GS_REPRO_ISSUE "issue.md"
#define GS_REPRO_TENSORS "repro_tensors.pt"
#define GS_REPRO_COPIES "repro_case"
#define GS_DUMP_TENSORS "case.safetensors"

/* What a dump and a reproducer may write, less GS_REPRO_COPIES. Each ends with NULL. */
extern const char *const gs_dump_files[];
extern const char *const gs_repro_files[];

/* Whether the file is absent, empty, as gradsan wrote it, or part of a dump from a release that
 * kept no checksums. If not, the error names it and says why. */
bool gs_can_replace(const char *folder, const char *name, gradsan_error *error);

/* Whether a dump can replace all that it may write in the folder. */
bool gs_can_dump(const char *folder, gradsan_error *error);

/* Records the files in `staging`, a JSON array of names, just before they are moved to `folder`.
 * Both they and those that they replace then count as gradsan's, so the move may be cut short. It
 * forgets files that are gone, and removes the record if none is left. */
bool gs_record_files(const char *folder, const char *staging, const char *names,
                     gradsan_error *error);

#endif
