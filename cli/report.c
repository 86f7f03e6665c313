/* `gradsan report`: merges saved reports. */
#include "report/report.h"
#include "cli.h"
#include "report/failure.h"
#include "report/ranks.h"

gs_json *gs_cli_report(gs_cli *cli, gradsan_error *error) {
    const gs_json *paths = gs_cli_values(cli, "files", gs_json_array(cli->doc));
    gs_json *reports = gs_json_array(cli->doc);
    for (size_t i = 0; i < gs_json_count(paths); i++) {
        const char *path = gs_json_as_string(gs_json_at(paths, i), "");
        gs_json *report = gs_report_load(cli->doc, path, error);
        if (!report) {
            return NULL;
        }
        /* Earlier releases stored a job that failed as a pass. */
        gs_ranks_excuse(cli->doc, report);
        gs_report_note_exit(cli->doc, report);
        gs_json_push(cli->doc, reports, report);
    }
    gs_json *merged = gs_report_merge_list(cli->doc, reports);
    if (!merged) {
        gs_no_memory(error);
        return NULL;
    }
    gs_ranks_demand(cli->doc, merged);
    return merged;
}
