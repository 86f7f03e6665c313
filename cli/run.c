/* `gradsan run`: opens a job, and then becomes its script, or runs its command as a child. */
#include "cleanup.h"
#include "commands.h"
#include "interpreter.h"
#include "io/file.h"
#include "job/folder.h"
#include "job/gather.h"
#include "launch.h"
#include "monitor.h"
#include "paths.h"
#include "relay.h"
#include "render/actions.h"
#include "render/render.h"
#include "report/query.h"
#include "settings.h"
#include "target.h"
#include "terminal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PAUSE_MS = 100, MS_A_SECOND = 1000 };

/* From here on, each Python below us starts with our sitecustomize.py. */
static bool announce(const gs_cli *cli, const char *folder, gradsan_error *error) {
    char boot[PATH_MAX];
    if (!gs_find_package(cli->words[0], boot, error)) {
        return false;
    }
    gs_text startup = {0}, path = {0};
    const char *users = getenv("PYTHONPATH");
    gs_text_format(&startup, "%.*sstartup", (int)(gs_base_name(boot) - boot), boot);
    gs_text_format(&path, "%s%s%s", startup.failed ? "" : startup.data, users && *users ? ":" : "",
                   users ? users : "");
    bool set = !startup.failed && !path.failed && setenv("PYTHONPATH", path.data, 1) == 0 &&
               setenv(GS_JOB_VARIABLE, folder, 1) == 0;
    set = set ? gs_folder_write(folder, "startup", startup.data, error) : gs_no_memory(error);
    gs_text_free(&startup);
    gs_text_free(&path);
    return set;
}

static bool open_job(const gs_cli *cli, const char *folder, const gs_json *settings,
                     gradsan_error *error) {
    char *text = gs_json_dump(cli->doc, settings, error);
    bool opened = text && gs_folder_write(folder, "settings", text, error) &&
                  gs_monitor_start(folder, error) && announce(cli, folder, error);
    free(text);
    return opened;
}

static void become_python(gs_cli *cli, gradsan_error *error) {
    if (cli->launcher_flag) {
        /* There is room, as it took none. The script's arguments keep their order. */
        memmove(cli->options + 1, cli->options, cli->option_count++ * sizeof *cli->options);
        cli->options[0] = (gs_option){"arguments", cli->launcher_flag};
    }
    char **arguments =
        gs_worker_arguments(cli, cli->command->name, NULL, cli->options, cli->option_count, error);
    if (arguments) {
        (void)execv(arguments[0], arguments);
        gs_fail(error, GRADSAN_UNAVAILABLE, "cannot run %s: %s", arguments[0], strerror(errno));
        free(arguments);
    }
}

static char **command_words(const gs_cli *cli, gs_json *start) {
    size_t count = gs_json_count(gs_cli_values(cli, "arguments", start));
    const char **words = gs_json_allocate(cli->doc, count + 2, sizeof *words);
    if (!words || gs_json_failed(cli->doc)) {
        return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        words[i] = gs_json_as_string(gs_json_at(start, i), "");
    }
    words[count] = cli->launcher_flag;
    return (char **)words;
}

