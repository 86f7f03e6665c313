/* `gradsan report`: merges saved reports. */
#include "report/report.h"
#include "cli.h"
#include "report/ranks.h"

#include <stdlib.h>
#include <string.h>

gs_json *gs_cli_report(gs_cli *cli, gradsan_error *error) {
    gs_json **reports = calloc(cli->option_count, sizeof *reports);
    bool loaded = reports || gs_no_memory(error);
    size_t count = 0;
    for (size_t i = 0; reports && loaded && i < cli->option_count; i++) {
        if (strcmp(cli->options[i].name, "files") == 0) {
            reports[count] = gs_report_load(cli->doc, cli->options[i].value, error);
            loaded = reports[count++] != NULL;
        }
    }
    gs_json *merged = loaded ? gs_report_merge(cli->doc, reports, count) : NULL;
    if (loaded && !merged) {
        gs_no_memory(error);
    }
    if (merged) {
        gs_ranks_demand(cli->doc, merged);
    }
    free(reports);
    return merged;
}
