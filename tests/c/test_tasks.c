/* `versions` and `audit`, whose tasks here only store results that were recorded. */
#include "experiment/installs.h"
#include "experiment/table.h"
#include "job/folder.h"
#include "report/query.h"
#include "report_support.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#define DONE(result) "echo '" result "' >$4/report; echo done >$4/outcome"
#define REFUSED "printf 'usage\\nno case' >$4/outcome"
#define PASS_ON(device) DONE("{\"verdict\": \"pass\", \"device\": \"" device "\"}")

static char scratch[] = "/tmp/gradsan-surveys-XXXXXX";
static const char *shown;
static int forks;

/* What the fork of each task of an audit stores, by a word of its request. */
static const struct {
    const char *word, *result, *outcome;
} * recorded,
    USUAL[] = {{"probe", "{\"environment\": {\"device\": \"cpu\"}}", "done\n"},
               {"=fault_then_crash",
                "{\"verdict\": \"fault\", \"findings\": [{\"check\": \"eager\"}]}", NULL},
               {"=pass_then_crash", "{\"verdict\": \"pass\"}", NULL},
               {"=warn", "{\"verdict\": \"warn\"}", "done\n"},
               {"=pass", "{\"verdict\": \"pass\", \"checks\": [{\"ran\": false}, {\"ran\": true}]}",
                "done\n"},
               {"=unsure", "{\"verdict\": \"inconclusive\", \"reason\": \"too noisy\"}", "done\n"},
               {"=too_new", "{\"missing\": [\"torch:a\", \"torch:b\"]}", "done\n"},
               {"=conv", "{\"cells\": [{\"verdict\": \"pass\"}, {\"verdict\": \"fault\"}]}",
                "done\n"},
               {"", NULL, "bug\noops"}},
    NO_COMPILER[] = {{"probe", "{\"environment\": {\"device\": \"cpu\"}}", "done\n"},
                     {"", NULL, "usage\nno compiler"}};

static const char *answer_fork(const gs_json *request, const char *text) {
    size_t i = 0;
    while (!strstr(text, recorded[i].word)) {
        i++;
    }
    const char *folder = gs_settings_path(doc, request, "folder");
    CHECK(!recorded[i].result || gs_folder_write(folder, "report", recorded[i].result, NULL));
    CHECK(!recorded[i].outcome || gs_folder_write(folder, "outcome", recorded[i].outcome, NULL));
    forks++;
    pid_t id = fork();
    if (id == 0) {
        _exit(0);
    }
    return gs_json_format(doc, "%ld", (long)id);
}

/* The last request. */
static const gs_json *conduct(const char *name, gs_json *options) {
    gs_settings_set_path(doc, options, "scratch", scratch);
    gs_settings_set_path(doc, options, "boot", "boot.py");
    gs_settings_set_path(doc, options, "executable", "/bin/false");
    char *text = gs_json_dump(doc, options, NULL);
    gs_experiment *experiment = gs_experiment_new(name, text, NULL);
    const gs_json *request = NULL;
    shown = "";
    while (!gs_is(request, "ask", "finish") && !gs_is(request, "ask", "refuse")) {
        free(text);
        text = gs_experiment_next(experiment, NULL);
        request = gs_json_parse(doc, text, strlen(text), NULL);
        if (gs_is(request, "ask", "pause")) {
            (void)poll(NULL, 0, 1);
        } else if (gs_is(request, "ask", "show")) {
            shown = gs_json_format(doc, "%s%s", shown, gs_json_get_string(request, "text", ""));
        } else if (gs_is(request, "ask", "fork")) {
            gs_experiment_feed(experiment, answer_fork(request, text), NULL);
        } else if (gs_is(request, "ask", "load")) {
            gs_experiment_feed(experiment,
                               "{\"can_fork\": true, \"producers\": [\"conv\", \"sum\"],"
                               "\"normalisers\": [\"softmax\"], \"offsets\": [0, 1000]}",
                               NULL);
        }
    }
    free(text);
    gs_experiment_free(experiment);
    return request;
}

static gs_json *spelled(const char *word) {
    gs_json *holder = gs_json_object(doc);
    gs_settings_set_path(doc, holder, "word", word);
    return gs_json_get(holder, "word");
}

