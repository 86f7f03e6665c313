/* The file guard: a program sees under it what it would see in a copy of its folder. */
#include "run/linux.h"

#include "run/guard.h"

#include "check.h"
#include "io/file.h"
#include "job/folder.h"
#include "run/changes.h"

#include "file_operations.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <sys/xattr.h>

enum { SEEDS = 200, PREPARING = 120, OPERATIONS = 150, NOBODY = 65534, MANY_FILES = 1500 };

static char scratch[] = "/tmp/gradsan-test-XXXXXX";
static char *const nothing[] = {NULL};

static const char *folder_named(const char *name) {
    static char paths[8][SHORT];
    static unsigned turn;
    char *path = paths[turn++ % GS_COUNT(paths)];
    (void)snprintf(path, SHORT, "%s/%s", scratch, name);
    gs_folder_remove(path);
    CHECK(mkdir(path, 0755) == 0);
    return path;
}

static event_log *new_log(void) {
    return mmap(NULL, sizeof(event_log), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

static bool are_equal(const event_log *a, const event_log *b) {
    size_t same = 0, line = 0;
    for (; same < a->length && a->text[same] == b->text[same]; same++) {
        line = a->text[same] == '\n' ? same : line;
    }
    if (same < a->length || a->length != b->length) {
        (void)fprintf(stderr, "%.*s\n  against%.*s\n", (int)(same - line) + 60, a->text + line,
                      (int)(same - line) + 60, b->text + line);
    }
    return same == a->length && a->length == b->length;
}

static int guarded(int (*start)(void *), void *context, char *const *writable,
                   gradsan_error *error) {
    int status = -1;
    gs_guard guard = {folder_named("store"), writable, start, context};
    return gs_guard_run(&guard, &status, error) ? status : -1;
}

static void act(actor *self, int count) {
    CHECK(chdir(self->root) == 0);
    (void)umask(022);
    for (int i = 0; i < count; i++) {
        operate(self);
    }
    say(self->log, "\nin the end: ");
    say_tree(self->log, ".", false);
}

static int act_at_random(void *self) {
    act(self, OPERATIONS);
    return 0;
}

static void test_random_operations(unsigned seeds) {
    event_log *logs[] = {new_log(), new_log(), new_log(), new_log()};
    for (unsigned seed = 0; seed < seeds; seed++) {
        const char *original = folder_named("real"), *copy = folder_named("copy");
        act(&(actor){seed, logs[0], original}, PREPARING);
        act(&(actor){seed, logs[0], copy}, PREPARING);
        for (size_t i = 0; i < GS_COUNT(logs); i++) {
            logs[i]->length = 0;
        }
        say_tree(logs[0], original, true);
        CHECK(guarded(act_at_random, &(actor){~seed, logs[2], original}, nothing, NULL) == 0);
        say_tree(logs[1], original, true);
        act(&(actor){~seed, logs[3], copy}, OPERATIONS);
        if (!CHECK(are_equal(logs[0], logs[1])) || !CHECK(are_equal(logs[2], logs[3]))) {
            (void)fprintf(stderr, "with seed %u\n", seed);
        }
    }
}

static void put(const char *path, const char *text) {
    CHECK(gs_file_write(path, text, strlen(text), NULL));
}

static bool holds(const char *path, const char *text) {
    gs_text found = {0};
    bool same = gs_file_read(path, SHORT, &found, NULL) && strcmp(found.data, text) == 0;
    gs_text_free(&found);
    return same;
}

static void make_many(const char *prefix) {
    for (int i = 0; i < MANY_FILES; i++) {
        char name[SHORT];
        (void)snprintf(name, sizeof name, "%s-with-a-name-that-takes-room-%d", prefix, i);
        CHECK(mknod(name, S_IFREG | 0600, 0) == 0);
    }
}

static int count_entries(DIR *listing, bool removes) {
    int count = 0;
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        count += removes ? unlink(entry->d_name) == 0 : 1;
    }
    return count;
}

/* Each takes many calls, and the first listing begins before the folder has changed. */
static int list_while_removing(void *unused) {
    (void)unused;
    DIR *listing = opendir(".");
    CHECK(listing && count_entries(listing, true) == MANY_FILES);
    make_many("own");
    make_many("real");
    for (int round = 0; listing && round < 3; round++) {
        rewinddir(listing);
        CHECK(count_entries(listing, round == 2) == 2 * MANY_FILES + (round == 2 ? 0 : 2));
    }
    CHECK(listing && closedir(listing) == 0);
    return check_result();
}

static void test_long_listings(void) {
    CHECK(chdir(folder_named("real")) == 0);
    make_many("real");
    CHECK(guarded(list_while_removing, NULL, nothing, NULL) == 0);
    DIR *listing = opendir(".");
    CHECK(listing && count_entries(listing, false) == MANY_FILES + 2 && closedir(listing) == 0);
}

static int write_in_and_out(void *unused) {
    (void)unused;
    CHECK(mkdir("kept", 0777) == 0 && mkdir("kept/new", 0777) == 0);
    put("kept/new/direct", "1");
    put("aside", "2");
    CHECK(rename("aside", "kept/new/moved") == 0 && access("aside", F_OK) != 0);
    CHECK(symlink("../../old", "kept/new/link") == 0);
    put("kept/new/link", "3");
    put("kept/beside", "4");
    CHECK(holds("old", "3") && holds("kept/beside", "4"));
    return check_result();
}

static void test_writable_folder(void) {
    CHECK(chdir(folder_named("real")) == 0);
    put("old", "0");
    CHECK(guarded(write_in_and_out, NULL, (char *[]){"kept/new/", NULL}, NULL) == 0);
    CHECK(holds("kept/new/direct", "1") && holds("kept/new/moved", "2"));
    CHECK(holds("old", "0") && access("kept/beside", F_OK) != 0);
}

static int go_round(void *unused) {
    (void)unused;
    char link[SHORT];
    int file = open("old", O_RDONLY);
    (void)snprintf(link, sizeof link, "/dev/fd/%d", file);
    CHECK(fchmod(file, 0600) == 0 && futimens(file, NULL) == 0);
    (void)fsetxattr(file, "user.mark", "1", 1, 0);
    CHECK(write(open(link, O_WRONLY | O_TRUNC), "1", 1) == 1 && holds("old", "1"));
    CHECK(write(open("/proc/self/cwd/old", O_WRONLY | O_APPEND), "2", 1) == 1 &&
          holds("old", "12"));
    file = open(".", O_TMPFILE | O_WRONLY, 0600);
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    CHECK(write(file, "3", 1) == 1 && linkat(-1, link, AT_FDCWD, "new", AT_SYMLINK_FOLLOW) == 0);
    CHECK(holds("new", "3"));
    gs_open_how how = {.flags = O_WRONLY | O_TRUNC};
    CHECK(syscall(GS_SYS_OPENAT2, AT_FDCWD, "old", &how, sizeof how) < 0 && errno == ENOSYS);
    CHECK(syscall(GS_SYS_IO_URING_SETUP, 1, link) < 0 && errno == ENOSYS);
    return check_result();
}

static void test_ways_without_a_path(void) {
    event_log *before = new_log(), *after = new_log();
    CHECK(chdir(folder_named("real")) == 0);
    put("old", "0");
    say_tree(before, ".", true);
    CHECK(guarded(go_round, NULL, nothing, NULL) == 0);
    say_tree(after, ".", true);
    CHECK(are_equal(before, after));
}

static int meet_permissions(void *unused) {
    (void)unused;
    CHECK(open("locked/file", O_WRONLY) < 0 && errno == EACCES);
    CHECK(unlink("locked/file") < 0 && errno == EACCES);
    CHECK(mkdir("/new", 0777) < 0 && (errno == EACCES || errno == EROFS));
    CHECK(chmod("locked", 0700) == 0 && unlink("locked/file") == 0);
    CHECK(mkdir("locked/own", 0700) == 0 && mkdir("locked/own/inner", 0) == 0);
    CHECK(chmod("locked/own", 0) == 0);
    return check_result();
}

static void test_permissions(void) {
    CHECK(chdir(folder_named("real")) == 0 && mkdir("locked", 0700) == 0);
    CHECK(mknod("locked/file", S_IFREG | 0400, 0) == 0 && chmod("locked", 0500) == 0);
    CHECK(guarded(meet_permissions, NULL, nothing, NULL) == 0 && holds("locked/file", ""));
}

static int map_huge_file(void *unused) {
    (void)unused;
    char *bytes = mmap(NULL, 2, PROT_WRITE, MAP_SHARED, open("huge", O_RDWR), 0);
    if (CHECK(bytes != MAP_FAILED && bytes[0] == '0')) {
        bytes[0] = '1';
    }
    return check_result();
}

static void test_holes_are_not_copied(void) {
    char first = 0;
    CHECK(chdir(folder_named("real")) == 0);
    put("huge", "0");
    CHECK(truncate("huge", (off_t)1 << 40) == 0);
    CHECK(guarded(map_huge_file, NULL, nothing, NULL) == 0);
    int file = open("huge", O_RDONLY);
    CHECK(read(file, &first, 1) == 1 && first == '0' && close(file) == 0);
}

static bool can_share_blocks(const char *path) {
    int from = open(path, O_RDONLY), to = open(".", O_TMPFILE | O_WRONLY, 0600);
    return ioctl(to, _IOW(0x94, 9, int), from) == 0;
}

static void test_a_file_that_is_too_large_to_copy_is_named(void) {
    char path[PATH_MAX];
    gs_place place;
    CHECK(chdir(folder_named("real")) == 0);
    put("data", "0");
    gs_overlay *overlay = gs_overlay_new(folder_named("store"), NULL);
    overlay->copy_budget = 1;
    CHECK(gs_path_resolve(path, "data") == 0 && gs_look_up(overlay, 0, path, 0, &place) == 0);
    /* Some disks can share a file's blocks, and then a copy takes no room. */
    int code = gs_prepare_write(overlay, &place, true);
    CHECK(code ? strstr(overlay->failure.message, path) != NULL : can_share_blocks("data"));
    CHECK(gs_look_up(overlay, 0, path, 0, &place) == 0 && holds(place.file, "0"));
    gs_overlay_free(overlay);
}

static int outlive(void *unused) {
    (void)unused;
    if (fork() == 0) {
        (void)setsid();
        (void)pause();
    }
    return 3;
}

static void test_nothing_outlives_the_run(void) {
    int status = guarded(outlive, NULL, nothing, NULL);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == 3 && wait(NULL) < 0 && errno == ECHILD);
}

/* An argument gives another number of seeds. */
int main(int count, char **words) {
    /* Root passes every check of permissions, and the guard must need none of its rights. */
    if (geteuid() == 0) {
        CHECK(setgid(NOBODY) == 0 && setuid(NOBODY) == 0 && prctl(PR_SET_DUMPABLE, 1L) == 0);
    }
    if (!CHECK(mkdtemp(scratch))) {
        return check_result();
    }
    test_random_operations(count > 1 ? (unsigned)strtoul(words[1], NULL, 10) : SEEDS);
    test_long_listings();
    test_writable_folder();
    test_ways_without_a_path();
    test_permissions();
    test_holes_are_not_copied();
    test_a_file_that_is_too_large_to_copy_is_named();
    test_nothing_outlives_the_run();
    gs_folder_remove(scratch);
    CHECK(access(scratch, F_OK) != 0);
    return check_result();
}
