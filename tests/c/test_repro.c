/* A reproducer's folder, its copies of the user's files, its issue, and a dump's origins. */
#include "io/file.h"
#include "job/folder.h"
#include "render/escape.h"
#include "report/query.h"
#include "report_support.h"
#include "repro/copies.h"
#include "repro/origins.h"
#include "repro/output.h"

#include <sys/stat.h>
#include <unistd.h>

#define TOKEN                                                                                      \
    "hf_"                                                                                          \
    "aB3aB3aB3aB3aB3aB3aB3aB3aB3aB3aB3"
#define ORACLE "'oracle': {'watched': 'x.grad', 'limit': 0.5, 'setting': {'inductor': 'config'}}"

static char root[] = "/tmp/gradsan-repro-XXXXXX";
static gradsan_error error;

static const char *at(const char *name) {
    return gs_json_format(doc, "%s/%s", root, name);
}

static void put_bytes(const char *name, const char *bytes, size_t length) {
    CHECK(gs_make_parents(at(name)) && gs_file_write(at(name), bytes, length, NULL));
}

static void put(const char *name, const char *text) {
    put_bytes(name, text, strlen(text));
}

static const char *text_of(const char *name) {
    return gs_folder_read(doc, root, name);
}

static unsigned mode_of(const char *name) {
    struct stat status;
    return stat(at(name), &status) == 0 ? status.st_mode & 0777 : 0;
}

static gs_output *open_output(const char *folder) {
    gs_folder_remove(at("displaced"));
    return gs_output_new(at(folder), at("case.py"), true, root, &error);
}

/* `names` are those of the original case's files, and end with NULL. Returns the summary. */
static const gs_json *replace(gs_output *output, const char *members, const char *const *names) {
    gs_json *description = report_with("repro", "fault", members);
    gs_json *originals = gs_json_set(doc, description, "originals", gs_json_array(doc));
    for (; names && *names; names++) {
        gs_json *original = gs_json_push(doc, originals, gs_json_object(doc));
        gs_settings_set_path(doc, original, "name", *names);
        gs_settings_set_path(doc, original, "path", at(*names));
        gs_settings_set_path(doc, description, "tensors", at("case.py"));
    }
    char *given = gs_json_dump(doc, description, NULL);
    char *text = gs_output_replace(output, given, &error);
    const gs_json *summary = text ? gs_json_parse(doc, text, strlen(text), NULL) : NULL;
    free(given);
    free(text);
    return summary;
}

static void test_only_its_own_files_leave_the_folder(void) {
    put("own/repro_case/notes.txt", "mine");
    put("sub/a.py", "x = 1");
    CHECK(chmod(at("sub/a.py"), 0600) == 0 && chmod(at("case.py"), 0640) == 0);
    gs_output *output = open_output("own");
    const gs_json *summary = replace(output, "{" ORACLE "}", (const char *[]){"sub/a.py", NULL});
    CHECK(gs_json_count(gs_list(summary, "files")) == 5);
    CHECK(gs_json_get_bool(summary, "holds_user_data", false));
    CHECK(mode_of("own/repro_case/sub/a.py") == 0600 && !(mode_of("own/issue.md") & 07));
    CHECK(gs_json_count(gs_list(replace(output, "{'code': 'second'}", NULL), "files")) == 3);
    CHECK(!mode_of("own/repro_tensors.pt") && !mode_of("own/repro_case/sub"));
    CHECK(gs_output_withdraw(output, NULL) && !mode_of("own/repro.py"));
    CHECK(!mode_of("own/.gradsan-checksums") && mode_of("own/repro_case/notes.txt"));
    char *leftovers = gs_output_leftovers(output, NULL);
    CHECK_HAS(leftovers, "[\"repro_case\"]");
    free(leftovers);
    gs_output_free(output);

    put("notes.txt", "what the case may read");
    CHECK(!open_output("own"));
    CHECK_HAS(error.message, "notes.txt: gradsan has no record");
    put("own/repro_case/case.py", "");
    CHECK(!gs_output_new(at("own"), at("own/repro_case/case.py"), true, root, &error));
    CHECK_HAS(error.message, "would replace files of");
}

static void test_a_later_run_replaces_or_restores_only_what_is_unedited(void) {
    gs_output *output = open_output("later");
    CHECK(replace(output, "{'code': 'old'}", NULL) && chmod(at("later/repro.py"), 0600) == 0);
    gs_output_free(output);
    output = open_output("later");
    CHECK(replace(output, "{'code': 'new'}", NULL) && replace(output, "{'code': 'newer'}", NULL));
    CHECK(strcmp(text_of("later/repro.py"), "newer") == 0 && mode_of("later/repro.py") == 0600);
    put("later/issue.md", "own");
    CHECK(!replace(output, "{'code': 'newest'}", NULL));
    CHECK_HAS(error.message, "issue.md: it has been changed");
    CHECK(gs_output_withdraw(output, NULL));
    CHECK(strcmp(text_of("later/repro.py"), "old") == 0 && mode_of("later/repro.py") == 0600);
    CHECK(strcmp(text_of("later/issue.md"), "own") == 0);
    gs_output_free(output);
    output = open_output("later");
    CHECK(unlink(at("later/issue.md")) == 0 && replace(output, "{'code': 'last'}", NULL));
    gs_output_free(output);
}

