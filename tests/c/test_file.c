#include "io/file.h"

#include "check.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static gradsan_error error;

static bool write_text(const char *path, const char *text) {
    return gs_file_write(path, text, strlen(text), &error);
}

static bool holds(const char *path, const char *expected) {
    gs_text text = {0};
    bool same = gs_file_read(path, 100, &text, &error) && strcmp(text.data, expected) == 0;
    gs_text_free(&text);
    return same;
}

/* Removes the working folder's files, and counts them. */
static int clear_folder(void) {
    int count = 0;
    DIR *folder = opendir(".");
    if (folder) {
        for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
            count += unlink(entry->d_name) == 0;
        }
        (void)closedir(folder);
    }
    return count;
}

static void test_replacing_keeps_links_and_permissions(void) {
    struct stat status;
    CHECK(symlink("é file", "link") == 0);
    CHECK(write_text("link", "") && holds("é file", ""));
    CHECK(chmod("é file", 0640) == 0);
    CHECK(write_text("link", "second") && holds("é file", "second"));
    CHECK(lstat("link", &status) == 0 && S_ISLNK(status.st_mode));
    CHECK(stat("link", &status) == 0 && (status.st_mode & 0777) == 0640);
    CHECK(clear_folder() == 2);
}

static void test_a_failed_write_leaves_the_old_file(void) {
    struct rlimit before;
    CHECK(write_text("report", "old") && getrlimit(RLIMIT_FSIZE, &before) == 0);
    (void)signal(SIGXFSZ, SIG_IGN);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, before.rlim_max}) == 0);
    bool written = write_text("report", "more than four bytes");
    CHECK(setrlimit(RLIMIT_FSIZE, &before) == 0);
    CHECK(!written && error.status == GRADSAN_IO_ERROR);
    CHECK(holds("report", "old"));
    CHECK(clear_folder() == 1);
}

static void test_a_fifo_is_written_in_place(void) {
    char bytes[8] = "";
    CHECK(mkfifo("fifo", 0600) == 0);
    CHECK(gs_file_can_write("fifo", &error)); /* It would hang if it opened the FIFO. */
    int reader = open("fifo", O_RDONLY | O_NONBLOCK);
    CHECK(write_text("fifo", "through"));
    CHECK(read(reader, bytes, sizeof bytes - 1) == 7 && strcmp(bytes, "through") == 0);
    (void)close(reader);
    CHECK(clear_folder() == 1);
}

static void test_redirected_output_is_continued(void) {
    int saved = dup(STDOUT_FILENO);
    int log = open("log", O_WRONLY | O_CREAT, 0600);
    CHECK(write(log, "one ", 4) == 4 && dup2(log, STDOUT_FILENO) >= 0);
    CHECK(write_text("/dev/stdout", "two"));
    CHECK(dup2(saved, STDOUT_FILENO) >= 0 && close(saved) == 0 && close(log) == 0);
    CHECK(holds("log", "one two"));
    CHECK(clear_folder() == 1);
}

static void test_the_probe_agrees_and_changes_nothing(void) {
    static const char *const refused[] = {"", ".", "absent/report", "kept/report", "loop"};
    CHECK(write_text("kept", "old") && symlink("loop", "loop") == 0);
    CHECK(gs_file_can_write("kept", &error) && gs_file_can_write("new", &error));
    for (size_t i = 0; i < GS_COUNT(refused); i++) {
        CHECK(!gs_file_can_write(refused[i], &error) && strstr(error.message, refused[i]));
        CHECK(!write_text(refused[i], "new"));
    }
    CHECK(holds("kept", "old"));
    CHECK(clear_folder() == 2);
}

static void test_reading_refuses_with_the_cause(void) {
    gs_text text = {0};
    CHECK(!gs_file_read("absent", 10, &text, &error) && strstr(error.message, "absent"));
    CHECK(!gs_file_read(".", 10, &text, &error) && strstr(error.message, "directory"));
    CHECK(write_text("four", "1234"));
    CHECK(!gs_file_read("four", 3, &text, &error) && strstr(error.message, "larger than 3"));
    CHECK(gs_file_read("four", 4, &text, &error) && text.length == 4);
    gs_text_free(&text);
    CHECK(clear_folder() == 1);
}

int main(void) {
    char folder[] = "test_file.XXXXXX";
    if (!CHECK(mkdtemp(folder) && chdir(folder) == 0)) {
        return check_result();
    }
    test_replacing_keeps_links_and_permissions();
    test_a_failed_write_leaves_the_old_file();
    test_a_fifo_is_written_in_place();
    test_redirected_output_is_continued();
    test_the_probe_agrees_and_changes_nothing();
    test_reading_refuses_with_the_cause();
    CHECK(chdir("..") == 0 && rmdir(folder) == 0);
    return check_result();
}
