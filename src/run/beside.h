/* A process that works beside a job, which must not notice it.
 *
 * It runs under a keeper, `gradsan --beside JOB PROGRAM WORD...`, which is nobody's child. The
 * standard input of both is a socket, whose other end the job has. They have no other file of the
 * job's, and none of its terminal's signals. */
#ifndef GS_RUN_BESIDE_H
#define GS_RUN_BESIDE_H

#include "gradsan.h"

#include <sys/types.h>

/* In the job. Starts the keeper with these words and variables, both of which end with NULL, and
 * returns the socket, or -1. No SIGCHLD follows, and `wait` finds nothing, unless the caller is the
 * process that adopts orphans. */
int32_t gs_beside_start(char *const *words, char *const *variables, gradsan_error *error);

/* In the keeper. Runs the program at a low priority, as the first to die if memory runs out,
 * and kills it once the socket is closed or the job is gone. If it ends before that, the last byte
 * on the socket is the signal that ended it, or else UINT8_MAX. */
void gs_beside_keep(pid_t job, char *const *words);

/* In the program. From now on, an allocation fails if it would take the process more than `bytes`
 * beyond what it has now. */
void gs_beside_confine(int64_t bytes);

#endif
