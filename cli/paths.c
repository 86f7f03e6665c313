#include "paths.h"

#include "commands.h"
#include "io/file.h"
#include "io/own_files.h"
#include "job/folder.h"
#include "job/place.h"
#include "record/file.h"
#include "render/saved.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool same_node(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool gs_is_stdout(const char *path) {
    struct stat named, output;
    return stat(path, &named) == 0 && fstat(STDOUT_FILENO, &output) == 0 &&
           same_node(&named, &output);
}

static bool stat_parent(const char *path, struct stat *status) {
    char copy[PATH_MAX];
    (void)snprintf(copy, sizeof copy, "%s", path);
    return stat(dirname(copy), status) == 0;
}

bool gs_same_file(const char *a, const char *b) {
    struct stat first, second;
    if (stat(a, &first) == 0 && stat(b, &second) == 0) {
        return same_node(&first, &second) &&
               (S_ISREG(first.st_mode) || (gs_is_stdout(a) && strcmp(a, "/dev/null") != 0));
    }
    return strcmp(gs_base_name(a), gs_base_name(b)) == 0 && stat_parent(a, &first) &&
           stat_parent(b, &second) && same_node(&first, &second);
}

static bool can_read(const char *path, bool folder_allowed, gradsan_error *error) {
    struct stat status;
    if (stat(path, &status) != 0 || access(path, R_OK) != 0) {
        return gs_fail(error, GRADSAN_IO_ERROR, "cannot read %s: %s", path, strerror(errno));
    }
    if (S_ISDIR(status.st_mode) && !folder_allowed) {
        return gs_fail(error, GRADSAN_IO_ERROR, "cannot read %s: it is a folder, not a file", path);
    }
    return true;
}

/* The folder may not exist yet, so its nearest ancestor that does is the one to test. */
static bool can_fill_folder(const char *path, gradsan_error *error) {
    char ancestor[PATH_MAX];
    (void)snprintf(ancestor, sizeof ancestor, "%s", path);
    struct stat status = {0};
    while (stat(ancestor, &status) != 0 && errno == ENOENT && strcmp(ancestor, ".") != 0) {
        const char *parent = dirname(ancestor);
        memmove(ancestor, parent, strlen(parent) + 1);
    }
    if (status.st_mode != 0 && !S_ISDIR(status.st_mode)) {
        return gs_fail(error, GRADSAN_IO_ERROR, "cannot write in %s: it is not a folder", path);
    }
    if (access(ancestor, W_OK | X_OK) != 0) {
        return gs_fail(error, GRADSAN_IO_ERROR, "cannot write in %s: %s", path, strerror(errno));
    }
    return true;
}

static gs_value_kind kind_of(const gs_cli *cli, const gs_option *option) {
    return gs_parameter_named(cli->command, option->name)->kind;
}

static bool can_write(const gs_cli *cli, const gs_option *output, gradsan_error *error) {
    if (strcmp(output->value, "-") == 0) {
        return gs_fail(error, GRADSAN_BAD_ARGUMENT,
                       "--%s needs a file; for standard output, name /dev/stdout", output->name);
    }
    for (size_t i = 0; i < cli->option_count; i++) {
        const gs_option *other = &cli->options[i];
        gs_value_kind kind = kind_of(cli, other);
        bool input = kind == GS_VALUE_SOURCE || kind == GS_VALUE_INPUT;
        bool written = kind == GS_VALUE_OUTPUT || kind == GS_VALUE_FOLDER;
        if (other == output || !(input || written) || !gs_same_file(output->value, other->value)) {
            continue;
        }
        if (input) {
            return gs_fail(error, GRADSAN_BAD_ARGUMENT, "--%s would overwrite the input %s",
                           output->name, other->value);
        }
        return gs_fail(error, GRADSAN_BAD_ARGUMENT, "--%s and --%s both name %s", output->name,
                       other->name, other->value);
    }
    return gs_report_can_save(output->value, error);
}

/* An earlier dump or reproducer is gradsan's own, and yet may be what this command runs. */
static bool can_replace_all(const gs_cli *cli, const char *folder, const char *const *names,
                            gradsan_error *error) {
    const char *subject = gs_cli_option(cli, gs_cli_option(cli, "case") ? "case" : "script");
    for (; *names; names++) {
        char path[PATH_MAX];
        if (subject && gs_folder_path(path, folder, *names) && gs_same_file(path, subject)) {
            return gs_fail(error, GRADSAN_BAD_ARGUMENT,
                           "will not replace %s: it is this command's input. Name another folder",
                           path);
        }
        if (!gs_can_replace(folder, *names, error)) {
            return false;
        }
    }
    return true;
}

/* A rank that a launcher started dumps in its own folder. Any other job may have any ranks. */
static bool can_dump(const gs_cli *cli, const char *folder, gradsan_error *error) {
    int64_t own = -1, world = 0;
    bool is_rank = gs_find_place(&own, &world) != GS_LAUNCHER_NONE;
    bool can = is_rank || can_replace_all(cli, folder, gs_dump_files, error);
    DIR *listing = opendir(folder);
    if (!listing) {
        return can;
    }
    for (const struct dirent *entry = readdir(listing); can && entry; entry = readdir(listing)) {
        const char *name = entry->d_name;
        char expected[32], path[PATH_MAX];
        long long rank = is_rank ? own : strtoll(name + strcspn(name, "0123456789"), NULL, 10);
        (void)snprintf(expected, sizeof expected, "rank%lld", rank);
        can = strcmp(name, expected) != 0 || !gs_folder_path(path, folder, name) ||
              can_replace_all(cli, path, gs_dump_files, error);
    }
    (void)closedir(listing);
    return can;
}

static bool spares_users_files(const gs_cli *cli, const gs_option *folder, gradsan_error *error) {
    if (strcmp(folder->name, "output") == 0) {
        return can_replace_all(cli, folder->value, gs_repro_files, error);
    }
    return strcmp(folder->name, "dump") != 0 || can_dump(cli, folder->value, error);
}

static bool probe(const gs_cli *cli, const gs_option *option, gradsan_error *error) {
    switch (kind_of(cli, option)) {
    case GS_VALUE_SOURCE:
        return can_read(option->value, false, error);
    case GS_VALUE_INPUT:
        return can_read(option->value, true, error);
    case GS_VALUE_OUTPUT:
        return can_write(cli, option, error);
    case GS_VALUE_RECORD:
        return gs_record_can_save(option->value, error);
    case GS_VALUE_FOLDER:
        return can_fill_folder(option->value, error) && spares_users_files(cli, option, error);
    default:
        return true;
    }
}

bool gs_cli_probe_paths(const gs_cli *cli, gradsan_error *error) {
    for (size_t i = 0; i < cli->option_count; i++) {
        if (!probe(cli, &cli->options[i], error)) {
            return false;
        }
    }
    return true;
}
