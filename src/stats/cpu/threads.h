/* Sharing work among threads. */
#ifndef GS_STATS_CPU_THREADS_H
#define GS_STATS_CPU_THREADS_H

/* Calls `work` on up to so many threads, and waits for them.
 * The caller works too, so all is done even if no thread can be started. */
void gs_run_threads(void *(*work)(void *), void *shared, int threads);

#endif
