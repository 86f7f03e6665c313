/* The gradsan executable: parses, probes, runs one command, and delivers its report. */
#include "cleanup.h"
#include "commands.h"
#include "help.h"
#include "io/file.h"
#include "job/folder.h"
#include "parse.h"
#include "paths.h"
#include "render/actions.h"
#include "render/saved.h"
#include "report/accept.h"
#include "run/beside.h"
#include "stale.h"
#include "terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Prints and frees the text. A reader that has gone, such as `head`, is no failure. */
static bool print(int descriptor, gs_text *text) {
    gradsan_error error;
    bool printed = !text->failed || gs_no_memory(&error);
    int code = printed ? gs_write_all(descriptor, text->data, text->length) : 0;
    if (code != 0 && code != EPIPE) {
        printed = gs_fail(&error, GRADSAN_IO_ERROR, "cannot print: %s", strerror(code));
    }
    if (!printed) {
        gs_complain(error.message);
    }
    gs_text_free(text);
    return printed;
}

/* Saves each file and prints the text, even if one of them fails. */
static bool deliver(const gs_cli *cli, const gs_json *report) {
    bool delivered = true, stdout_taken = false;
    for (size_t i = 0; i < GS_COUNT(gs_saved_formats); i++) {
        const char *path = gs_cli_option(cli, gs_saved_formats[i].flag);
        gradsan_error error;
        stdout_taken = stdout_taken || (path && gs_is_stdout(path));
        if (path && !gs_report_save(report, gs_saved_formats[i].format, path, &error)) {
            gs_complain(error.message);
            delivered = false;
        }
    }
    gs_text text = {0};
    if (!stdout_taken) {
        gs_style style = {gs_wants_colour(STDOUT_FILENO), gs_terminal_width(STDOUT_FILENO)};
        gs_report_render(&text, report, GS_REPORT_TEXT, &style);
        delivered = print(STDOUT_FILENO, &text) && delivered;
    }
    gs_tell_actions(&text, report);
    (void)print(STDERR_FILENO, &text);
    return delivered;
}

/* Adds the options that `Next:` repeats, and that the command's own report does not know. */
static void note_options(const gs_cli *cli, gs_json *report) {
    const char *device = gs_cli_option(cli, "device");
    gs_json *invocation = gs_json_get(report, "invocation");
    if (device || (gs_cli_option(cli, "writable") && !gs_json_count(invocation))) {
        invocation = gs_json_set(cli->doc, report, "invocation", gs_json_object(cli->doc));
    }
    if (device) {
        gs_json_set_string(cli->doc, invocation, "device", device);
    }
    if (gs_cli_option(cli, "writable")) {
        gs_json_set(cli->doc, invocation, "writable",
                    gs_cli_values(cli, "writable", gs_json_array(cli->doc)));
    }
}

static gs_json *make_report(gs_cli *cli, gradsan_error *error) {
    const char *baseline = cli->command->accepts ? gs_cli_option(cli, "baseline") : NULL;
    if (!gs_cli_probe_paths(cli, error)) {
        return NULL;
    }
    cli->baseline = baseline ? gs_accept_load(cli->doc, baseline, error) : NULL;
    gs_json *report = !baseline || cli->baseline ? cli->command->handler(cli, error) : NULL;
    if (!report) {
        return NULL;
    }
    gs_accept(cli->doc, report, cli->baseline);
    note_options(cli, report);
    if (gs_cli_option(cli, "strict")) {
        gs_json_set_bool(cli->doc, report, "strict", true);
    }
    return report;
}

static int run_command(gs_cli *cli) {
    gs_cli_mark_stale(cli, true);
    gradsan_error error = {0};
    gs_json *report = make_report(cli, &error);
    bool strict = gs_cli_option(cli, "strict") != NULL;
    if (report && gs_json_failed(cli->doc)) {
        gs_no_memory(&error);
        report = NULL;
    }
    if (!report || cli->complaint) {
        gs_complain(cli->complaint ? cli->complaint : error.message);
    }
    if (!report || !deliver(cli, report)) {
        return GS_EXIT_USAGE;
    }
    if (cli->status != 0) {
        return cli->status;
    }
    return cli->command->exits_by_verdict
               ? gs_verdict_exit_status(gs_unaccepted_verdict(report), strict)
               : gs_report_exit_status(report, strict);
}

static bool print_help(int descriptor, const gs_command *command) {
    gs_text text = {0};
    gs_help(&text, command, gs_terminal_width(descriptor));
    return print(descriptor, &text);
}

static int serve(gs_cli *cli, char **words) {
    gradsan_error error = {0};
    gs_text version = {0};
    if (strcmp(words[0], "--resume") == 0 && words[1] && words[2] && words[3]) {
        gs_cli_resume(cli, words + 1, &error);
        gs_complain(error.message);
        return GS_EXIT_USAGE;
    }
    if (strcmp(words[0], "--guard") == 0 && words[1]) {
        gs_cli_guard(cli, words + 1);
    }
    if (strcmp(words[0], "--beside") == 0 && words[1] && words[2]) {
        gs_beside_keep((pid_t)strtol(words[1], NULL, 10), words + 2);
        return 0;
    }
    switch (gs_cli_parse(cli, words, &error)) {
    case GS_REQUEST_COMMAND:
        return run_command(cli);
    case GS_REQUEST_HELP:
        return print_help(STDOUT_FILENO, cli->command) ? 0 : GS_EXIT_USAGE;
    case GS_REQUEST_VERSION:
        gs_text_format(&version, "gradsan %s\n", gradsan_version());
        return print(STDOUT_FILENO, &version) ? 0 : GS_EXIT_USAGE;
    default:
        gs_cli_mark_stale(cli, false);
        gs_complain(error.message);
        (void)fprintf(stderr, "See `gradsan %s%s--help`.\n", cli->command ? cli->command->name : "",
                      cli->command ? " " : "");
        return GS_EXIT_USAGE;
    }
}

/* If a standard stream is closed, the next file to be opened would take its place. */
static void fill_standard_streams(void) {
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++) {
        if (fcntl(descriptor, F_GETFD) < 0) {
            (void)open("/dev/null", O_RDWR);
        }
    }
}

/* DeepSpeed and torch.distributed.launch put this first among the arguments of what they start. */
static bool is_launchers(const char *word) {
    return strncmp(word, "--local_rank=", strlen("--local_rank=")) == 0 ||
           strncmp(word, "--local-rank=", strlen("--local-rank=")) == 0;
}

int main(int count, char **words) {
    fill_standard_streams();
    gs_complain_without_secrets_of(words);
    void (*on_broken_pipe)(int) = signal(SIGPIPE, SIG_IGN);
    gs_folder_leave(); /* What we start is ours, also below another `run`. */
    if (count < 2) {
        (void)print_help(STDERR_FILENO, NULL);
        return GS_EXIT_USAGE;
    }
    gs_cli cli = {.words = words,
                  .launcher_flag = count > 2 && is_launchers(words[1]) ? words[1] : NULL,
                  .on_broken_pipe = on_broken_pipe,
                  .options = calloc((size_t)count, sizeof(gs_option)),
                  .doc = gs_json_doc_new()};
    int status = GS_EXIT_USAGE;
    if (cli.options && cli.doc) {
        status = serve(&cli, words + 1 + (cli.launcher_flag != NULL));
    } else {
        gs_complain("out of memory");
    }
    gs_json_doc_free(cli.doc);
    free(cli.options);
    gs_cleanup_finish();
    return status;
}
