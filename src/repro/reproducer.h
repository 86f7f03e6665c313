/* The files of one reproducer, of a graph, of a whole case or of a kernel.
 *
 * python/gradsan/pytorch/repro/output.py describes it. Paths are spelled, as in job/folder.h.
 *
 *     code, imports   the source that defines `case`, and the lines that import what it needs. With
 *                     no oracle, the code is a kernel's whole script
 *     originals       `{name, path}` for each file of the original case, if the script runs that.
 *                     The first is the case
 *     tensors         the path of the tensors that the code loads, if it does
 *     oracle          what the script measures: {setting, watched, description, summed, floor,
 *                     limit, is_sound}, as in python/gradsan/pytorch/repro/script.py
 *     report, system  the original program's report, and the operating system
 *     learnt          what is known of the reproducer so far: {findings, printed, workarounds}, and
 *                     `cured`, which is a cure's name and what the script printed under it */
#ifndef GS_REPRO_REPRODUCER_H
#define GS_REPRO_REPRODUCER_H

#include "repro/copies.h"

typedef struct gs_reproducer {
    gs_repro_file *files; /* the script first */
    size_t count;
    size_t lines; /* of the script */
    bool holds_user_data;
} gs_reproducer;

/* Writes nothing. Unless it is `whole`, what is secret is masked or left out. All belongs to `doc`.
 */
bool gs_reproducer_compose(gs_json_doc *doc, const gs_json *description, bool whole,
                           gs_reproducer *made, gradsan_error *error);

/* Writes one file below a folder that nobody else can read. */
bool gs_repro_file_write(const gs_repro_file *file, const char *folder, gradsan_error *error);

/* For the Python package: writes the whole reproducer in such a folder. */
bool gs_reproducer_write_whole(const char *description, const char *folder, gradsan_error *error);

#endif
