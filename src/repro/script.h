/* The text of repro.py and test_regression.py. */
#ifndef GS_REPRO_SCRIPT_H
#define GS_REPRO_SCRIPT_H

#include "json/json.h"

/* The members that are JSON are as repro/reproducer.h describes them. */
typedef struct gs_script {
    const char *code;       /* that defines `case`, unless there is a `case_name` */
    const gs_json *imports; /* the lines that the code needs */
    const gs_json *oracle;  /* NULL if the code is a whole script, which measures by itself */
    const char *case_name;  /* of the original case, if the script runs that */
    const gs_json *left_out, *masked; /* the names of those of that case's files */
} gs_script;

void gs_add_repro_script(gs_text *out, const gs_script *script);
void gs_add_repro_test(gs_text *out, const gs_script *script);

/* For the Python package: the definition of `run(compile)` under a setting, which returns the
 * expression `watched`. Free it with gs_free. */
char *gs_repro_run_source(const char *setting_json, const char *watched, gradsan_error *error);

#endif
