#include "report/command_line.h"

#include "base/secret.h"
#include "io/file.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define DIGITS "0123456789"
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define ALPHANUMERIC LOWER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS

enum {
    MOST_DIGITS = 19,
    LONGEST_SHORT_FLAG = 3, /* as -lr and -np */
    SHORTEST_ECHO = 3,      /* a shorter value in a message is there by chance */
    UNMISTAKABLE = 8        /* a longer one is not, even inside a word or cut short */
};

static const char *const LAUNCHERS[] = {
    "accelerate", "bash",   "conda",  "deepspeed", "env", "gradsan", "launch", "mpiexec",  "mpirun",
    "nice",       "poetry", "pytest", "run",       "sh",  "srun",    "time",   "torchrun", "uv"};

static bool is_made_of(const char *text, size_t length, const char *characters) {
    return length && strspn(text, characters) >= length;
}

static bool is_launcher(const char *word) {
    bool found = strncmp(word, "python", strlen("python")) == 0 &&
                 !word[strlen("python") + strspn(word + strlen("python"), DIGITS ".")];
    for (size_t i = 0; i < GS_COUNT(LAUNCHERS); i++) {
        found = found || strcmp(word, LAUNCHERS[i]) == 0;
    }
    return found;
}

/* One number, or several with commas between. */
static bool is_number(const char *text) {
    for (;; text++) {
        text += *text == '-' || *text == '+';
        size_t length = strspn(text, DIGITS "._");
        if (length > MOST_DIGITS || strcspn(text, DIGITS) >= length) {
            return false;
        }
        text += length;
        if (*text == 'e' || *text == 'E') {
            text += 1 + (text[1] == '-' || text[1] == '+');
            length = strspn(text, DIGITS);
            if (length == 0 || length > 3) {
                return false;
            }
            text += length;
        }
        if (*text != ',') {
            return *text == '\0';
        }
    }
}

static bool exists(const gs_redaction *redaction, const char *path) {
    char whole[PATH_MAX];
    const char *directory = redaction->directory && *path != '/' ? redaction->directory : ".";
    return *path == '/' ? access(path, F_OK) == 0
                        : snprintf(whole, sizeof whole, "%s/%s", directory, path) < PATH_MAX &&
                              access(whole, F_OK) == 0;
}

static bool is_harmless(const gs_redaction *redaction, const char *value) {
    return !*value || is_number(value) || is_launcher(value) || strcmp(value, GS_MASK) == 0 ||
           strcmp(value, GS_OMITTED) == 0 || is_made_of(value, strlen(value), "&|;<>") ||
           exists(redaction, value);
}

static void remember(gs_redaction *redaction, gs_json **list, const char *value, size_t length) {
    gs_json_doc *doc = redaction->doc;
    if (length >= SHORTEST_ECHO) {
        *list = *list ? *list : gs_json_object(doc);
        gs_json_set_bool(doc, *list, gs_json_keep(doc, value, length), true);
    }
}

static void remember_secrets_in(gs_redaction *redaction, const char *text) {
    gs_secret_scan scan = {.text = text};
    while (gs_secret_next(&scan)) {
        remember(redaction, &redaction->secrets, scan.start, (size_t)(scan.end - scan.start));
    }
}

/* A script may quote one part of a value, such as a word of the line that `bash -c` is given. */
static void remember_omitted(gs_redaction *redaction, const char *value) {
    static const char separators[] = " \t\n\"'=,;&|()[]{}";
    remember(redaction, &redaction->omitted, value, strlen(value));
    for (const char *at = value; *at; at += strspn(at, separators)) {
        size_t length = strcspn(at, separators);
        const char *part = gs_json_keep(redaction->doc, at, length);
        if (part && *part != '-' && at[length] != '=' && !is_harmless(redaction, part)) {
            remember(redaction, &redaction->omitted, at, length);
        }
        at += length;
    }
}

static void add_value(gs_text *out, gs_redaction *redaction, const char *value, bool is_secret) {
    if (is_secret && *value && !(strpbrk(value, "./") && exists(redaction, value))) {
        remember(redaction, &redaction->secrets, value, strlen(value));
        gs_text_add(out, GS_MASK);
    } else if (redaction->stores && !is_harmless(redaction, value)) {
        remember_omitted(redaction, value);
        gs_text_add(out, GS_OMITTED);
    } else {
        gs_text_add(out, value);
    }
}

/* How much of the word is the name of a flag or a setting: `--lr`, `-k` of `-kVALUE`, or `+a.b` of
 * Hydra's `+a.b=VALUE`. 0 if the word is a value. */
