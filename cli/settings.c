#include "settings.h"

#include "commands.h"
#include "job/folder.h"
#include "job/id.h"
#include "job/place.h"
#include "job/processes.h"
#include "judge/known_cures.h"
#include "render/escape.h"
#include "report/command_line.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *kept(gs_json_doc *doc, gs_text *text) {
    const char *copy = text->data ? gs_json_keep(doc, text->data, text->length) : NULL;
    gs_text_free(text);
    return copy ? copy : "";
}

static const char *decimal(gs_json_doc *doc, int64_t number) {
    gs_text text = {0};
    gs_text_format(&text, "%lld", (long long)number);
    return kept(doc, &text);
}

static void push(gs_json_doc *doc, gs_json *words, const char *word) {
    gs_json_push(doc, words, gs_json_string(doc, word));
}

/* The parent's words before ours, if it is the launcher and was given ours last; else NULL. */
static gs_json *launcher_words(const gs_cli *cli) {
    const gs_json *theirs = gs_process_words(cli->doc, getppid());
    char **ours = cli->words + 1 + (cli->launcher_flag != NULL);
    size_t count = 0;
    while (ours[count]) {
        count++;
    }
    if (gs_json_count(theirs) < count + 2) {
        return NULL;
    }
    gs_json *head = gs_json_array(cli->doc);
    size_t first = gs_json_count(theirs) - count;
    for (size_t i = 0; i < gs_json_count(theirs); i++) {
        const char *word = gs_json_as_string(gs_json_at(theirs, i), "");
        if (i < first) {
            push(cli->doc, head, word);
        } else if (!*ours || strcmp(word, *ours++) != 0) {
            return NULL;
        }
    }
    return head;
}

static gs_json *words_before(const gs_cli *cli, gs_launcher launcher, int64_t world) {
    static const char *const usual[][3] = {
        [GS_LAUNCHER_TORCH] = {"torchrun", "--nproc-per-node", "-m"},
        [GS_LAUNCHER_MPI] = {"mpirun", "-n"},
        [GS_LAUNCHER_SLURM] = {"srun", "-n"}};
    gs_json *words = launcher ? launcher_words(cli) : NULL;
    if (words) {
        return words;
    }
    words = gs_json_array(cli->doc);
    const char *local = launcher == GS_LAUNCHER_TORCH ? getenv("LOCAL_WORLD_SIZE") : NULL;
    const char *const all[] = {usual[launcher][0], usual[launcher][1],
                               !launcher ? NULL
                               : local   ? local
                                         : decimal(cli->doc, world),
                               usual[launcher][2], "gradsan"};
    for (size_t i = 0; i < GS_COUNT(all); i++) {
        if (all[i]) {
            push(cli->doc, words, all[i]);
        }
    }
    return words;
}

static void push_flag(const gs_cli *cli, gs_json *words, const char *name, const char *flag) {
    for (size_t i = 0; i < cli->option_count; i++) {
        if (strcmp(cli->options[i].name, name) == 0) {
            push(cli->doc, words, flag);
            push(cli->doc, words, cli->options[i].value);
        }
    }
}

/* The options that decide what is found, and then what is run. */
static gs_json *words_after(const gs_cli *cli, bool is_script) {
    gs_json *words = gs_json_array(cli->doc);
    push_flag(cli, words, "every", "--every");
    if (gs_cli_option(cli, "kernels")) {
        push(cli->doc, words, "--kernels");
    }
    push_flag(cli, words, "trust", "--trust");
    push_flag(cli, words, "baseline", "--baseline");
    push_flag(cli, words, "cure", "--cure");
    push_flag(cli, words, "module", "-m");
    const char *first = gs_cli_option(cli, "script");
    if (first && (!is_script || first[0] == '-')) {
        push(cli->doc, words, "--");
    }
    return gs_cli_values(cli, "arguments", gs_cli_values(cli, "script", words));
}

static const char *subject_of(const gs_cli *cli, bool is_script) {
    if (is_script) {
        return gs_cli_option(cli, gs_cli_option(cli, "script") ? "script" : "module");
    }
    gs_text line = {0};
    gs_json *words = gs_cli_values(cli, "script", gs_json_array(cli->doc));
    gs_redaction redaction = {.doc = cli->doc, .stores = true};
    gs_add_shell_words(&line, gs_redact_words(&redaction, gs_cli_values(cli, "arguments", words)));
    return kept(cli->doc, &line);
}

