/* Handing a command to the Python worker, and making a report of how it ended. */
#include "cleanup.h"
#include "commands.h"
#include "launch.h"
#include "report/amend.h"
#include "report/coverage.h"
#include "report/query.h"
#include "supervise.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

/* What came of one run of the worker. Its texts belong to the invocation's document. */
typedef struct result {
    enum {
        DONE,
        REFUSED,   /* the input, or the user's eager program, is to blame */
        MISSING,   /* there is no usable Python or PyTorch */
        CUT_SHORT, /* nobody can vouch for the result */
        INTERRUPTED
    } kind;
    const char *reason; /* unless it is done */
    gs_json *published; /* or NULL */
} result;

static void describe_ending(gs_text *out, const gs_cli *cli, const gs_ending *ending) {
    int status = ending->wait_status;
    if (ending->cause == GS_ENDED_BY_INTERRUPTION) {
        gs_text_add(out, "interrupted");
    } else if (ending->cause == GS_ENDED_BY_TIMEOUT) {
        gs_text_format(out, "timed out after %s s (--timeout)", gs_cli_option(cli, "timeout"));
    } else if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
        gs_text_add(out, "Python was killed, perhaps for want of memory,");
    } else if (WIFSIGNALED(status)) {
        gs_text_format(out, "Python crashed (%s)", strsignal(WTERMSIG(status)));
    } else {
        gs_text_format(out, "Python exited with status %d", WEXITSTATUS(status));
    }
    const char *activity = ending->progress.message;
    gs_text_format(out, " while %s", activity[0] ? activity : "starting up");
}

static void interpret(const gs_cli *cli, const gs_ending *ending, result *run) {
    const gs_note *outcome = &ending->outcome, *progress = &ending->progress;
    gs_text reason = {0};
    if (gs_note_is(outcome, "done")) {
        run->kind = DONE;
    } else if (gs_note_is(outcome, "bug")) {
        run->kind = CUT_SHORT;
        gs_text_format(&reason, "gradsan itself failed, which is a bug: %s", outcome->message);
    } else if (!gs_note_is(outcome, "")) {
        run->kind = gs_note_is(outcome, "missing") ? MISSING : REFUSED;
        gs_text_add(&reason, outcome->message);
    } else {
        describe_ending(&reason, cli, ending);
        if (ending->cause == GS_ENDED_BY_INTERRUPTION) {
            run->kind = INTERRUPTED;
        } else if (gs_note_is(progress, "eager")) {
            run->kind = REFUSED;
            gs_text_add(&reason, ". No compiled code was running.");
        } else if (gs_note_is(progress, "") && ending->cause == GS_ENDED_BY_ITSELF) {
            run->kind = MISSING;
            gs_text_add(&reason, ". Set GRADSAN_PYTHON to a Python 3.10 or later with PyTorch.");
        } else {
            run->kind = CUT_SHORT;
        }
    }
    run->reason = gs_json_as_string(gs_json_string(cli->doc, reason.data), "no cause was given");
    gs_text_free(&reason);
}

static bool make_folder(char folder[PATH_MAX], gradsan_error *error) {
    const char *scratch = gs_cli_scratch(error);
    if (!scratch) {
        return false;
    }
    (void)snprintf(folder, PATH_MAX, "%s/job-XXXXXX", scratch);
    return mkdtemp(folder) || gs_fail(error, GRADSAN_IO_ERROR, "cannot make a folder in %s: %s",
                                      scratch, strerror(errno));
}

static bool run_worker(gs_cli *cli, const char *command, const gs_option *options, size_t count,
                       result *run, gradsan_error *error) {
    char folder[PATH_MAX];
    char **arguments = make_folder(folder, error)
                           ? gs_worker_arguments(cli, command, folder, options, count, error)
                           : NULL;
    if (!arguments) {
        return false;
    }
    const char *timeout = gs_cli_option(cli, "timeout");
    gs_ending ending = {0};
    bool ran = gs_supervise(arguments, folder, timeout ? strtod(timeout, NULL) : 0, &ending, error);
    free(arguments);
    if (!ran) {
        return false;
    }
    interpret(cli, &ending, run);
    gs_note_free(&ending.progress);
    gs_note_free(&ending.outcome);

    gs_text json = {0};
    bool published = gs_worker_file_read(folder, "report", &json);
    if (published) {
        run->published = gs_json_parse(cli->doc, json.data, json.length, error);
    } else if (run->kind == DONE) {
        gs_fail(error, GRADSAN_IO_ERROR, "the worker's result has vanished from %s", folder);
    }
    gs_text_free(&json);
    return run->published || run->kind != DONE;
}

static gs_json *fail_with(const result *run, gradsan_error *error) {
    gs_fail(error, run->kind == MISSING ? GRADSAN_UNAVAILABLE : GRADSAN_BAD_ARGUMENT, "%s",
            run->reason);
    return NULL;
}

gs_json *gs_cli_call_worker(gs_cli *cli, const char *command, const gs_option *options,
                            size_t count, gradsan_error *error) {
    result run = {0};
    if (!run_worker(cli, command, options, count, &run, error)) {
        return NULL;
    }
    return run.kind == DONE && !gs_cleanup_interruption() ? run.published : fail_with(&run, error);
}

static gs_json *report_of_nothing(gs_cli *cli) {
    const char *subject = gs_cli_option(cli, gs_cli_option(cli, "case") ? "case" : "script");
    gs_json *report = gs_report_new(cli->doc, cli->command->name, subject);
    if (gs_is(report, "command", "check")) {
        gs_json_set(cli->doc, report, "coverage", gs_coverage_new(cli->doc, NULL, 0, 0));
    }
    return report;
}

/* The reason may quote the script, and is stored without the values of these words. */
static void note_script(const gs_cli *cli, gs_json *report) {
    if (gs_cli_option(cli, "script") && !gs_has(report, "invocation")) {
        gs_json *words = gs_cli_values(cli, "script", gs_json_array(cli->doc));
        gs_json *invocation = gs_json_set(cli->doc, report, "invocation", gs_json_object(cli->doc));
        gs_json_set(cli->doc, invocation, "script", gs_cli_values(cli, "arguments", words));
    }
}

gs_json *gs_cli_delegate(gs_cli *cli, gradsan_error *error) {
    const char *command = cli->command->name;
    result run = {0};
    if (!run_worker(cli, command, cli->options, cli->option_count, &run, error)) {
        return NULL;
    }
    if (run.kind == DONE) {
        return run.published;
    }
    gs_json *report = run.published;
    if (run.kind == CUT_SHORT) {
        report = report ? report : report_of_nothing(cli);
    } else {
        cli->complaint = run.reason; /* It may hold the user's traceback, too long for `error`. */
    }
    if (!report) {
        return fail_with(&run, error);
    }
    note_script(cli, report);
    gs_report_cut_short(cli->doc, report, run.reason);
    if (gs_report_verdict(report) == GRADSAN_FAULT) {
        gs_text note = {0};
        gs_text_format(&note, "Cut short: %s", run.reason);
        gs_report_take_note(cli->doc, report, &note);
    }
    if (run.kind != CUT_SHORT) {
        cli->status = GS_EXIT_USAGE;
    }
    return report;
}
