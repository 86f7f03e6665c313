#include "help.h"

#include "commands.h"

#include <stdio.h>
#include <string.h>

/* Where an entry's explanation starts. It goes below the term if less than this would remain. */
enum { COMMAND_COLUMN = 12, PARAMETER_COLUMN = 23, NARROWEST_EXPLANATION = 30, BELOW_COLUMN = 6 };

typedef struct page {
    gs_text *out;
    int width, column;
} page;

static void end_line(page *help) {
    gs_text_add(help->out, "\n");
    help->column = 0;
}

/* Continues the line with the words of `text`. No word starts left of `indent`. */
static void add_words(page *help, const char *text, int indent) {
    while (*text) {
        int length = (int)strcspn(text, " ");
        if (help->column > indent && help->column + 1 + length > help->width) {
            end_line(help);
        }
        int gap = help->column <= indent ? indent - help->column : 1;
        gs_text_format(help->out, "%*s%.*s", gap, "", length, text);
        help->column += gap + length;
        text += length + (text[length] == ' ');
    }
}

static void add_paragraph(page *help, const char *text) {
    end_line(help);
    add_words(help, text, 0);
    end_line(help);
}

static void add_entry(page *help, const char *term, const char *explanation, int column) {
    add_words(help, term, 2);
    if (help->width - column < NARROWEST_EXPLANATION) {
        column = BELOW_COLUMN;
    }
    if (help->column + 2 > column) {
        end_line(help);
    }
    add_words(help, explanation, column);
}

static void add_command_line(page *help, const char *command, const char *rest) {
    add_words(help, "gradsan", 2);
    add_words(help, command, 4);
    add_words(help, rest, 4);
    end_line(help);
}

static void add_parameter(page *help, const gs_parameter *parameter) {
    char term[64] = "";
    if (parameter->letter) {
        (void)snprintf(term, sizeof term, "-%c, --%s", parameter->letter, parameter->name);
    } else if (!parameter->operand) {
        (void)snprintf(term, sizeof term, "--%s", parameter->name);
    }
    size_t used = strlen(term);
    if (parameter->placeholder) {
        (void)snprintf(term + used, sizeof term - used, "%s%s%s", used ? " " : "",
                       parameter->placeholder, parameter->repeats ? "..." : "");
    }
    add_entry(help, term, parameter->help, PARAMETER_COLUMN);
    end_line(help);
}

static void describe_command(page *help, const gs_command *command) {
    add_words(help, "Usage:", 0);
    add_command_line(help, command->name, command->usage);
    add_paragraph(help, command->description);
    end_line(help);
    for (const gs_parameter *const *each = command->parameters; *each; each++) {
        if ((*each)->help) {
            add_parameter(help, *each);
        }
    }
    add_paragraph(help, "Example:");
    add_command_line(help, command->name, command->example);
}

static void describe_program(page *help) {
    add_words(help, "Usage:", 0);
    add_command_line(help, "COMMAND", "[ARG...]");
    add_paragraph(
        help,
        "A sanitizer for PyTorch gradients. Tells whether they are right (run), why not and what "
        "cures it (check --explain, fix), and whether they are still the same (compare).");
    add_paragraph(help, "Commands:");
    for (const gs_command *command = gs_commands; command->name; command++) {
        add_entry(help, command->name, command->summary, COMMAND_COLUMN);
        end_line(help);
    }
    add_paragraph(help, "Exit status: 0 pass or warning, 1 fault, 2 bad usage or input, "
                        "3 inconclusive. GRADSAN_PYTHON names the interpreter to use. "
                        "`gradsan COMMAND --help` lists a command's options, and "
                        "`gradsan --version` prints the version.");
    add_paragraph(help, "Example:");
    add_command_line(help, "run", "train.py --lr 3e-4");
}

void gs_help(gs_text *out, const gs_command *command, int width) {
    page help = {out, width, 0};
    if (command) {
        describe_command(&help, command);
    } else {
        describe_program(&help);
    }
}
