#include "parse.h"

#include "base/suggest.h"
#include "commands.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *gs_cli_option(const gs_cli *cli, const char *name) {
    for (size_t i = 0; i < cli->option_count; i++) {
        if (strcmp(cli->options[i].name, name) == 0) {
            return cli->options[i].value;
        }
    }
    return NULL;
}

gs_json *gs_cli_values(const gs_cli *cli, const char *name, gs_json *words) {
    for (size_t i = 0; i < cli->option_count; i++) {
        if (strcmp(cli->options[i].name, name) == 0) {
            gs_json_push(cli->doc, words, gs_json_string(cli->doc, cli->options[i].value));
        }
    }
    return words;
}

static bool is_digits(const char *value, const char *digits) {
    return value[0] != '\0' && value[strspn(value, digits)] == '\0';
}

static bool is_integer_from(const char *value, long long least) {
    errno = 0;
    return is_digits(value, "0123456789") && strtoll(value, NULL, 10) >= least && errno == 0;
}

static bool is_duration(const char *value) {
    char *end = NULL;
    double seconds = strtod(value, &end);
    return is_digits(value, "0123456789.e-") && *end == '\0' && isfinite(seconds) && seconds > 0;
}

/* What the value should have been, or NULL if it is fine. */
static const char *unmet_expectation(gs_value_kind kind, const char *value) {
    switch (kind) {
    case GS_VALUE_WHOLE:
        return is_integer_from(value, 0) ? NULL : "a whole number";
    case GS_VALUE_POSITIVE:
        return is_integer_from(value, 1) ? NULL : "a whole number above 0";
    case GS_VALUE_SECONDS:
        return is_duration(value) ? NULL : "a number of seconds above 0";
    default:
        return NULL;
    }
}

/* A flag that does not repeat keeps its last value, so that an alias can be overridden. */
static void store(gs_cli *cli, const gs_parameter *parameter, const char *value) {
    size_t place = parameter->repeats ? cli->option_count : 0;
    while (place < cli->option_count && strcmp(cli->options[place].name, parameter->name) != 0) {
        place++;
    }
    cli->options[place] = (gs_option){parameter->name, value};
    cli->option_count += place == cli->option_count;
}

/* The flag that the first `length` characters of `word` name. */
static const gs_parameter *find_flag(const gs_command *command, const char *word, size_t length) {
    for (const gs_parameter *const *each = command->parameters; *each; each++) {
        const char *name = (*each)->name;
        bool matches = word[1] == '-'
                           ? length == 2 + strlen(name) && strncmp(word + 2, name, length - 2) == 0
                           : length == 2 && word[1] == (*each)->letter;
        if (matches && !(*each)->operand) {
            return *each;
        }
    }
    return NULL;
}

static void reject_flag(const gs_command *command, const char *word, size_t length,
                        gradsan_error *error) {
    size_t dashes = strspn(word, "-");
    gs_suggestion guess = {.typed = word + dashes, .length = length - dashes};
    gs_suggestion_consider(&guess, "help");
    for (const gs_parameter *const *each = command->parameters; *each; each++) {
        if (!(*each)->operand) {
            gs_suggestion_consider(&guess, (*each)->name);
        }
    }
    if (guess.best) {
        gs_fail(error, GRADSAN_BAD_ARGUMENT, "%s has no option %.*s. Did you mean --%s?",
                command->name, (int)length, word, guess.best);
    } else {
        gs_fail(error, GRADSAN_BAD_ARGUMENT, "%s has no option %.*s", command->name, (int)length,
                word);
    }
}

/* Reads the flag at `*cursor`, and moves the cursor onto its value if that is the next word. */
static const gs_parameter *read_flag(gs_cli *cli, char ***cursor, gradsan_error *error) {
    const char *word = **cursor;
    size_t length = strcspn(word, "=");
    const gs_parameter *flag = find_flag(cli->command, word, length);
    if (!flag) {
        reject_flag(cli->command, word, length, error);
        return NULL;
    }
    const char *value = word[length] == '=' ? word + length + 1 : NULL;
    if (flag->kind == GS_VALUE_NONE) {
        if (value) {
            gs_fail(error, GRADSAN_BAD_ARGUMENT, "--%s takes no value", flag->name);
            return NULL;
        }
        store(cli, flag, "");
        return flag;
    }
    if (!value && (*cursor)[1] && strncmp((*cursor)[1], "--", 2) != 0) {
        value = *++*cursor;
    }
    if (!value || value[0] == '\0') {
        gs_fail(error, GRADSAN_BAD_ARGUMENT, "--%s needs a value: %s", flag->name,
                flag->placeholder);
        return NULL;
    }
    const char *expected = unmet_expectation(flag->kind, value);
    if (expected) {
        gs_fail(error, GRADSAN_BAD_ARGUMENT, "--%s needs %s, not '%s'", flag->name, expected,
                value);
        return NULL;
    }
    store(cli, flag, value);
    return flag;
}

