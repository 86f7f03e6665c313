#include "base/secret.h"

#include <string.h>
#include <strings.h>

enum {
    RANDOM_STRETCH = 10,
    SHORTEST_RANDOM_VALUE = 16, /* Names such as ImageNet1K_V2 are shorter. */
    SHORTEST_BARE_TOKEN = 32,
    LONGEST_BARE_TOKEN = 128,
    LONGEST_VALUE = 4096,
    MOST_PASSES = 16
};

typedef struct span {
    const char *start, *end;
} span;

static const span NOTHING = {0};

/* ---- Characters, whatever the locale ---- */

typedef enum kind { OTHER, LOWER, UPPER, DIGIT } kind;

static kind kind_of(char c) {
    if (c >= '0' && c <= '9') {
        return DIGIT;
    }
    return c >= 'a' && c <= 'z' ? LOWER : c >= 'A' && c <= 'Z' ? UPPER : OTHER;
}

static bool is_one_of(char c, const char *set) {
    return c && strchr(set, c);
}

/* Past the letters, the digits and the characters in `also`. */
static const char *past_word(const char *at, const char *also) {
    const char *start = at;
    while (at - start < LONGEST_VALUE && (kind_of(*at) || is_one_of(*at, also))) {
        at++;
    }
    return at;
}

static const char *up_to(const char *at, const char *ends) {
    const char *start = at;
    while (at - start < LONGEST_VALUE && *at && !strchr(ends, *at)) {
        at++;
    }
    return at;
}