/* Returns the status to exit with. */
static int conclude(const gs_cli *cli, const char *folder, const gs_json *settings, int status) {
    const char *record = gs_settings_path(cli->doc, settings, "record");
    status = record && gs_folder_has(record, "stopped") ? 0 : status;
    for (int waited = 0; status == 0 && waited < GS_JOB_PATIENCE_SECONDS * MS_A_SECOND &&
                         gs_job_is_busy(folder) && gs_relay_pause(PAUSE_MS);) {
        waited += PAUSE_MS;
    }
    gs_json *top = gs_job_command_report(cli->doc, &status);
    const gs_json *result = gs_job_publish(cli->doc, folder, settings, top, true);
    const gs_json *report = gs_json_get(result, "report"), *unsaved = gs_list(result, "unsaved");
    for (size_t i = 0; i < gs_json_count(unsaved); i++) {
        gs_complain(gs_json_as_string(gs_json_at(unsaved, i), ""));
    }
    if (!result) {
        gs_complain("out of memory");
        return status ? status : GS_EXIT_USAGE;
    }
    gs_style style = {gs_wants_colour(STDERR_FILENO), gs_terminal_width(STDERR_FILENO)};
    gs_text text = {0};
    gs_text_add(&text, "\n");
    if (!record) {
        gs_report_render(&text, report, GS_REPORT_TEXT, &style);
        gs_tell_actions(&text, report);
    }
    (void)gs_write_all(STDERR_FILENO, text.data, text.length);
    gs_text_free(&text);
    if (status != 0 || gs_json_count(unsaved)) {
        return status ? status : GS_EXIT_USAGE;
    }
    return gs_report_exit_status(report, gs_json_get_bool(settings, "strict", false));
}

/* Returns only if the program cannot be started. */
static void supervise(gs_cli *cli, const char *folder, const gs_json *settings, const char *program,
                      char *const *words, gradsan_error *error) {
    bool needs_stdout = false;
    for (size_t i = 0; i < GS_COUNT(gs_saved_formats); i++) {
        const char *path = gs_settings_path(cli->doc, settings, gs_saved_formats[i].flag);
        needs_stdout = needs_stdout || (path && gs_is_stdout(path));
    }
    /* An earlier run's report must not stand for this one. */
    gs_job_publish_progress(folder);
    int status = 0;
    if (gs_relay(cli, program, words, needs_stdout, &status, error)) {
        gs_relay_leave(conclude(cli, folder, settings, status));
    }
}

void gs_cli_resume(gs_cli *cli, char **words, gradsan_error *error) {
    const char *folder = words[0], *text = gs_folder_read(cli->doc, folder, "settings");
    const gs_json *settings = gs_json_parse(cli->doc, text, strlen(text), error);
    if (settings && announce(cli, folder, error)) {
        supervise(cli, folder, settings, words[1], words + 2, error);
    }
}

/* A run of a `--script` is stopped from outside, so even a Python script is started as a child. */
static bool start_as_child(gs_cli *cli, const char *script, gs_json **start, gradsan_error *error) {
    gs_interpreter interpreter;
    if (!gs_find_interpreter(cli->words[0], &interpreter, error)) {
        return false;
    }
    const char *const words[] = {interpreter.python, "--", script};
    *start = gs_json_array(cli->doc);
    for (size_t i = 0; i < GS_COUNT(words); i++) {
        gs_json_push(cli->doc, *start, gs_json_string(cli->doc, words[i]));
    }
    return true;
}

gs_json *gs_cli_run(gs_cli *cli, gradsan_error *error) {
    const char *first = gs_cli_option(cli, "script");
    if (!first && !gs_cli_option(cli, "module")) {
        gs_fail(error, GRADSAN_BAD_ARGUMENT, "run needs SCRIPT.py or -m MODULE, or a COMMAND");
        return NULL;
    }
    gs_json *start = NULL;
    if (first && !gs_find_target(cli->doc, first, &start, error)) {
        return NULL;
    }
    if (first && !start && getenv(GS_RECORD_VARIABLE) &&
        !start_as_child(cli, first, &start, error)) {
        return NULL;
    }
    const gs_json *settings = gs_run_settings(cli, !start, error);
    char folder[PATH_MAX];
    if (!settings || !gs_cli_probe_paths(cli, error) || !gs_make_temporary_folder(folder, error)) {
        return NULL;
    }
    char **words = start ? command_words(cli, start) : NULL;
    bool opened = start && !words ? gs_no_memory(error) : open_job(cli, folder, settings, error);
    if (opened && words) {
        supervise(cli, folder, settings, words[0], words, error);
    } else if (opened) {
        become_python(cli, error);
    }
    gs_folder_remove(folder);
    return NULL;
}
