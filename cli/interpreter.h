/* Finding the Python package, and the interpreter to run it with. */
#ifndef GS_CLI_INTERPRETER_H
#define GS_CLI_INTERPRETER_H

#include "base/error.h"

#include <limits.h>

typedef struct gs_interpreter {
    char python[PATH_MAX];
    char boot[PATH_MAX]; /* the package's _boot.py */
} gs_interpreter;

/* `program` is argv[0]. Both fail with GRADSAN_UNAVAILABLE. */
bool gs_find_package(const char *program, char boot[PATH_MAX], gradsan_error *error);
bool gs_find_interpreter(const char *program, gs_interpreter *found, gradsan_error *error);

#endif
