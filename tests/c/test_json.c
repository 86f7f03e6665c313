#include <stdlib.h>

#include "check.h"
#include "json/json.h"

static gs_json_doc *doc;
static gradsan_error error;

static gs_json *parse(const char *text) {
    return gs_json_parse(doc, text, strlen(text), &error);
}

static bool written_as(const gs_json *value, bool pretty, const char *expected) {
    gs_text out = {0};
    gs_json_write(&out, value, pretty);
    bool same = !out.failed && strcmp(out.data, expected) == 0;
    gs_text_free(&out);
    return same;
}

static void test_round_trips(void) {
    static const char *const CASES[][2] = {
        {"\xEF\xBB\xBF { \"a\" : [1, 2.50, true, null], \"\":{} }\r\n",
         "{\"a\":[1,2.5,true,null],\"\":{}}"},
        {"[9007199254740993,-9223372036854775808]", "[9007199254740993,-9223372036854775808]"},
        {"18446744073709551615", "18446744073709551615"},
        {"[-0,0.1,1E+2,1e999,1e-99999999999999999999]", "[-0.0,0.1,100,null,0]"},
        {"\"\\u00E9\\ud83d\\ude00\\n\\t\\\"\\/\"", "\"\xC3\xA9\xF0\x9F\x98\x80\\n\\u0009\\\"/\""},
        {"\"\\ud800\\u0041\\u0000\"", "\"\xEF\xBF\xBD\x41\xEF\xBF\xBD\""},
    };
    for (size_t i = 0; i < GS_COUNT(CASES); i++) {
        CHECK(written_as(gs_json_copy(doc, parse(CASES[i][0])), false, CASES[i][1]));
    }
    CHECK(written_as(parse("{\"a\":[1,2],\"b\":[]}"), true, "{\n  \"a\": [1, 2],\n  \"b\": []\n}"));
    CHECK(written_as(gs_json_string(doc, "a\xFF\xC3"), false, "\"a\xEF\xBF\xBD\xEF\xBF\xBD\""));
}

static void test_refusals(void) {
    static const char *const CASES[][2] = {
        {"", "ends too early"},
        {"[1,\n 2,]", "line 2, column 4: expected a value"},
        {"NaN", "expected a value"},
        {"01", "after the value"},
        {"[1.]", "expected a digit"},
        {"[1e]", "expected a digit"},
        {"[1 2]", "expected ',' or ']'"},
        {"{a:1}", "double quotes"},
        {"{\"a\" 1}", "expected ':'"},
        {"{\"a\":1,\"a\":2}", "duplicate key"},
        {"\"\n\"", "control character"},
        {"\"\\x\"", "unknown escape"},
        {"\"\\u12g4\"", "hexadecimal"},
        {"\"\xC0\x80\"", "invalid UTF-8"},
        {"\"\xED\xA0\x80\"", "invalid UTF-8"},
    };
    for (size_t i = 0; i < GS_COUNT(CASES); i++) {
        CHECK(!parse(CASES[i][0]));
        CHECK_HAS(error.message, CASES[i][1]);
    }
    char nested[2 * (GS_JSON_MAX_DEPTH + 1)];
    memset(nested, '[', sizeof nested / 2);
    memset(nested + sizeof nested / 2, ']', sizeof nested / 2);
    CHECK(gs_json_parse(doc, nested + 1, sizeof nested - 2, &error));
    CHECK(!gs_json_parse(doc, nested, sizeof nested, &error));
    CHECK_HAS(error.message, "nested too deeply");
}

static void test_doubles_read_back_exactly(void) {
    uint64_t bits = 1;
    for (int i = 0; i < 20000; i++) {
        bits = bits * 6364136223846793005U + 1442695040888963407U;
        double real = 0;
        memcpy(&real, &bits, sizeof real);
        gs_text out = {0};
        gs_json_write(&out, gs_json_number(doc, real), false);
        CHECK(!isfinite(real) || gs_json_as_number(parse(out.data), NAN) == real);
        gs_text_free(&out);
    }
    CHECK(gs_json_as_number(gs_json_number(doc, NAN), 7) == 7);
    int64_t integer = 0;
    CHECK(gs_json_as_integer(parse("9223372036854775807"), &integer) && integer == INT64_MAX);
    CHECK(!gs_json_as_integer(parse("9223372036854775808"), &integer));
    CHECK(!gs_json_as_integer(parse("1.5"), &integer));
}

static void test_large_object(void) {
    enum { KEYS = 100000 };
    gs_json *object = gs_json_object(doc);
    char key[16];
    for (int i = 0; i < 2 * KEYS; i++) {
        (void)snprintf(key, sizeof key, "%d", i % KEYS);
        CHECK(gs_json_get_number(object, key, -1) == (i < KEYS ? -1 : i - KEYS));
        gs_json_set_integer(doc, object, key, i);
    }
    CHECK(gs_json_count(object) == KEYS && strcmp(gs_json_key_at(object, 77), "77") == 0);
}

static bool has_smaller_whole_part(const gs_json *a, const gs_json *b) {
    return floor(gs_json_as_number(a, 0)) < floor(gs_json_as_number(b, 0));
}

int main(void) {
    doc = gs_json_doc_new();
    test_round_trips();
    test_refusals();
    test_doubles_read_back_exactly();
    test_large_object();
    gs_json *array = parse("[2.9,1.5,2.1,0,1.25,3,1.75]");
    gs_json_sort(doc, array, has_smaller_whole_part);
    CHECK(written_as(array, false, "[0,1.5,1.25,1.75,2.9,2.1,3]"));
    CHECK(!gs_json_get(gs_json_at(NULL, 0), "a") && !gs_json_push(NULL, NULL, gs_json_null(NULL)));
    CHECK(!gs_json_failed(doc));
    gs_json_doc_free(doc);
    return check_result();
}
