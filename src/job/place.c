#include "job/place.h"

#include "io/file.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_DIGITS = 9 };

/* The innermost launcher comes first: srun may start mpirun's daemons, and either may start
 * torchrun. sbatch sets SLURM_PROCID and SLURM_NTASKS for a lone process too, but no step's size.
 */
static const struct {
    gs_launcher launcher;
    const char *rank, *world;
    const char *job[4]; /* the same for each rank, and not for the next job */
} VARIABLES[] = {{GS_LAUNCHER_TORCH, "RANK", "WORLD_SIZE", {"TORCHELASTIC_RUN_ID"}},
                 {GS_LAUNCHER_MPI,
                  "OMPI_COMM_WORLD_RANK",
                  "OMPI_COMM_WORLD_SIZE",
                  {"PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"}},
                 {GS_LAUNCHER_MPI, "PMI_RANK", "PMI_SIZE", {NULL}},
                 {GS_LAUNCHER_SLURM,
                  "SLURM_PROCID",
                  "SLURM_STEP_NUM_TASKS",
                  {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"}}};

/* -1 unless the variable holds a whole number. */
static int64_t number_in(const char *name) {
    const char *text = getenv(name);
    size_t digits = text ? strspn(text, "0123456789") : 0;
    return digits && digits <= MOST_DIGITS && !text[digits] ? strtoll(text, NULL, 10) : -1;
}

gs_launcher gs_find_place(int64_t *rank, int64_t *world) {
    for (size_t i = 0; i < GS_COUNT(VARIABLES); i++) {
        int64_t own = number_in(VARIABLES[i].rank), all = number_in(VARIABLES[i].world);
        /* Under torchrun a lone rank is one too, so that a file's name does not depend on size. */
        bool elastic = VARIABLES[i].launcher == GS_LAUNCHER_TORCH &&
                       (getenv("LOCAL_RANK") || getenv("TORCHELASTIC_RUN_ID"));
        if (own >= 0 && own < all && (all > 1 || elastic)) {
            *rank = own;
            *world = all;
            return VARIABLES[i].launcher;
        }
    }
    return GS_LAUNCHER_NONE;
}

/* An outer launcher speaks for the job if it started as many ranks, as when a script copies
 * SLURM_PROCID to RANK. Otherwise each machine may have been started by another. */
bool gs_find_job(char id[GS_ID_SIZE]) {
    int64_t rank = -1, world = 0;
    bool is_rank = gs_find_place(&rank, &world) != GS_LAUNCHER_NONE;
    for (size_t i = 0; is_rank && i < GS_COUNT(VARIABLES); i++) {
        if (number_in(VARIABLES[i].world) == world && gs_id_from_variables(VARIABLES[i].job, id)) {
            return true;
        }
    }
    return false;
}

void gs_add_ranked_path(gs_text *out, const char *path, int64_t rank) {
    if (gs_file_is_stream(path)) {
        gs_text_add(out, path);
        return;
    }
    const char *name = gs_base_name(path);
    const char *dot = strrchr(name, '.'), *extension = dot && dot > name ? dot : strchr(name, '\0');
    gs_text_format(out, "%.*s.rank%lld%s", (int)(extension - path), path, (long long)rank,
                   extension);
}
