/* `gradsan audit`: runs each case of the catalogue, and each program of the sweep, as a task.
 *
 * Its options are those of experiment/task.h, and these, which are spelled:
 *
 *     catalogue       the file of known faults
 *     baseline_path   an earlier audit, or nothing
 *
 * It also asks for these. The result is the report.
 *
 *     load              imports PyTorch. Answers with {can_fork, producers, normalisers, offsets},
 *                       of which the last three span the sweep
 *     study_processor   does once what each task on a CPU would */
#ifndef GS_EXPERIMENT_AUDIT_H
#define GS_EXPERIMENT_AUDIT_H

#include "experiment/experiment.h"

gs_procedure gs_audit;

#endif