/* The job may change its folder. A `rank` of -1 is none. */
static const char *settled_path(gs_json_doc *doc, const char *path, int64_t rank) {
    char folder[PATH_MAX];
    gs_text out = {0};
    if (path[0] != '/' && getcwd(folder, sizeof folder)) {
        gs_text_format(&out, "%s/", folder);
    }
    if (rank < 0) {
        gs_text_add(&out, path);
    } else {
        gs_add_ranked_path(&out, path, rank);
    }
    return kept(doc, &out);
}

static gs_json *cures_of(const gs_cli *cli, gradsan_error *error) {
    const gs_json *names = gs_cli_values(cli, "cure", gs_json_array(cli->doc));
    gs_json *cures = gs_json_array(cli->doc);
    for (size_t i = 0; i < gs_json_count(names); i++) {
        const char *name = gs_json_as_string(gs_json_at(names, i), "");
        gs_json *cure = gs_cure_named(cli->doc, name, error);
        if (!cure) {
            return NULL;
        }
        gs_json_push(cli->doc, cures, cure);
    }
    return cures;
}

gs_json *gs_run_settings(gs_cli *cli, bool is_script, gradsan_error *error) {
    gs_json_doc *doc = cli->doc;
    int64_t rank = -1, world = 0;
    gs_launcher launcher = gs_find_place(&rank, &world);
    gs_json *settings = gs_json_object(doc);
    gs_json *cures = cures_of(cli, error);
    if (!cures) {
        return NULL;
    }
    gs_json_set(doc, settings, "cures", cures);
    if (getenv(GS_RECORD_VARIABLE)) {
        gs_settings_set_path(doc, settings, "record", getenv(GS_RECORD_VARIABLE));
        (void)unsetenv(GS_RECORD_VARIABLE);
    }
    gs_json *invocation = gs_json_set(doc, settings, "invocation", gs_json_object(doc));
    gs_json_set(doc, invocation, "before", words_before(cli, launcher, world));
    gs_json_set(doc, invocation, "after", words_after(cli, is_script));
    /* Only to tell which words are paths, after the script has changed its folder. Not stored. */
    gs_json_set_string(doc, invocation, "directory", settled_path(doc, ".", -1));
    if (!launcher && is_script && gs_cli_option(cli, "script") && !gs_json_count(cures)) {
        gs_json *words = gs_cli_values(cli, "script", gs_json_array(doc));
        gs_json_set(doc, invocation, "script", gs_cli_values(cli, "arguments", words));
    }
    char id[GS_ID_SIZE];
    gs_new_id(id);
    gs_json_set_string(doc, settings, "job", id);
    gs_json_set_integer(doc, settings, "top", getpid());
    gs_json_set_string(doc, settings, "subject", subject_of(cli, is_script));
    gs_json_set(doc, settings, "baseline", gs_json_copy(doc, cli->baseline));
    gs_json_set_string(doc, settings, "every", gs_cli_option(cli, "every"));
    gs_json_set_bool(doc, settings, "kernels", gs_cli_option(cli, "kernels") != NULL);
    gs_json_set(doc, settings, "trust", gs_cli_values(cli, "trust", gs_json_array(doc)));
    gs_json_set_bool(doc, settings, "halt", gs_cli_option(cli, "halt") != NULL);
    gs_json_set_bool(doc, settings, "strict", gs_cli_option(cli, "strict") != NULL);
    for (gs_option *option = cli->options; option < cli->options + cli->option_count; option++) {
        gs_value_kind kind = gs_parameter_named(cli->command, option->name)->kind;
        if (kind == GS_VALUE_OUTPUT || kind == GS_VALUE_FOLDER) {
            option->value = settled_path(doc, option->value, kind == GS_VALUE_OUTPUT ? rank : -1);
            gs_settings_set_path(doc, settings, option->name, option->value);
        }
    }
    if (launcher) {
        gs_json_set_integer(doc, settings, "rank", rank);
    }
    return settings;
}
