#include "render/media/terminal.h"

#include "render/escape.h"

#include <string.h>

/* The context sits at this column, or earlier, however wide the terminal is. */
enum { BANNER_WIDTH = 80 };

static const char *const tone_codes[] = {
    [GS_PLAIN] = "", [GS_MUTED] = "2", [GS_GOOD] = "32", [GS_WARN] = "33", [GS_BAD] = "31"};

static const char *visible(gs_page *page, const char *raw, const char *kept) {
    gs_text text = {0};
    gs_add_visible(&text, raw ? raw : "", kept);
    return gs_keep(page, &text);
}

gs_span gs_terminal_visible(gs_page *page, gs_span span) {
    return gs_toned(visible(page, gs_pair(page, span.text, " ", span.url), ""), span.tone);
}

size_t gs_text_columns(const char *text) {
    return gs_columns(text, strlen(text));
}

void gs_terminal_pad(gs_page *page, size_t columns) {
    for (size_t i = 0; i < columns; i++) {
        gs_text_add(page->out, " ");
    }
}

static void paint(gs_page *page, const char *code, const char *text, size_t length) {
    bool coloured = page->style.colour && *code && length;
    if (coloured) {
        gs_text_format(page->out, "\033[%sm", code);
    }
    gs_text_append(page->out, text, length);
    if (coloured) {
        gs_text_add(page->out, "\033[0m");
    }
}

void gs_terminal_put(gs_page *page, gs_span span) {
    paint(page, tone_codes[span.tone], span.text, strlen(span.text));
}

void gs_terminal_end_line(gs_page *page) {
    gs_text *out = page->out;
    while (out->length > page->start && out->data[out->length - 1] == ' ') {
        out->length--;
    }
    gs_text_add(out, "\n");
}

void gs_terminal_gap(gs_page *page) {
    if (page->out->length > page->start) {
        gs_text_add(page->out, "\n");
    }
    page->wants_gap = false;
}

/* The length of the next word with the spaces before it. A figure keeps its percent sign. */
static size_t word_length(const char *text) {
    size_t length = strspn(text, " ");
    length += strcspn(text + length, " ");
    if (text[length] == ' ' && text[length + 1] == '%') {
        length += 1 + strcspn(text + length + 1, " ");
    }
    return length;
}

static void wrap(gs_page *page, const char *code, const char *text, size_t column, size_t indent) {
    for (;;) {
        size_t length = 0;
        while (text[length]) {
            size_t word = word_length(text + length);
            column += gs_columns(text + length, word);
            if (length && column > (size_t)page->style.width) {
                break;
            }
            length += word;
        }
        paint(page, code, text, length);
        gs_terminal_end_line(page);
        text += length + strspn(text + length, " ");
        if (!*text) {
            return;
        }
        gs_terminal_pad(page, indent);
        column = indent;
    }
}

void gs_terminal_wrap(gs_page *page, gs_span span, size_t column, size_t indent) {
    wrap(page, tone_codes[span.tone], span.text, column, indent);
}

static const char *bold(gs_page *page, gs_tone tone) {
    return gs_pair(page, "1", ";", tone == GS_MUTED ? "" : tone_codes[tone]);
}

static void banner(gs_page *page, gs_span verdict, const char *headline, const char *context) {
    size_t width = (size_t)page->style.width;
    size_t column = strlen(verdict.text) + GS_INDENT;
    headline = visible(page, headline, "");
    context = visible(page, context, "");
    paint(page, bold(page, verdict.tone), verdict.text, strlen(verdict.text));
    gs_terminal_pad(page, GS_INDENT);
    size_t needed = column + gs_text_columns(headline) + GS_GUTTER + gs_text_columns(context);
    if (needed <= width) {
        size_t edge = width < BANNER_WIDTH ? width : BANNER_WIDTH;
        paint(page, "1", headline, strlen(headline));
        gs_terminal_pad(page, GS_GUTTER + (needed < edge ? edge - needed : 0));
        gs_terminal_put(page, gs_toned(context, GS_MUTED));
        gs_terminal_end_line(page);
    } else {
        size_t indent = 3 * column < width ? column : GS_INDENT;
        wrap(page, "1", headline, column, indent);
        if (*context) {
            gs_terminal_pad(page, indent);
            gs_terminal_wrap(page, gs_toned(context, GS_MUTED), indent, indent);
        }
    }
    page->wants_gap = true;
}

static void heading(gs_page *page, gs_span title, const char *source) {
    const char *text = visible(page, title.text, "");
    source = visible(page, source, "");
    gs_terminal_gap(page);
    page->in_section = true;
    if (gs_text_columns(text) + GS_GUTTER + gs_text_columns(source) <= (size_t)page->style.width) {
        paint(page, bold(page, title.tone), text, strlen(text));
        gs_terminal_pad(page, GS_GUTTER);
    } else {
        wrap(page, bold(page, title.tone), text, 0, GS_INDENT);
        if (!*source) {
            return;
        }
        gs_terminal_pad(page, GS_INDENT);
    }
    wrap(page, "36", source, GS_INDENT, 2 * (size_t)GS_INDENT);
}

static void paragraph(gs_page *page, gs_span text) {
    if (page->wants_gap) {
        gs_terminal_gap(page);
    }
    gs_terminal_pad(page, GS_INDENT);
    gs_terminal_wrap(page, gs_terminal_visible(page, text), GS_INDENT, GS_INDENT);
}

/* Not indented, since Python refuses pasted lines that are. */
static void code(gs_page *page, const char *lines) {
    gs_terminal_gap(page);
    for (lines = visible(page, lines, "\n\t"); *lines;) {
        size_t length = strcspn(lines, "\n");
        paint(page, "36", lines, length);
        gs_text_add(page->out, "\n");
        lines += length + (lines[length] == '\n');
    }
    page->wants_gap = true;
}

static void next(gs_page *page, const gs_next_step *suggestions, size_t count) {
    static const char label[] = "Next: ";
    size_t commands = 0;
    size_t purposes = 0;
    for (size_t i = 0; i < count; i++) {
        size_t command = gs_text_columns(suggestions[i].command);
        size_t purpose = gs_text_columns(suggestions[i].purpose);
        commands = command > commands ? command : commands;
        purposes = purpose > purposes ? purpose : purposes;
    }
    bool purposes_fit =
        strlen(label) + commands + GS_GUTTER + strlen("# ") + purposes <= (size_t)page->style.width;
    gs_terminal_gap(page);
    for (size_t i = 0; i < count; i++) {
        const char *command = visible(page, suggestions[i].command, "");
        gs_text_format(page->out, "%*s", (int)strlen(label), i ? "" : label);
        paint(page, "1", command, strlen(command));
        if (purposes_fit) {
            gs_terminal_pad(page, commands - gs_text_columns(suggestions[i].command) + GS_GUTTER);
            gs_terminal_put(page, gs_toned(gs_say(page, "# %s", suggestions[i].purpose), GS_MUTED));
        }
        gs_terminal_end_line(page);
    }
}

const gs_medium gs_terminal = {.banner = banner,
                               .heading = heading,
                               .paragraph = paragraph,
                               .code = code,
                               .table = gs_terminal_table,
                               .chart = gs_terminal_chart,
                               .next = next};
