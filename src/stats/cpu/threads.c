#include "stats/cpu/threads.h"

#include <pthread.h>

#include "stats/cpu/kernels.h"

void gs_run_threads(void *(*work)(void *), void *shared, int threads) {
    pthread_t started[GS_MAX_THREADS];
    int count = 0;
    while (count + 1 < threads && pthread_create(&started[count], NULL, work, shared) == 0) {
        count++;
    }
    work(shared);
    while (count > 0) {
        pthread_join(started[--count], NULL);
    }
}