static gs_repro_file screened(const char *name, const char *bytes, size_t length, bool is_case) {
    gs_repro_file copy = {.name = name, .original = at(name)};
    if (bytes) {
        put_bytes(name, bytes, length);
    }
    CHECK(gs_screen_copy(doc, &copy, is_case, NULL));
    return copy;
}

#define SCREENED(name, literal) screened(name, literal, sizeof(literal) - 1, false)

static void test_copies_are_screened_by_name_and_content(void) {
    CHECK(!screened(".case.py", "x = 1", 5, true).is_left_out);
    gs_repro_file plain = SCREENED("tokenizer.json", "{\"password\": 7, \"eos_token\": \"</s>\"}");
    CHECK(!plain.is_left_out && !plain.is_masked && !SCREENED("empty.txt", "").is_masked);
    CHECK_HAS(SCREENED("settings.yaml", "name: \xe9\napi_key: abc\n").content,
              "name: \xe9\napi_key: ***\n");
    CHECK(!SCREENED("weights.pt", "\0\1").is_left_out);
    CHECK(SCREENED("arguments.pt", "\0%" TOKEN).is_left_out);
    CHECK(SCREENED("hf_token.txt", "abc").is_left_out && SCREENED("a.pem", "abc").is_left_out);
    CHECK(SCREENED(".config/size", "5").is_left_out && SCREENED("a/.env", "5").is_left_out);
    CHECK(symlink(at("a/.env"), at("link.txt")) == 0 &&
          screened("link.txt", NULL, 0, false).is_left_out);

    size_t chunk = (size_t)1 << 24;
    char *large = gs_json_allocate(doc, chunk + sizeof TOKEN, 1);
    memcpy(large + chunk - 9, TOKEN, sizeof TOKEN);
    CHECK(screened("large.pt", large, chunk + sizeof TOKEN, false).is_left_out);
}

static void test_the_users_text_stays_text(void) {
    put("case.py", "HUB = '" TOKEN "'\n'''\n````\n'''");
    put(".env", "COLOUR=vermilion");
    gs_output *output = open_output("text");
    const gs_json *summary =
        replace(output,
                "{" ORACLE ", 'report': {'findings': [{'message': '<b> @you " TOKEN "'}],"
                "'tensors': [{'name': '`x`\\n|<b>', 'error': null, 'floor': 0.25}]}}",
                (const char *[]){"case.py", ".env", NULL});
    CHECK(gs_json_count(gs_list(summary, "masked")) == 1 &&
          gs_json_count(gs_list(summary, "left_out")) == 1);
    const char *issue = text_of("text/issue.md");
    CHECK_HAS(issue, "\n`````python\nHUB = '***'\n'''\n````\n'''\n`````\n");
    CHECK_HAS(issue, "| `` `x`\\n\\|<b> `` |  | not finite | 0.25 |\n");
    CHECK_HAS(issue, "\\<b\\> \\@you \\*\\*\\*\n");
    CHECK_HAS(issue, text_of("text/repro.py"));
    CHECK_HAS(text_of("text/repro.py"), "for name in [\".env\"]");
    CHECK(issue && !strstr(issue, TOKEN) && !strstr(text_of("text/repro_case/case.py"), TOKEN));
    CHECK(!mode_of("text/repro_case/.env"));
    gs_output_free(output);

    gs_text literal = {0};
    gs_add_python_string(&literal, "a\"\\\n\xe9 é");
    CHECK_HAS(literal.data, "\"a\\\"\\\\\\n\\udce9 é\"");
    gs_text_free(&literal);
}

static void test_a_report_on_a_dump_speaks_of_the_program(void) {
    const gs_json *dump = report_with(
        "check", "pass",
        "{'path': '/dump/case.py', 'names': {'w': 'head.weight'},"
        "'places': {'model.py:12': ['/src/model.py', 'head']}, 'lines': ['def graph(w):',"
        "'    # model.py:12: y = w[1:2:3]', '    y = w.sin()', '    # other.py:3:', '    return y',"
        "'', 'def case(device):', '    return graph']}");
    gs_json *report = report_with(
        "check", "fault",
        "{'findings': [{'file': '/dump/case.py', 'line': 3, 'tensors': ['w (gradient)', 'ww'],"
        "'uncompiled': ['case.py:3:sin', 'base.py:3:sin'],"
        "'path': [{'file': '/dump/case.py', 'line': 5}, {'file': '/dump/case.py', 'line': 8}]}]}");
    char *text = gs_json_dump(doc, gs_origins_translate(doc, dump, report), NULL);
    CHECK_HAS(
        text,
        "\"file\":\"/src/model.py\",\"line\":12,\"tensors\":[\"head.weight (gradient)\",\"ww\"]");
    CHECK_HAS(text, "[\"model.py:12:sin\"]");
    CHECK_HAS(text, "\"source\":\"y = w[1:2:3]\",\"module\":\"head\"");
    CHECK_HAS(text, "\"other.py\",\"line\":3,\"source\":null");
    CHECK_HAS(text, "{\"file\":\"/dump/case.py\",\"line\":8}");
    free(text);
}

int main(void) {
    doc = gs_json_doc_new();
    CHECK(mkdtemp(root) != NULL);
    put("case.py", "x = 1");
    test_only_its_own_files_leave_the_folder();
    test_a_later_run_replaces_or_restores_only_what_is_unedited();
    test_copies_are_screened_by_name_and_content();
    test_the_users_text_stays_text();
    test_a_report_on_a_dump_speaks_of_the_program();
    gs_folder_remove(root);
    gs_json_doc_free(doc);
    return check_result();
}
