#include "monitor.h"

#include "job/folder.h"
#include "job/gather.h"
#include "job/processes.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Importing PyTorch takes longer than the ticks between two scans. */
enum { TICK_MS = 100, TICKS_A_SCAN = 3, TICKS_A_SAVE = 10, INHERITED_DESCRIPTORS = 1024 };

static void withdraw(void) {
    sigset_t all;
    (void)sigfillset(&all);
    (void)sigprocmask(SIG_SETMASK, &all, NULL);
    for (int descriptor = 0; descriptor < INHERITED_DESCRIPTORS; descriptor++) {
        (void)close(descriptor);
    }
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++) {
        (void)open("/dev/null", O_RDWR);
    }
}

/* The top process saves the report itself, but only for news of its own. */
static void save_news(const char *folder, struct timespec *saved) {
    struct stat status;
    if (stat(folder, &status) != 0 || memcmp(&status.st_mtim, saved, sizeof *saved) == 0) {
        return;
    }
    *saved = status.st_mtim;
    gs_json_doc *doc = gs_json_doc_new();
    if (gs_json_count(gs_folder_names(doc, folder, ".record"))) {
        gs_job_publish_progress(folder);
    }
    gs_json_doc_free(doc);
}

static _Noreturn void keep(const char *folder, pid_t top) {
    withdraw();
    gs_process_scan scan = {.folder = folder, .top = top};
    struct timespec saved = {0};
    for (unsigned tick = 1; gs_process_lives(top) && gs_folder_has(folder, "settings"); tick++) {
        if (tick % TICKS_A_SCAN == 0) {
            gs_process_scan_run(&scan);
        }
        if (tick % TICKS_A_SAVE == 0) {
            save_news(folder, &saved);
        }
        (void)poll(NULL, 0, TICK_MS);
    }
    gs_process_scan_free(&scan);
    save_news(folder, &saved);
    gs_folder_remove(folder);
    _exit(0);
}

bool gs_monitor_start(const char *folder, gradsan_error *error) {
    pid_t top = getpid(), middle = fork();
    if (middle == 0) {
        (void)setsid();
        pid_t monitor = fork();
        if (monitor == 0) {
            keep(folder, top);
        }
        _exit(monitor < 0);
    }
    int status = 0;
    if (middle > 0) {
        (void)waitpid(middle, &status, 0);
    }
    return (middle > 0 && status == 0) ||
           gs_fail(error, GRADSAN_IO_ERROR, "cannot start a process: %s", strerror(EAGAIN));
}
