/* `gradsan demo`: the story with the installed PyTorch or, without one, with the model in C. */
#include "cli.h"
#include "model/story.h"
#include "report/amend.h"

gs_json *gs_cli_demo(gs_cli *cli, gradsan_error *error) {
    gs_json *report = gs_cli_delegate(cli, error);
    if (report || error->status != GRADSAN_UNAVAILABLE) {
        return report;
    }
    cli->complaint = NULL;
    report = gs_demo_model_report(cli->doc, error);
    if (report) {
        gs_text note = {0};
        gs_text_format(&note, "PyTorch was not used: %s", error->message);
        gs_report_take_note(cli->doc, report, &note);
    }
    return report;
}
