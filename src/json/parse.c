/* The JSON reader. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"
#include "json/value.h"

/* Any exponent beyond this overflows or underflows, however many digits precede it. */
#define EXPONENT_LIMIT 1000000000000LL

typedef struct parser {
    gs_json_doc *doc;
    const char *at, *end;
    gs_text scratch;
    const char *problem; /* the first one; `at` stays where it was found */
} parser;

static bool refuse(parser *in, const char *problem) {
    if (!in->problem) {
        in->problem = in->at < in->end ? problem : "the text ends too early";
    }
    return false;
}

static bool take(parser *in, const char *word) {
    size_t length = strlen(word);
    bool found = length <= (size_t)(in->end - in->at) && memcmp(in->at, word, length) == 0;
    in->at += found ? length : 0;
    return found;
}

static void skip_space(parser *in) {
    while (in->at < in->end &&
           (*in->at == ' ' || *in->at == '\n' || *in->at == '\r' || *in->at == '\t')) {
        in->at++;
    }
}

static bool take_token(parser *in, const char *token) {
    skip_space(in);
    return take(in, token);
}

static bool at_digit(const parser *in) {
    return in->at < in->end && *in->at >= '0' && *in->at <= '9';
}

/* Copies a run of digits to the scratch text, and returns its length. */
static long long take_digits(parser *in) {
    const char *start = in->at;
    while (at_digit(in)) {
        in->at++;
    }
    gs_text_append(&in->scratch, start, (size_t)(in->at - start));
    if (in->at == start) {
        refuse(in, "expected a digit");
    }
    return in->at - start;
}

static long long take_exponent(parser *in) {
    bool negative = !take(in, "+") && take(in, "-");
    long long exponent = 0;
    if (!at_digit(in)) {
        refuse(in, "expected a digit");
    }
    for (; at_digit(in); in->at++) {
        exponent = exponent < EXPONENT_LIMIT ? 10 * exponent + (*in->at - '0') : exponent;
    }
    return negative ? -exponent : exponent;
}

static gs_json *integer_of(gs_json_doc *doc, const char *digits) {
    errno = 0;
    long long integer = strtoll(digits, NULL, 10);
    if (errno) {
        return gs_json_digits(doc, digits);
    }
    bool negative_zero = integer == 0 && digits[0] == '-';
    return negative_zero ? gs_json_number(doc, -0.0) : gs_json_integer(doc, integer);
}

/* strtod is given digits and an exponent but no decimal point, which depends on the locale. */
static gs_json *parse_number(parser *in) {
    in->scratch.length = 0;
    gs_text_add(&in->scratch, take(in, "-") ? "-" : "");
    if (take(in, "0")) {
        gs_text_add(&in->scratch, "0");
    } else if (!take_digits(in)) {
        return NULL;
    }
    const char *integer_end = in->at;
    long long exponent = take(in, ".") ? -take_digits(in) : 0;
    if (!in->problem && (take(in, "e") || take(in, "E"))) {
        exponent += take_exponent(in);
    }
    if (in->at != integer_end) {
        gs_text_format(&in->scratch, "e%lld", exponent);
    }
    if (in->problem || in->scratch.failed) {
        return NULL;
    }
    return in->at == integer_end ? integer_of(in->doc, in->scratch.data)
                                 : gs_json_number(in->doc, strtod(in->scratch.data, NULL));
}

static bool take_code_unit(parser *in, uint32_t *unit) {
    static const char DIGITS[] = "0123456789abcdefABCDEF";
    *unit = 0;
    for (int i = 0; i < 4; i++, in->at++) {
        const char *digit = in->at < in->end ? memchr(DIGITS, *in->at, sizeof DIGITS - 1) : NULL;
        if (!digit) {
            return refuse(in, "expected four hexadecimal digits after \\u");
        }
        uint32_t position = (uint32_t)(digit - DIGITS);
        *unit = *unit << 4 | (position < 16 ? position : position - 6);
    }
    return true;
}

static bool parse_code_point(parser *in) {
    uint32_t first = 0;
    uint32_t second = 0;
    if (!take_code_unit(in, &first)) {
        return false;
    }
    const char *after_first = in->at;
    if (first >> 10 == 0xD800 >> 10 && take(in, "\\u") && !take_code_unit(in, &second)) {
        return false;
    }
    if (second >> 10 == 0xDC00 >> 10) {
        first = 0x10000 + ((first & 0x3FF) << 10 | (second & 0x3FF));
    } else {
        in->at = after_first;
    }
    gs_utf8_append(&in->scratch, first);
    return true;
}