/* Each install is a shell script with these commands. */
static const gs_json *versions(const char *members, const char *const *installs) {
    gs_json *options = report_with("versions", "pass", members);
    gs_json *pythons = gs_json_set(doc, options, "python", gs_json_array(doc));
    gs_json *paths = gs_json_set(doc, options, "paths", gs_json_array(doc));
    gs_json *words = gs_json_set(doc, options, "words", gs_json_array(doc));
    gs_json_push(doc, words, spelled("case:str=a b.py"));
    gs_json_push(doc, words, spelled("json:str=out.json"));
    for (size_t i = 0; installs[i]; i++) {
        const char *name = gs_json_format(doc, "python%zu", i);
        const char *path = gs_json_format(doc, "%s/%s", scratch, name);
        CHECK(gs_folder_write(scratch, name, gs_json_format(doc, "#!/bin/sh\n%s\n", installs[i]),
                              NULL));
        CHECK(chmod(path, S_IRWXU) == 0);
        gs_json_push(doc, pythons, gs_json_string(doc, name));
        gs_json_push(doc, paths, spelled(path));
    }
    return conduct("versions", options);
}

static bool row_is(const gs_json *last, const char *list, size_t place, const char *value,
                   const char *reason) {
    const gs_json *row = gs_json_at(gs_list(gs_json_get(last, "result"), list), place);
    const char *said = gs_words(row, "reason");
    return gs_is(row, gs_has(row, "status") ? "status" : "verdict", value) &&
           (reason ? said && strstr(said, reason) : !said);
}

static void test_a_pass_counts_only_if_it_finished_on_the_right_device(void) {
    const char *const installs[] = {
        "echo '{\"verdict\": \"fault\", \"device\": \"cuda\"}' >$4/report; kill -SEGV $$",
        PASS_ON("cuda"),
        PASS_ON("cpu"),
        "echo '{\"verdict\": \"pass\", \"device\": \"cuda\"}' >$4/report; echo token=abc; exit 7",
        REFUSED,
        NULL};
    const gs_json *last = versions("{}", installs);
    CHECK(row_is(last, "versions", 0, "fault", "Python crashed"));
    CHECK(row_is(last, "versions", 1, "pass", NULL));
    CHECK(row_is(last, "versions", 2, "inconclusive", "it ran on cpu, which says nothing of cuda"));
    CHECK(row_is(last, "versions", 3, "inconclusive", "status 7 while starting up: token="));
    CHECK(row_is(last, "versions", 4, "inconclusive", "no case"));
    CHECK(gs_report_verdict(gs_json_get(last, "result")) == GRADSAN_FAULT);

    const char *const blind[] = {
        DONE("{\"verdict\": \"pass\", \"device\": \"cpu\", \"misses_gpu\": true}"), NULL};
    CHECK(row_is(versions("{}", blind), "versions", 0, "inconclusive", "nothing of cuda"));
    const char *const refusing[] = {REFUSED, REFUSED, NULL};
    CHECK(gs_is(versions("{}", refusing), "message", "no case"));
}

static void test_a_hang_is_ended_even_if_it_ignores_signals(void) {
    const char *const installs[] = {"trap '' INT; exec sleep 600", PASS_ON("cpu"), NULL};
    const gs_json *last = versions("{'timeout': 2}", installs);
    CHECK(row_is(last, "versions", 0, "inconclusive", "timed out after 1 s while starting up"));
    CHECK(row_is(last, "versions", 1, "pass", NULL));
}

static void test_the_users_modules_reach_another_install_but_our_pytorch_does_not(void) {
    CHECK(setenv("PYTHONPATH", "/ours/site-packages/:/theirs", 1) == 0);
    CHECK(setenv("PYTHONHOME", "/ours", 1) == 0);
    const char *const installs[] = {
        "echo \"$PYTHONPATH ${PYTHONHOME-none} ${PATH%%:*} $5 $# password=hunter2\"", NULL};
    const gs_json *last = versions("{'script': 'train.py', 'arguments': ['-x']}", installs);
    CHECK_HAS(shown,
              gs_json_format(doc, "/theirs none %s case:str=a b.py 5 password=***", scratch));
    CHECK(shown && !strstr(shown, "/ours"));
    CHECK(gs_json_count(
              gs_list(gs_json_get(gs_json_get(last, "result"), "invocation"), "script")) == 2);
}

