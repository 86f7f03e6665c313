#include "experiment/table.h"

#include "experiment/audit.h"
#include "experiment/commands.h"
#include "experiment/sides/commands.h"
#include "experiment/versions.h"

#include <string.h>

static const struct {
    const char *name;
    gs_procedure *procedure;
} EXPERIMENTS[] = {
    {"audit", gs_audit},         {"versions", gs_versions},       {"check", gs_check_command},
    {"fix", gs_fix_command},     {"cures", gs_cures_command},     {"converge", gs_converge_command},
    {"guard", gs_guard_command}, {"compare", gs_compare_command}, {"record", gs_record_command},
    {"match", gs_match_command},
};

gs_experiment *gs_experiment_new(const char *name, const char *options_json, gradsan_error *error) {
    for (size_t i = 0; i < GS_COUNT(EXPERIMENTS); i++) {
        if (strcmp(EXPERIMENTS[i].name, name) == 0) {
            return gs_experiment_start(EXPERIMENTS[i].procedure, options_json, error);
        }
    }
    gs_fail(error, GRADSAN_BAD_ARGUMENT, "there is no experiment '%s'", name);
    return NULL;
}