static bool parse_escape(parser *in) {
    static const char LETTERS[] = "\"\\/bfnrt";
    static const char MEANINGS[] = "\"\\/\b\f\n\r\t";
    if (take(in, "u")) {
        return parse_code_point(in);
    }
    const char *letter = in->at < in->end ? memchr(LETTERS, *in->at, sizeof LETTERS - 1) : NULL;
    if (!letter) {
        return refuse(in, "unknown escape in a string");
    }
    gs_text_append(&in->scratch, &MEANINGS[letter - LETTERS], 1);
    in->at++;
    return true;
}

/* Reads from after the opening quote. The result lasts until the next token. */
static const char *parse_string(parser *in) {
    in->scratch.length = 0;
    for (;;) {
        const char *start = in->at;
        size_t length = 0;
        while ((length = gs_utf8_length(in->at, (size_t)(in->end - in->at))) && *in->at != '"' &&
               *in->at != '\\' && (unsigned char)*in->at >= ' ') {
            in->at += length;
        }
        gs_text_append(&in->scratch, start, (size_t)(in->at - start));
        if (take(in, "\"")) {
            return in->scratch.failed ? NULL : in->scratch.data;
        }
        if (!take(in, "\\")) {
            refuse(in, length ? "control character in a string" : "invalid UTF-8");
            return NULL;
        }
        if (!parse_escape(in)) {
            return NULL;
        }
    }
}

/* Adds a member whose value is still null, and returns that value. */
static gs_json *parse_key(parser *in, gs_json *object) {
    if (!take_token(in, "\"")) {
        refuse(in, "expected a key in double quotes");
        return NULL;
    }
    const char *key = parse_string(in);
    if (key && gs_json_get(object, key)) {
        refuse(in, "duplicate key");
    } else if (key && !take_token(in, ":")) {
        refuse(in, "expected ':'");
    }
    return key && !in->problem ? gs_json_set(in->doc, object, key, gs_json_null(in->doc)) : NULL;
}

static gs_json *parse_value(parser *in, int depth);

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded. */
static gs_json *parse_members(parser *in, gs_json *container, int depth) {
    bool keyed = gs_json_type_of(container) == GS_JSON_OBJECT;
    const char *closer = keyed ? "}" : "]";
    if (depth >= GS_JSON_MAX_DEPTH) {
        in->problem = "nested too deeply";
        return NULL;
    }
    if (!container || take_token(in, closer)) {
        return container;
    }
    do {
        gs_json *member = keyed ? parse_key(in, container) : NULL;
        gs_json *value = !keyed || member ? parse_value(in, depth + 1) : NULL;
        if (!value) {
            return NULL;
        }
        if (member) {
            *member = *value;
        } else {
            gs_json_push(in->doc, container, value);
        }
    } while (take_token(in, ","));
    bool closed =
        take(in, closer) || refuse(in, keyed ? "expected ',' or '}'" : "expected ',' or ']'");
    return closed ? container : NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded. */
static gs_json *parse_value(parser *in, int depth) {
    if (take_token(in, "\"")) {
        const char *string = parse_string(in);
        return string ? gs_json_string(in->doc, string) : NULL;
    }
    if (at_digit(in) || (in->at < in->end && *in->at == '-')) {
        return parse_number(in);
    }
    if (take(in, "{")) {
        return parse_members(in, gs_json_object(in->doc), depth);
    }
    if (take(in, "[")) {
        return parse_members(in, gs_json_array(in->doc), depth);
    }
    bool truth = take(in, "true");
    if (truth || take(in, "false")) {
        return gs_json_bool(in->doc, truth);
    }
    return take(in, "null") || refuse(in, "expected a value") ? gs_json_null(in->doc) : NULL;
}

static void describe_problem(const parser *in, const char *start, gradsan_error *error) {
    size_t line = 1;
    size_t column = 1;
    for (const char *byte = start; byte < in->at; byte++) {
        line += *byte == '\n';
        column = *byte == '\n' ? 1 : column + (((unsigned char)*byte & 0xC0) != 0x80);
    }
    gs_fail(error, GRADSAN_BAD_FORMAT, "invalid JSON at line %zu, column %zu: %s", line, column,
            in->problem);
}

gs_json *gs_json_parse(gs_json_doc *doc, const char *bytes, size_t length, gradsan_error *error) {
    parser in = {.doc = doc, .at = bytes ? bytes : ""};
    in.end = in.at + (bytes ? length : 0);
    take(&in, "\xEF\xBB\xBF");
    const char *start = in.at;
    gs_json *value = parse_value(&in, 0);
    if (value) {
        skip_space(&in);
        if (in.at < in.end) {
            refuse(&in, "unexpected text after the value");
        }
    }
    gs_text_free(&in.scratch);
    if (in.problem) {
        describe_problem(&in, start, error);
        return NULL;
    }
    if (!value || gs_json_failed(doc)) {
        gs_no_memory(error);
        return NULL;
    }
    return value;
}