static void test_versions_are_taken_once_each(void) {
    const gs_json *listed = gs_parse_versions(doc, "2.10, 2.14.1+cpu ,2.10,2.1.0rc1.dev3", NULL);
    CHECK(gs_json_count(listed) == 3);
    CHECK(strcmp(gs_json_as_string(gs_json_at(listed, 1), ""), "2.14.1+cpu") == 0);
    const char *const bad[] = {"", "latest", "2.10.0,", "../2.10", "2.10 --pre", "2", "2.1\n2.1"};
    for (size_t i = 0; i < GS_COUNT(bad); i++) {
        CHECK(!gs_parse_versions(doc, bad[i], NULL));
    }
}

static const struct {
    const char *id, *more, *status, *reason;
} ENTRIES[] = {{"fault_then_crash", "", "present", NULL},
               {"pass_then_crash", "", "inconclusive", "Python exited with status 0"},
               {"warn", "", "absent", "a small inconsistency remains"},
               {"warn_at_worst", ", \"warn_counts\": true", "present", NULL},
               {"pass", "", "absent", NULL},
               {"unsure", "", "inconclusive", "too noisy"},
               {"too_new", "", "not-applicable", "needs torch:a, torch:b"},
               {"gpu", "", "not-applicable", "needs cuda"}};

static const gs_json *audit(const char *members) {
    const char *entries = "";
    for (size_t i = 0; i < GS_COUNT(ENTRIES); i++) {
        entries = gs_json_format(
            doc, "%s%s{\"id\": \"%s\", \"devices\": [\"%s\"]%s}", entries, i ? "," : "",
            ENTRIES[i].id, strcmp(ENTRIES[i].id, "gpu") == 0 ? "cuda" : "cpu", ENTRIES[i].more);
    }
    CHECK(gs_folder_write(scratch, "catalogue", gs_json_format(doc, "[%s]", entries), NULL));
    gs_json *options = report_with("audit", "pass", members);
    gs_settings_set_path(doc, options, "catalogue", gs_json_format(doc, "%s/catalogue", scratch));
    forks = 0;
    return conduct("audit", options);
}

static void test_a_fault_is_absent_only_if_its_check_finished(void) {
    recorded = USUAL;
    const gs_json *last = audit("{'jobs': 3, 'sweep': true}");
    for (size_t i = 0; i < GS_COUNT(ENTRIES); i++) {
        check_that(row_is(last, "audit", i, ENTRIES[i].status, ENTRIES[i].reason), ENTRIES[i].id,
                   __FILE__, __LINE__);
    }
    const gs_json *rows = gs_list(gs_json_get(last, "result"), "audit");
    CHECK(gs_is(gs_json_at(rows, 0), "check", "eager"));
    CHECK(gs_json_count(gs_list(gs_json_at(rows, 4), "skipped")) == 1);
    CHECK(row_is(last, "sweep", 0, "pass", NULL) && row_is(last, "sweep", 1, "fault", NULL));
    CHECK(row_is(last, "sweep", 3, "inconclusive", "which is a bug: oops"));
    CHECK(forks == 1 + 7 + 2);
}

static void test_bad_input_to_an_audit(void) {
    CHECK_HAS(gs_words(audit("{'only': ['unsur']}"), "message"), "Did you mean unsure?");
    CHECK_HAS(gs_words(audit("{'only': ['other']}"), "message"), "It has fault_then_crash, pass");
    CHECK(forks == 0);
    recorded = NO_COMPILER;
    CHECK(gs_is(audit("{}"), "message", "no compiler"));
    CHECK(row_is(audit("{'only': ['pass']}"), "audit", 0, "inconclusive", "no compiler"));
    recorded = &USUAL[GS_COUNT(USUAL) - 1]; /* After the fork fails, a new Python is tried. */
    CHECK_HAS(gs_words(audit("{}"), "message"),
              "the device is unusable: Python exited with status 1");
}

int main(void) {
    doc = gs_json_doc_new();
    CHECK(mkdtemp(scratch) != NULL);
    test_a_pass_counts_only_if_it_finished_on_the_right_device();
    test_a_hang_is_ended_even_if_it_ignores_signals();
    test_the_users_modules_reach_another_install_but_our_pytorch_does_not();
    test_versions_are_taken_once_each();
    test_a_fault_is_absent_only_if_its_check_finished();
    test_bad_input_to_an_audit();
    gs_folder_remove(scratch);
    gs_json_doc_free(doc);
    return check_result();
}
