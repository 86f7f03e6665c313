/* Handing a command to the Python worker, and making a report of how it ended. */
#include "cleanup.h"
#include "commands.h"
#include "launch.h"
#include "report/amend.h"
#include "report/coverage.h"
#include "report/query.h"
#include "supervise.h"

#include <stdlib.h>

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

/* A worker that left no outcome is judged by what it was doing. */
static void interpret_death(const gs_cli *cli, const gs_worker *worker, result *run) {
    const char *advice = "";
    if (worker->stop == GS_STOP_INTERRUPTION) {
        run->kind = INTERRUPTED;
    } else if (gs_note_is(&worker->progress, "eager")) {
        run->kind = REFUSED;
        advice = ". No compiled code was running.";
    } else if (gs_note_is(&worker->progress, "") && worker->stop != GS_STOP_TIMEOUT) {
        run->kind = MISSING;
        advice = ". Set GRADSAN_PYTHON to a Python 3.10 or later with PyTorch.";
    } else {
        run->kind = CUT_SHORT;
    }
    run->reason = gs_json_format(cli->doc, "%s%s", run->reason, advice);
}

static void interpret(const gs_cli *cli, const gs_worker *worker, result *run) {
    const char *timeout = gs_cli_option(cli, "timeout");
    const char *limit = timeout ? gs_json_format(cli->doc, "%s s (--timeout)", timeout) : "";
    run->reason = gs_worker_failure(cli->doc, worker, limit);
    switch (gs_worker_outcome_of(worker)) {
    case GS_WORKER_DONE:
        run->kind = DONE;
        break;
    case GS_WORKER_USAGE:
        run->kind = REFUSED;
        break;
    case GS_WORKER_MISSING:
        run->kind = MISSING;
        break;
    case GS_WORKER_BUG:
        run->kind = CUT_SHORT;
        break;
    default:
        interpret_death(cli, worker, run);
    }
}

static bool run_worker(gs_cli *cli, const char *command, const gs_option *options, size_t count,
                       result *run, gradsan_error *error) {
    const char *scratch = gs_cli_scratch(error), *timeout = gs_cli_option(cli, "timeout");
    gs_worker worker;
    if (!scratch ||
        !gs_worker_prepare(&worker, scratch, timeout ? strtod(timeout, NULL) : 0, error)) {
        return false;
    }
    char **arguments = gs_worker_arguments(cli, command, worker.folder, options, count, error);
    bool ran = arguments && gs_supervise(&worker, arguments, error);
    free(arguments);
    if (ran) {
        interpret(cli, &worker, run);
        run->published = gs_worker_report(cli->doc, &worker, error);
    }
    gs_worker_free(&worker);
    return ran && (run->published || run->kind != DONE);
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
