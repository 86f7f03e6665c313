/* The frame that every command of the executable plugs into.
 *
 * main.c parses the command line, probes the outputs, calls the command's handler, and then renders
 * and saves the report that the handler returned. A handler prints nothing. */
#ifndef GS_CLI_CLI_H
#define GS_CLI_CLI_H

#include "json/json.h"

#define GS_EXIT_USAGE 2

typedef struct gs_command gs_command;

/* One value of an operand or a flag. `value` is "" for a flag that takes none. */
typedef struct gs_option {
    const char *name;
    const char *value;
} gs_option;

/* One invocation of the executable. */
typedef struct gs_cli {
    char **words;                /* argv */
    const char *launcher_flag;   /* `--local_rank=N`, if a launcher put that before the command */
    void (*on_broken_pipe)(int); /* what we were started with */
    const gs_json *baseline;     /* the findings that --baseline accepts, or NULL */
    const gs_command *command;
    gs_option *options; /* in the order given */
    size_t option_count;
    gs_json_doc *doc;      /* owns the report */
    int status;            /* if not 0, it replaces the exit status that the report implies */
    const char *complaint; /* if not NULL, it is printed on stderr in place of the error */
} gs_cli;

/* Returns the report, made in `cli->doc`. NULL, with the cause in `error`, means exit status 2. */
typedef gs_json *gs_handler(gs_cli *cli, gradsan_error *error);

gs_handler gs_cli_diff; /* its options are "a", "b" and "reference" */
gs_handler gs_cli_report;
gs_handler gs_cli_demo;
gs_handler gs_cli_run;
gs_handler gs_cli_delegate; /* hands the whole command to the Python worker */

/* `gradsan --resume FOLDER PROGRAM WORD...`, which a watched script becomes in place of that
 * program, so that its job still gets a verdict. It is private, and returns only if it fails. */
void gs_cli_resume(gs_cli *cli, char **words, gradsan_error *error);

/* `gradsan --guard FOLDER WRITABLE... -- [PROGRAM WORD...]` runs the program under the file guard,
 * and ends as that did. With no program it only tries the guard out. It is private. If the guard
 * fails, the status is 2 and FOLDER/refusal says why. */
_Noreturn void gs_cli_guard(const gs_cli *cli, char **words);

/* The value of the operand or flag of that name (without dashes), or NULL if it was not given. */
const char *gs_cli_option(const gs_cli *cli, const char *name);

/* Appends each value of an operand or flag that repeats to `words`, an array, and returns that. */
gs_json *gs_cli_values(const gs_cli *cli, const char *name, gs_json *words);

/* A private temporary folder, made on first use. It is removed however the process ends. */
const char *gs_cli_scratch(gradsan_error *error);

/* Runs `main(job)` of gradsan.commands.<command> under supervision, with `options` as strings in
 * `job.options`, and returns the object that it returned. NULL if it did not finish: `error` then
 * has the status GRADSAN_UNAVAILABLE if Python, the package or PyTorch is missing. For example:
 *
 *     gs_option options[] = {{"source", path}, {"copy", file_in_scratch}};
 *     gs_cli_call_worker(cli, "index", options, GS_COUNT(options), error);
 */
gs_json *gs_cli_call_worker(gs_cli *cli, const char *command, const gs_option *options,
                            size_t count, gradsan_error *error);

#endif