static const char *past_blanks(const char *at) {
    return at + strspn(at, " \t");
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static size_t length_of(span part) {
    return (size_t)(part.end - part.start);
}

/* `words` has a space after each. */
static bool is_among(span word, const char *words) {
    for (size_t length = 0; *words; words += length + 1) {
        length = strcspn(words, " ");
        if (length == length_of(word) && strncasecmp(words, word.start, length) == 0) {
            return true;
        }
    }
    return false;
}

bool gs_looks_random(const char *text, size_t length) {
    size_t run = 0, counts[DIGIT + 1] = {0};
    for (size_t i = 0; i < length; i++) {
        kind next = kind_of(text[i]);
        run = next ? run + 1 : 0;
        counts[next]++;
        if (!next) {
            memset(counts, 0, sizeof counts);
        }
        if (run >= RANDOM_STRETCH && 4 * (counts[UPPER] + counts[DIGIT]) > run) {
            return true;
        }
    }
    return false;
}

/* ---- Names ---- */

typedef enum suspicion { HARMLESS, IF_RANDOM, ALWAYS } suspicion;

/* The last word of `api_key`, `api-key` or `apiKey`. */
static span last_word(const char *start, const char *end) {
    while (end > start && kind_of(end[-1]) != LOWER && kind_of(end[-1]) != UPPER) {
        end--;
    }
    const char *at = end;
    while (at > start && kind_of(at[-1]) &&
           !(at < end && kind_of(at[-1]) == LOWER && kind_of(*at) == UPPER)) {
        at--;
    }
    return (span){at, end};
}

static suspicion suspicion_of(span name, bool is_flag) {
    span last = last_word(name.start, name.end), before = last_word(name.start, last.start);
    if (is_among(
            last,
            "password passwd passphrase passcode pgpassword secret secrets apikey apitoken "
            "accesskey secretkey authtoken credential credentials authorization netrc pgpass ")) {
        return ALWAYS;
    }
    if (!is_among(last, "token key auth pass pwd pw pin cookie sig signature login ")) {
        return HARMLESS;
    }
    bool is_qualified =
        is_among(before, "api access account admin auth aws basic bearer bot client comet db "
                         "encryption gh github gitlab hf hub huggingface license mlflow neptune "
                         "oauth openai private refresh secret session signing slack smtp wandb ");
    /* Whoever names a flag after a token or a key means a secret, unless it is a model's. */
    bool is_models =
        is_among(before, "audio blank bos by cache class cls column data end eos eot feature group "
                         "answer first image input label last loss mask max metric min model next "
                         "output pad per prompt question response reward score sep "
                         "sort special split start state stop target text unk video ");
    bool is_secret_flag = length_of(before) ? is_among(last, "token key pwd pw ") && !is_models
                                            : !is_among(last, "sig signature login ");
    return is_qualified || (is_flag && is_secret_flag) ? ALWAYS : IF_RANDOM;
}

bool gs_names_secret(const char *name, size_t length) {
    return suspicion_of((span){name, name + length}, true) == ALWAYS;
}

/* ---- Secrets that are known by their form ---- */

static const struct {
    const char *prefix;
    size_t least;     /* characters after it */
    const char *also; /* besides letters and digits */
} TOKENS[] = {{"hf_", 20, ""},
              {"api_org_", 20, ""},
              {"sk-", 16, "-_"},
              {"sk_live_", 16, ""},
              {"sk_test_", 16, ""},
              {"ghp_", 20, ""},
              {"gho_", 20, ""},
              {"ghs_", 20, ""},
              {"ghu_", 20, ""},
              {"ghr_", 20, ""},
              {"github_pat_", 20, "_"},
              {"glpat-", 16, "-_"},
              {"xoxb-", 16, "-"},
              {"xoxp-", 16, "-"},
              {"xapp-", 16, "-"},
              {"AKIA", 16, ""},
              {"ASIA", 16, ""},
              {"AIza", 30, "-_"},
              {"ya29.", 20, "-_"},
              {"eyJ", 30, "-_."},
              {"pypi-", 40, "-_"},
              {"npm_", 30, ""},
              {"wandb_v1_", 20, "-_"},
              {"nvapi-", 20, "-_"},
              {"gsk_", 30, ""},
              {"r8_", 30, ""},
              {"dapi", 32, ""},
              {"hooks.slack.com/services/", 30, "/"},
              {"discord.com/api/webhooks/", 30, "/-_"}};

static span known_token(const char *at) {
    for (size_t i = 0; i < GS_COUNT(TOKENS); i++) {
        if (*at != TOKENS[i].prefix[0] || !starts_with(at, TOKENS[i].prefix)) {
            continue;
        }
        const char *body = at + strlen(TOKENS[i].prefix), *end = past_word(body, TOKENS[i].also);
        size_t length = (size_t)(end - body);
        /* Not words with hyphens between them, such as sk-learn-logistic-regression. */
        bool is_unbroken = (size_t)(past_word(body, "") - body) >= TOKENS[i].least;
        if (is_unbroken || (length >= TOKENS[i].least && gs_looks_random(body, length))) {
            return (span){at, end};
        }
    }
    return NOTHING;
}

static const char KEY_OPENING[] = "PRIVATE KEY-----";

/* The lines of a PEM file, which in source may be joined by escapes. */
static span private_key(const char *at) {
    if (!starts_with(at, KEY_OPENING)) {
        return NOTHING;
    }
    const char *start = at + strlen(KEY_OPENING), *end = start;
    for (const char *next = start; kind_of(*next) || is_one_of(*next, "+/=\r\n\\ "); next++) {
        end = kind_of(*next) || is_one_of(*next, "+/=") ? next + 1 : end;
    }
    start += strspn(start, "\r\n ");
    return end > start && gs_looks_random(start, (size_t)(end - start)) ? (span){start, end}
                                                                        : NOTHING;
}

/* Hashes have one case, and a name in camel case changes between the kinds far less often. */
static span random_word(const char *at, char before) {
    span word = {at, past_word(at, "")};
    size_t length = length_of(word), changes = 0, counts[DIGIT + 1] = {0};
    if (length < SHORTEST_BARE_TOKEN || length > LONGEST_BARE_TOKEN || is_one_of(before, "/_.") ||
        is_one_of(*word.end, "/_") || (*word.end == '.' && kind_of(word.end[1]))) {
        return NOTHING;
    }
    for (size_t i = 0; i < length; i++) {
        counts[kind_of(at[i])]++;
        changes += i && kind_of(at[i]) != kind_of(at[i - 1]);
    }
    return counts[LOWER] && counts[UPPER] && counts[DIGIT] && 2 * changes >= length ? word
                                                                                    : NOTHING;
}

/* `at` is just past a URL's scheme. A user's name with no password may be a token itself. */
static span url_password(const char *at) {
    const char *end = up_to(at, "/ \t\r\n\"'\\"), *sign = end;
    while (sign > at && *--sign != '@') {
    }
    if (*sign != '@') {
        return NOTHING;
    }
    const char *colon = memchr(at, ':', (size_t)(sign - at));
    if (gs_looks_random(at, (size_t)((colon ? colon : sign) - at))) {
        return (span){at, sign};
    }
    return colon && !is_one_of(colon[1], "{$") ? (span){colon + 1, sign} : NOTHING;
}

/* ---- Secrets that are known by their name ---- */

static bool is_placeholder(span value) {
    return is_one_of(*value.start, "{<") || starts_with(value.start, "${") ||
           starts_with(value.start, "$(") || is_among(value, "none null true false %s %r ") ||
           (*value.start == '$' && kind_of(value.start[1]) == UPPER &&
            up_to(value.start, "abcdefghijklmnopqrstuvwxyz/") >=
                up_to(value.start, "/ \t\r\n\"',;&)"));
}

/* `at` is an opening quote. A message may have been cut before the closing one. */
static span quoted_value(const char *at, char inside) {
    bool triple = at[1] == *at && at[2] == *at;
    const char *start = at + (triple ? 3 : 1), *end = start;
    while (end - start < LONGEST_VALUE && *end && *end != *at &&
           (*end != inside || inside == '#') && *end != '\n') {
        end += *end == '\\' && end[1] ? 2 : 1;
    }
    return (span){start, end};
}

/* `is_code` if a word here would be a variable. */
static span value_at(const char *at, char inside, bool is_code) {
    at += is_one_of(*at, "bru") && is_one_of(at[1], "\"'") && is_code;
    if (is_one_of(*at, "\"'")) {
        return *at == inside ? NOTHING : quoted_value(at, inside);
    }
    if (is_code) {
        span number = {at, at + strspn(at, "0123456789")};
        return length_of(number) > 3 && !is_one_of(*number.end, "._") && !kind_of(*number.end)
                   ? number
                   : NOTHING;
    }
    span value = {at, up_to(at, " \t\r\n\"'`,;&\\()[]{}")};
    if (is_among(value, "bearer basic token ") && *value.end == ' ') {
        value = (span){value.end + 1, past_word(value.end + 1, "-_.+/=")};
    }
    return is_one_of(*value.end, "([") ? NOTHING : value;
}

/* Past `: str` in `token: str = ...`. */
static const char *past_annotation(const char *at) {
    const char *end = *at == ':' ? past_word(at + 1, " _|[].") : at;
    const char *type = past_blanks(at + (*at == ':'));
    bool is_type = is_among((span){type, past_word(type, "")}, "str bytes final optional typing ");
    return is_type && *end == '=' && end[-1] == ' ' ? end : at;
}

/* Past `default=` among the remaining arguments of a call, or NULL. */
static const char *default_in_call(const char *at) {
    int depth = 0;
    for (const char *start = at; *at && depth >= 0 && at - start < LONGEST_VALUE; at++) {
        if (depth == 0 && starts_with(at, "default") &&
            *past_blanks(at + strlen("default")) == '=') {
            return past_blanks(strchr(at, '=') + 1);
        }
        depth += is_one_of(*at, "([{") - is_one_of(*at, ")]}");
    }
    return NULL;
}

/* The value in `NAME = VALUE`, `"NAME": VALUE`, `--NAME VALUE`, `get("NAME", VALUE)` and so on. */
static span named_value(const gs_secret_scan *scan, span name) {
    const char *at = name.end;
    if (!is_one_of(*at, " \t\"'=:(")) {
        return NOTHING;
    }
    bool is_flag = *name.start == '-', is_quoted = is_one_of(*at, "\"'");
    bool is_variable = scan->syntax == GS_SYNTAX_PLAIN && *at == '=' && kind_of(at[-1]) == UPPER &&
                       !is_among(name, "pwd ");
    suspicion level = suspicion_of(name, is_flag || is_variable);
    if (is_among(name, "bearer ") && *at == ' ') {
        level = IF_RANDOM;
        is_flag = true;
    }
    if (level == HARMLESS) {
        return NOTHING;
    }
    char inside = scan->inside;
    if (is_quoted && *at == inside && !scan->triple) {
        inside = '\0';
    }
    at += is_quoted;
    at = past_blanks(at + (is_quoted && *at == ']'));
    at = is_quoted ? at : past_annotation(at);
    bool is_argument = *at == '(' || (*at == ',' && is_quoted);
    bool is_setting = starts_with(at, ": ");
    if (is_argument || starts_with(at, "==")) {
        at = past_blanks(at + 1 + (*at == '='));
        const char *preset = is_flag || starts_with(at, "default=") ? default_in_call(at) : NULL;
        bool is_default = preset != NULL;
        at = is_default ? preset : at;
        level = is_flag && (is_default || at[1] != '-') ? level : IF_RANDOM;
    } else if (is_one_of(*at, "=:")) {
        /* In `TOKEN= python train.py`, the value is empty. */
        at = at == name.end && *at == '=' ? at + 1 : past_blanks(at + 1);
        bool is_wrapped = *at == '(' && scan->syntax == GS_SYNTAX_PYTHON && !inside;
        at += is_wrapped ? 1 + strspn(at + 1, " \t\r\n") : 0;
    } else if (!is_flag || is_quoted || *at == '-') {
        return NOTHING;
    }
    /* A vocabulary in JSON gives a number to every word, "password" too. */
    if ((is_quoted || is_argument) && kind_of(*at) == DIGIT) {
        return NOTHING;
    }
    bool is_code = is_argument || (scan->syntax == GS_SYNTAX_PYTHON && !inside);
    span value = value_at(at, inside, is_code);
    if (!length_of(value) || is_placeholder(value)) {
        return NOTHING;
    }
    bool is_number = strspn(value.start, "0123456789") >= length_of(value);
    bool is_random = !is_number && length_of(value) >= SHORTEST_RANDOM_VALUE &&
                     gs_looks_random(value.start, length_of(value));
    if (level == ALWAYS && is_setting && !is_code && value.start == at) {
        value.end = up_to(value.end, " \t\r\n\"'`\\"); /* It may hold any punctuation. */
    }
    return level == ALWAYS || is_random ? value : NOTHING;
}

/* ---- Scanning ---- */

static bool is_code(const gs_secret_scan *scan) {
    return scan->syntax == GS_SYNTAX_PYTHON && !scan->inside;
}

/* Past one character, or one escape or triple quote of Python's. */
static const char *step(gs_secret_scan *scan, const char *at) {
    if (scan->syntax != GS_SYNTAX_PYTHON) {
        return at + 1;
    }
    bool triple = is_one_of(*at, "\"'") && at[1] == *at && at[2] == *at;
    if (!scan->inside && is_one_of(*at, "\"'#")) {
        scan->inside = *at;
        scan->triple = triple;
        return at + (triple ? 3 : 1);
    }
    bool in_string = scan->inside && scan->inside != '#';
    if (in_string && *at == '\\' && at[1]) {
        return at + 2;
    }
    bool closes = in_string && *at == scan->inside && (triple || !scan->triple);
    if (closes || (*at == '\n' && !scan->triple)) {
        at += scan->triple ? 2 : 0;
        scan->inside = '\0';
        scan->triple = false;
    }
    return at + 1;
}

static span secret_at(const gs_secret_scan *scan, const char *at) {
    char before = '\0';
    if (at > scan->text) {
        before = at[-1];
    }
    if (starts_with(at, "://")) {
        return url_password(at + strlen("://"));
    }
    /* A token may follow a short flag, as in -kTOKEN, or an escape. */
    bool is_attached = at - scan->text >= 2 && is_one_of(at[-2], "-\\");
    span found = NOTHING;
    if (!is_code(scan) && kind_of(*at) && (!kind_of(before) || is_attached)) {
        found = known_token(at);
        found = found.start ? found : private_key(at);
        found = found.start || kind_of(before) ? found : random_word(at, before);
    }
    bool starts_name =
        (kind_of(*at) || is_one_of(*at, "-_")) && !kind_of(before) && !is_one_of(before, "-_");
    return found.start || !starts_name ? found : named_value(scan, (span){at, past_word(at, "-_")});
}

bool gs_secret_next(gs_secret_scan *scan) {
    const char *at = scan->start ? scan->start : scan->text;
    while (scan->end && at < scan->end) {
        at = step(scan, at);
    }
    for (; *at; at = step(scan, at)) {
        span found = secret_at(scan, at);
        if (length_of(found) && !is_among(found, GS_MASK " ")) {
            while (at < found.start) {
                at = step(scan, at);
            }
            scan->start = found.start;
            scan->end = found.end;
            return true;
        }
    }
    return false;
}

static bool mask_once(gs_text *out, const char *text, gs_syntax syntax) {
    gs_secret_scan scan = {.text = text, .syntax = syntax};
    while (gs_secret_next(&scan)) {
        gs_text_append(out, text, (size_t)(scan.start - text));
        gs_text_add(out, is_code(&scan) ? "\"" GS_MASK "\"" : GS_MASK);
        text = scan.end;
    }
    gs_text_add(out, text);
    return scan.start != NULL;
}

void gs_add_masked(gs_text *out, const char *text, gs_syntax syntax) {
    size_t kept = out->length;
    bool changed = mask_once(out, text, syntax);
    /* A mask can end a word, and so lay bare a secret that was joined to the one before. */
    for (int pass = 1; changed && !out->failed && pass < MOST_PASSES; pass++) {
        gs_text again = {0};
        changed = mask_once(&again, out->data + kept, syntax);
        out->failed = again.failed;
        out->length = kept;
        gs_text_append(out, again.data, again.length);
        gs_text_free(&again);
    }
}

char *gs_masked(const char *text, gs_syntax syntax, gradsan_error *error) {
    gs_text out = {0};
    gs_add_masked(&out, text, syntax);
    return gs_text_take(&out, error);
}

bool gs_holds_token(const char *bytes, size_t length) {
    enum { SHORTEST = 20, WINDOW = 256 };
    for (size_t start = 0, end = 0; start < length; start = ++end) {
        while (end < length && (kind_of(bytes[end]) || is_one_of(bytes[end], "-_. "))) {
            end++;
        }
        for (size_t at = start; end - start >= strlen(KEY_OPENING) && at < end; at++) {
            /* A format may put a length, which can be a letter, just before its string. */
            if (at > start + 1 && kind_of(bytes[at - 1])) {
                continue;
            }
            char window[WINDOW] = "";
            memcpy(window, bytes + at, end - at < WINDOW ? end - at : WINDOW - 1);
            if (starts_with(window, KEY_OPENING) || length_of(known_token(window)) >= SHORTEST) {
                return true;
            }
        }
    }
    return false;
}
