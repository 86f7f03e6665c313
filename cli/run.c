/* `gradsan run`: becomes Python, so that the script keeps its own streams, signals and status. */
#include "commands.h"
#include "io/file.h"
#include "launch.h"
#include "paths.h"
#include "terminal.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The rank under torchrun, or NULL. RANK alone is too common a name to go by. */
static const char *launcher_rank(void) {
    const char *rank = getenv("RANK");
    bool launched = getenv("WORLD_SIZE") && (getenv("LOCAL_RANK") || getenv("TORCHELASTIC_RUN_ID"));
    return launched && rank && rank[0] && rank[strspn(rank, "0123456789")] == '\0' ? rank : NULL;
}

/* Appends the path made absolute, since the script may change its folder. A rank, if there is one,
 * goes before the extension. */
static void add_output_path(gs_text *out, const char *path, const char *rank) {
    char folder[PATH_MAX];
    if (path[0] != '/' && getcwd(folder, sizeof folder)) {
        gs_text_format(out, "%s/", folder);
    }
    if (!rank || gs_file_is_stream(path)) {
        gs_text_add(out, path);
        return;
    }
    const char *name = gs_base_name(path);
    const char *dot = strrchr(name, '.'), *extension = dot && dot > name ? dot : strchr(name, '\0');
    gs_text_format(out, "%.*s.rank%s%s", (int)(extension - path), path, rank, extension);
}

static void become_python(const gs_cli *cli, gradsan_error *error) {
    char **arguments =
        gs_worker_arguments(cli, cli->command->name, NULL, cli->options, cli->option_count, error);
    if (arguments) {
        (void)execv(arguments[0], arguments);
        gs_fail(error, GRADSAN_UNAVAILABLE, "cannot run %s: %s", arguments[0], strerror(errno));
        free(arguments);
    }
}

gs_json *gs_cli_run(gs_cli *cli, gradsan_error *error) {
    if (!gs_cli_option(cli, "script") && !gs_cli_option(cli, "module")) {
        gs_fail(error, GRADSAN_BAD_ARGUMENT, "run needs SCRIPT.py or -m MODULE");
        return NULL;
    }
    if (gs_cli_option(cli, "device") || gs_cli_option(cli, "seed")) {
        gs_complain("--device and --seed have no effect on `run`, as the script chooses both");
    }
    const char *rank = launcher_rank();
    gs_text paths[GS_MAX_PARAMETERS] = {0};
    size_t path_count = 0;
    bool complete = true;
    for (gs_option *option = cli->options; option < cli->options + cli->option_count; option++) {
        gs_value_kind kind = gs_parameter_named(cli->command, option->name)->kind;
        if (kind == GS_VALUE_OUTPUT || kind == GS_VALUE_FOLDER) {
            gs_text *path = &paths[path_count++];
            add_output_path(path, option->value, kind == GS_VALUE_OUTPUT ? rank : NULL);
            option->value = path->data;
            complete = complete && !path->failed;
        }
    }
    if (rank) {
        /* There is room, as the command's own name took none. */
        cli->options[cli->option_count++] = (gs_option){"rank", rank};
    }
    if (!complete) {
        gs_no_memory(error);
    } else if (gs_cli_probe_paths(cli, error)) {
        become_python(cli, error);
    }
    while (path_count > 0) {
        gs_text_free(&paths[--path_count]);
    }
    return NULL;
}
