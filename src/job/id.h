/* The ids that tell one job's ranks from another's. */
#ifndef GS_JOB_ID_H
#define GS_JOB_ID_H

#include "json/json.h"

enum { GS_ID_SIZE = 17 };

/* An id that no other job has. */
void gs_new_id(char id[GS_ID_SIZE]);

/* One that is made of the values of those variables that are set. False, and no id, unless the
 * first is. NULL ends the names. */
bool gs_id_from_variables(const char *const *names, char id[GS_ID_SIZE]);

/* Gives a `job` to those `parts` whose ranks have none, as when a shell script sets RANK. `parts`
 * are the reports of the processes of the run `id`, in the order in which they began.
 *
 * A process that began while another of its rank was running is in that one's job. Otherwise the
 * nth process of each rank is in the nth job. But if the run lacks some rank altogether, that may
 * be on another machine, which could not come to the same id; so these get none. */
void gs_assign_jobs(gs_json_doc *doc, const char *folder, const gs_json *parts, const char *id);

#endif
