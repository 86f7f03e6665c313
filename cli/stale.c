#include "stale.h"

#include "commands.h"
#include "io/file.h"
#include "job/place.h"
#include "paths.h"
#include "render/saved.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Arrays of paths. */
typedef struct paths {
    gs_json *outputs, *inputs;
} paths;

static void add(const gs_cli *cli, gs_json *list, const char *path) {
    gs_json_push(cli->doc, list, gs_json_string(cli->doc, path));
}

static void read_options(const gs_cli *cli, const paths *found) {
    for (size_t i = 0; i < cli->option_count; i++) {
        gs_value_kind kind = gs_parameter_named(cli->command, cli->options[i].name)->kind;
        if (kind == GS_VALUE_OUTPUT || kind == GS_VALUE_SOURCE || kind == GS_VALUE_INPUT) {
            add(cli, kind == GS_VALUE_OUTPUT ? found->outputs : found->inputs,
                cli->options[i].value);
        }
    }
}

static bool is_output_flag(const char *word) {
    for (size_t i = 0; i < GS_COUNT(gs_saved_formats) && strncmp(word, "--", 2) == 0; i++) {
        const char *flag = gs_saved_formats[i].flag;
        if (strcspn(word + 2, "=") == strlen(flag) && strncmp(word + 2, flag, strlen(flag)) == 0) {
            return true;
        }
    }
    return false;
}

static bool is_run(const gs_cli *cli) {
    return cli->command && cli->command->handler == gs_cli_run;
}

/* Whether the words after this one are the user's script's, whose `--json` is not ours. */
static bool starts_script(const gs_cli *cli, const char *word) {
    const char *dot = strrchr(word, '.');
    return strcmp(word, "--") == 0 || strcmp(word, "-m") == 0 ||
           strncmp(word, "--script", strlen("--script")) == 0 ||
           (is_run(cli) && dot && (strcmp(dot, ".py") == 0 || strcmp(dot, ".sh") == 0));
}

static void read_words(const gs_cli *cli, const paths *found) {
    bool ours = true;
    for (char **word = cli->words + 1; *word && ours; word++) {
        const char *sign = (*word)[0] == '-' ? strchr(*word, '=') : NULL;
        if (is_output_flag(*word) && (sign || word[1])) {
            add(cli, found->outputs, sign ? sign + 1 : *++word);
        } else {
            add(cli, found->inputs, sign ? sign + 1 : *word);
            ours = !starts_script(cli, *word);
        }
    }
}

/* False if the path is an input. */
static bool mark(const paths *found, const char *path) {
    for (size_t i = 0; i < gs_json_count(found->inputs); i++) {
        if (gs_same_file(path, gs_json_as_string(gs_json_at(found->inputs, i), ""))) {
            return false;
        }
    }
    gs_report_mark_stale(path);
    return true;
}

/* The job's other ranks see to their own files, and may have finished already. */
static void mark_ranks(const paths *found, const char *path) {
    int64_t own = -1, world = 0;
    (void)gs_find_place(&own, &world);
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%.*s.", (int)(gs_base_name(path) - path), path);
    DIR *listing = opendir(folder);
    if (!listing) {
        return;
    }
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        const char *name = entry->d_name;
        for (const char *at = strstr(name, ".rank"); at; at = strstr(at + 1, ".rank")) {
            int64_t rank = strtoll(at + strlen(".rank"), NULL, 10);
            gs_text ranked = {0};
            if (rank == own || rank >= world) {
                gs_add_ranked_path(&ranked, path, rank);
            }
            if (ranked.data && !ranked.failed && strcmp(gs_base_name(ranked.data), name) == 0) {
                (void)mark(found, ranked.data);
            }
            gs_text_free(&ranked);
        }
    }
    (void)closedir(listing);
}

void gs_cli_mark_stale(const gs_cli *cli, bool understood) {
    paths found = {gs_json_array(cli->doc), gs_json_array(cli->doc)};
    (understood ? read_options : read_words)(cli, &found);
    for (size_t i = 0; i < gs_json_count(found.outputs) && !gs_json_failed(cli->doc); i++) {
        const char *path = gs_json_as_string(gs_json_at(found.outputs, i), "");
        if (mark(&found, path) && (is_run(cli) || !cli->command)) {
            mark_ranks(&found, path);
        }
    }
}
