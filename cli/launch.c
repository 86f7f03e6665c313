#include "launch.h"

#include "commands.h"
#include "interpreter.h"

#include <stdlib.h>
#include <string.h>

static const char *python_type(const gs_parameter *parameter) {
    if (!parameter) {
        return "str";
    }
    switch (parameter->kind) {
    case GS_VALUE_NONE:
        return "bool";
    case GS_VALUE_WHOLE:
    case GS_VALUE_POSITIVE:
        return "int";
    case GS_VALUE_SECONDS:
        return "float";
    default:
        return parameter->repeats ? "list" : "str";
    }
}

static void end_word(gs_text *words) {
    gs_text_append(words, "", 1);
}

static void add_word(gs_text *words, const char *word) {
    gs_text_add(words, word);
    end_word(words);
}

/* Declares every parameter first, so that the worker knows those that were not given. */
static void add_options(gs_text *words, const gs_command *command, const gs_option *options,
                        size_t count) {
    for (size_t i = 0; command && command->parameters[i]; i++) {
        const gs_parameter *parameter = command->parameters[i];
        gs_text_format(words, "%s:%s", parameter->name, python_type(parameter));
        end_word(words);
    }
    for (size_t i = 0; i < count; i++) {
        const char *name = options[i].name;
        gs_text_format(words, "%s:%s=%s", name,
                       python_type(command ? gs_parameter_named(command, name) : NULL),
                       options[i].value);
        end_word(words);
    }
}

/* One allocation holds the pointers and, after them, the words that they point to. */
static char **to_array(const gs_text *words) {
    size_t count = 0;
    for (size_t i = 0; i < words->length; i++) {
        count += words->data[i] == '\0';
    }
    char **array = malloc((count + 1) * sizeof *array + words->length);
    if (!array) {
        return NULL;
    }
    char *word = memcpy(array + count + 1, words->data, words->length);
    for (size_t i = 0; i < count; i++) {
        array[i] = word;
        word += strlen(word) + 1;
    }
    array[count] = NULL;
    return array;
}

char **gs_worker_arguments(const gs_cli *cli, const char *command, const char *folder,
                           const gs_option *options, size_t count, gradsan_error *error) {
    gs_interpreter interpreter;
    if (!gs_find_interpreter(cli->words[0], &interpreter, error)) {
        return NULL;
    }
    gs_text words = {0};
    add_word(&words, interpreter.python);
    if (folder) {
        add_word(&words, "-u"); /* What the user's program prints must survive a crash. */
    }
    add_word(&words, interpreter.boot);
    add_word(&words, command);
    add_word(&words, folder ? folder : "");
    add_options(&words, gs_command_named(command), options, count);
    char **array = words.failed ? NULL : to_array(&words);
    gs_text_free(&words);
    if (!array) {
        gs_no_memory(error);
    }
    return array;
}
