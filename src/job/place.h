/* A process's place in a job of several, as its launcher tells it through the environment. */
#ifndef GS_JOB_PLACE_H
#define GS_JOB_PLACE_H

#include "base/text.h"
#include "job/id.h"

typedef enum gs_launcher {
    GS_LAUNCHER_NONE,
    GS_LAUNCHER_TORCH, /* torchrun, DeepSpeed, accelerate, or whatever sets their variables */
    GS_LAUNCHER_MPI,
    GS_LAUNCHER_SLURM
} gs_launcher;

/* Sets the rank and the number of ranks, unless there is no launcher. */
gs_launcher gs_find_place(int64_t *rank, int64_t *world);

/* The id that the launcher's variables give each rank of this process's job. False if there is
 * none.
 */
bool gs_find_job(char id[GS_ID_SIZE]);

/* Appends the path with ".rankN" before its extension. A stream, such as a FIFO, keeps its name. */
void gs_add_ranked_path(gs_text *out, const char *path, int64_t rank);

#endif