static const gs_parameter *read_operand(gs_cli *cli, const char *word, gradsan_error *error) {
    for (const gs_parameter *const *each = cli->command->parameters; *each; each++) {
        if ((*each)->operand && (*each)->help &&
            ((*each)->repeats || !gs_cli_option(cli, (*each)->name))) {
            store(cli, *each, word);
            return *each;
        }
    }
    const gs_parameter *side = gs_parameter_named(cli->command, "a");
    gs_fail(error, GRADSAN_BAD_ARGUMENT, "unexpected argument '%s'%s", word,
            side && side->kind == GS_VALUE_WORD ? ". Put each command in quotes" : "");
    return NULL;
}

static bool has_required(const gs_cli *cli, gradsan_error *error) {
    for (const gs_parameter *const *each = cli->command->parameters; *each; each++) {
        const gs_parameter *parameter = *each;
        bool replaced = parameter->unless && gs_cli_option(cli, parameter->unless);
        if (replaced && gs_cli_option(cli, parameter->name)) {
            return gs_fail(error, GRADSAN_BAD_ARGUMENT, "%s takes %s or --%s, not both",
                           cli->command->name, parameter->placeholder, parameter->unless);
        }
        if (!parameter->required || replaced || gs_cli_option(cli, parameter->name)) {
            continue;
        }
        if (parameter->unless) {
            return gs_fail(error, GRADSAN_BAD_ARGUMENT, "%s needs %s, or --%s %s",
                           cli->command->name, parameter->placeholder, parameter->unless,
                           gs_parameter_named(cli->command, parameter->unless)->placeholder);
        }
        if (parameter->operand) {
            return gs_fail(error, GRADSAN_BAD_ARGUMENT, "%s needs %s", cli->command->name,
                           parameter->placeholder);
        }
        return gs_fail(error, GRADSAN_BAD_ARGUMENT, "%s needs --%s %s", cli->command->name,
                       parameter->name, parameter->placeholder);
    }
    return true;
}

static bool asks_for_help(const char *word) {
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

/* A word that is not ours may be meant for a script that was given as a case. */
static void suspect_script(const gs_cli *cli, gradsan_error *error) {
    const char *path = gs_cli_option(cli, "case");
    size_t used = strlen(error->message);
    if (path && !strstr(error->message, "Did you mean") && strncmp(error->message, "--", 2) != 0) {
        (void)snprintf(error->message + used, sizeof error->message - used,
                       ". If %s is a training script, put --script before it", path);
    }
}

static gs_request read_parameters(gs_cli *cli, char **words, gradsan_error *error) {
    bool flags_allowed = true;
    for (; *words; words++) {
        bool flag = flags_allowed && (*words)[0] == '-' && (*words)[1] != '\0';
        if (flag && asks_for_help(*words)) {
            return GS_REQUEST_HELP;
        }
        if (flag && strcmp(*words, "--") == 0) {
            flags_allowed = false;
            continue;
        }
        const gs_parameter *read =
            flag ? read_flag(cli, &words, error) : read_operand(cli, *words, error);
        if (!read) {
            suspect_script(cli, error);
            return GS_REQUEST_INVALID;
        }
        while (read->last && words[1]) {
            store(cli, gs_parameter_named(cli->command, "arguments"), *++words);
        }
    }
    return has_required(cli, error) ? GS_REQUEST_COMMAND : GS_REQUEST_INVALID;
}

static void reject_command(const char *word, gradsan_error *error) {
    size_t length = strlen(word);
    gs_suggestion guess = {.typed = word, .length = length};
    for (const gs_command *command = gs_commands; command->name; command++) {
        gs_suggestion_consider(&guess, command->name);
    }
    if (word[0] == '-') {
        gs_fail(error, GRADSAN_BAD_ARGUMENT, "the command must come first, before %s", word);
    } else if (length > 3 && strcmp(word + length - 3, ".py") == 0) {
        gs_fail(error, GRADSAN_BAD_ARGUMENT,
                "'%s' is not a command. Did you mean `gradsan check %s` or `gradsan run %s`?", word,
                word, word);
    } else if (guess.best) {
        gs_fail(error, GRADSAN_BAD_ARGUMENT, "'%s' is not a command. Did you mean `%s`?", word,
                guess.best);
    } else {
        gs_fail(error, GRADSAN_BAD_ARGUMENT, "'%s' is not a command", word);
    }
}

static bool read_command(gs_cli *cli, const char *word, gradsan_error *error) {
    cli->command = gs_command_named(word);
    if (!cli->command) {
        reject_command(word, error);
    }
    return cli->command != NULL;
}

gs_request gs_cli_parse(gs_cli *cli, char **words, gradsan_error *error) {
    if (strcmp(words[0], "--version") == 0 || strcmp(words[0], "-V") == 0) {
        return GS_REQUEST_VERSION;
    }
    if (asks_for_help(words[0]) || strcmp(words[0], "help") == 0) {
        bool general = !words[1] || asks_for_help(words[1]);
        return general || read_command(cli, words[1], error) ? GS_REQUEST_HELP : GS_REQUEST_INVALID;
    }
    if (!read_command(cli, words[0], error)) {
        return GS_REQUEST_INVALID;
    }
    return read_parameters(cli, words + 1, error);
}