static size_t name_length(const char *word) {
    size_t length = strcspn(word, "=");
    bool is_name = is_made_of(word, length, ALPHANUMERIC "-_.+~@/");
    if (word[0] != '-') {
        /* Base64 ends in equals signs. */
        return is_name && word[length] && word[length + 1] && word[length + 1] != '=' ? length : 0;
    }
    if (word[1] == '-' || is_number(word)) {
        return is_name && word[1] == '-' ? length : 0;
    }
    bool is_word = is_made_of(word, length, LOWER_CASE "-_") &&
                   (length <= LONGEST_SHORT_FLAG || word[length] || gs_names_secret(word, length));
    return is_word ? length : is_made_of(word + 1, 1, ALPHANUMERIC) ? 2 : 0;
}

/* Returns whether the word is a flag whose value, in the next word, is a secret. */
static bool add_word(gs_text *out, gs_redaction *redaction, const char *word) {
    size_t length = name_length(word);
    bool names_secret = gs_names_secret(word, length);
    const char *value = word + length + (length && word[length] == '=');
    gs_text_append(out, word, (size_t)(value - word));
    add_value(out, redaction, value, names_secret);
    return names_secret && !word[length];
}

/* The words that `run` puts before the script. They are gradsan's own. */
static size_t own_options(const gs_json *words) {
    for (size_t i = 0;; i++) {
        const char *word = gs_json_as_string(gs_json_at(words, i), "");
        if (strcmp(word, "--every") == 0 || strcmp(word, "--baseline") == 0 ||
            strcmp(word, "--cure") == 0) {
            i++;
        } else if (strcmp(word, "--kernels") != 0) {
            return i + (strcmp(word, "--") == 0 || strcmp(word, "-m") == 0);
        }
    }
}

gs_json *gs_redact_words(gs_redaction *redaction, const gs_json *words) {
    gs_json *redacted = gs_json_array(redaction->doc);
    size_t first = own_options(words);
    bool follows_secret_flag = false, in_launcher = false;
    for (size_t i = 0; i < gs_json_count(words); i++) {
        const char *word = gs_json_as_string(gs_json_at(words, i), "");
        const char *previous = i ? gs_json_as_string(gs_json_at(words, i - 1), "") : "";
        bool is_module = in_launcher && strcmp(previous, "-m") == 0 &&
                         is_made_of(word, strlen(word), ALPHANUMERIC "_.");
        gs_text kept = {0}, masked = {0};
        remember_secrets_in(redaction, word);
        if (i < first || is_module || (i == first && !strpbrk(word, "= "))) {
            gs_text_add(&kept, word);
        } else if (follows_secret_flag && strncmp(word, "--", 2) != 0) {
            add_value(&kept, redaction, word, true);
            follows_secret_flag = false;
        } else {
            follows_secret_flag = add_word(&kept, redaction, word);
        }
        /* After the script, `-m` is the script's own flag. */
        bool is_script = is_module ? !strstr(word, "torch.distributed")
                                   : strstr(word, ".py") || strstr(word, ".sh");
        in_launcher =
            (in_launcher || (i >= first && is_launcher(gs_base_name(word)))) && !is_script;
        gs_add_masked(&masked, kept.failed ? GS_MASK : kept.data, GS_SYNTAX_PLAIN);
        gs_json_push(redaction->doc, redacted,
                     gs_json_string(redaction->doc, masked.failed ? GS_MASK : masked.data));
        gs_text_free(&kept);
        gs_text_free(&masked);
    }
    return redacted;
}

static bool is_in_word(char c) {
    return c && strchr(ALPHANUMERIC "_", c);
}

/* The length of the longest of the values that the message has at `at`, or 0. */
static size_t echo_at(const gs_json *values, const char *message, const char *at) {
    size_t longest = 0;
    for (size_t i = 0; i < gs_json_count(values); i++) {
        const char *value = gs_json_key_at(values, i);
        size_t length = 0;
        while (value[length] && value[length] == at[length]) {
            length++;
        }
        bool stands_alone = !(at > message && is_in_word(at[-1])) && !is_in_word(at[length]);
        bool is_echo =
            length >= UNMISTAKABLE ? !value[length] || !at[length] : !value[length] && stands_alone;
        longest = is_echo && length > longest ? length : longest;
    }
    return longest;
}

void gs_add_redacted(gs_text *out, const gs_redaction *redaction, const char *message,
                     const char *quotation) {
    gs_text rest = {0};
    const char *uncopied = message;
    for (const char *at = message; *at && (redaction->secrets || redaction->omitted);) {
        size_t secret = echo_at(redaction->secrets, message, at);
        size_t omitted =
            quotation && at >= quotation ? echo_at(redaction->omitted, message, at) : 0;
        if (!secret && !omitted) {
            at++;
            continue;
        }
        gs_text_append(&rest, uncopied, (size_t)(at - uncopied));
        gs_text_add(&rest, secret >= omitted ? GS_MASK : GS_OMITTED);
        at += secret >= omitted ? secret : omitted;
        uncopied = at;
    }
    gs_text_add(&rest, uncopied);
    out->failed |= rest.failed;
    gs_add_masked(out, rest.failed ? "" : rest.data, GS_SYNTAX_PLAIN);
    gs_text_free(&rest);
}
