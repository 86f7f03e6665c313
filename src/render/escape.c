#include "render/escape.h"

#include "base/utf8.h"

#include <string.h>

typedef struct character {
    uint32_t code; /* the byte itself if it is not valid */
    size_t length;
    bool valid;
} character;

typedef struct range {
    uint32_t first, last;
} range;

/* The zero-width joiner and non-joiner are absent: several scripts need them to spell words. */
static const range invisible[] = {{0x0, 0x1f},      {0x7f, 0x9f},      {0x61c, 0x61c},
                                  {0x200b, 0x200b}, {0x200e, 0x200f},  {0x2028, 0x202e},
                                  {0x2060, 0x206f}, {0xfeff, 0xfeff},  {0xfff9, 0xfffb},
                                  {0xfffe, 0xffff}, {0xe0000, 0xe007f}};
/* The main blocks only, since a miss merely misaligns a column. wcwidth depends on the locale. */
static const range combining[] = {{0x300, 0x36f},   {0x1ab0, 0x1aff}, {0x1dc0, 0x1dff},
                                  {0x200c, 0x200d}, {0x20d0, 0x20ff}, {0xfe00, 0xfe0f}};
static const range wide[] = {{0x1100, 0x115f},   {0x2e80, 0xa4cf},  {0xac00, 0xd7a3},
                             {0xf900, 0xfaff},   {0xfe30, 0xfe6f},  {0xff00, 0xff60},
                             {0x1f300, 0x1faff}, {0x20000, 0x3fffd}};

static bool within(uint32_t code, const range *ranges, size_t count) {
    for (size_t i = 0; i < count && code >= ranges[i].first; i++) {
        if (code <= ranges[i].last) {
            return true;
        }
    }
    return false;
}

static character decode(const char *text) {
    const unsigned char *bytes = (const unsigned char *)text;
    size_t length = gs_utf8_length(text, strnlen(text, sizeof(uint32_t)));
    if (length <= 1) {
        return (character){bytes[0], 1, length == 1};
    }
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    return (character){code, length, true};
}

static bool is_hidden(character next) {
    return !next.valid || within(next.code, invisible, GS_COUNT(invisible));
}

static void spell_out(gs_text *out, character next) {
    static const char named[] = "\n\r\t";
    const char *name = strchr(named, (int)next.code);
    if (next.length == 1 && name) {
        gs_text_format(out, "\\%c", "nrt"[name - named]);
    } else if (next.length == 1) {
        gs_text_format(out, "\\x%02x", next.code);
    } else {
        gs_text_format(out, next.code > 0xffff ? "\\U%08x" : "\\u%04x", next.code);
    }
}

static void add_escaped(gs_text *out, const char *text, const char *kept, bool markup) {
    static const char special[] = "&<>\"'";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&quot;", "&#39;"};
    while (*text) {
        character next = decode(text);
        const char *entity = markup ? strchr(special, *text) : NULL;
        if (entity) {
            gs_text_add(out, entities[entity - special]);
        } else if (is_hidden(next) && !strchr(kept, *text)) {
            spell_out(out, next);
        } else {
            gs_text_append(out, text, next.length);
        }
        text += next.length;
    }
}

void gs_add_visible(gs_text *out, const char *text, const char *kept) {
    add_escaped(out, text, kept, false);
}

void gs_add_markup(gs_text *out, const char *text, const char *kept) {
    add_escaped(out, text, kept, true);
}

/* The runner's comparisons pass over some characters beyond ASCII, so this passes over all. */
static bool reads_as(const char *text, const char *start) {
    while (*start && *text == *start) {
        for (text++, start++; (unsigned char)*text > 0x7f;) {
            text++;
        }
    }
    return !*start;
}

void gs_add_for_log(gs_text *out, const char *text) {
    for (bool is_first = true; *text; text++) {
        if (reads_as(text, "##[") || (is_first && reads_as(text, "::"))) {
            spell_out(out, decode(text));
        } else {
            gs_text_append(out, text, 1);
        }
        is_first = *text == '\n' || *text == '\r' || (is_first && !(*text > ' ' && *text < 0x7f));
    }
}

void gs_add_shell_word(gs_text *out, const char *word) {
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,/:@";
    if (*word && !word[strspn(word, plain)]) {
        gs_text_add(out, word);
        return;
    }
    gs_text_add(out, "'");
    while (*word) {
        character next = decode(word);
        if (is_hidden(next) || reads_as(word, "##[")) {
            /* Only $'...' can name such a byte without holding it. */
            for (size_t i = 0; i < next.length; i++) {
                gs_text_format(out, "'$'\\x%02x''", (unsigned char)word[i]);
            }
        } else if (*word == '\'') {
            gs_text_add(out, "'\\''");
        } else {
            gs_text_append(out, word, next.length);
        }
        word += next.length;
    }
    gs_text_add(out, "'");
}

void gs_add_shell_words(gs_text *out, const gs_json *words) {
    for (size_t i = 0; i < gs_json_count(words); i++) {
        gs_text_add(out, i ? " " : "");
        gs_add_shell_word(out, gs_json_as_string(gs_json_at(words, i), ""));
    }
}

void gs_add_python_string(gs_text *out, const char *text) {
    gs_text_add(out, "\"");
    while (*text) {
        character next = decode(text);
        if (!next.valid) {
            gs_text_format(out, "\\udc%02x", next.code);
        } else if (is_hidden(next)) {
            spell_out(out, next);
        } else {
            gs_text_add(out, strchr("\"\\", *text) ? "\\" : "");
            gs_text_append(out, text, next.length);
        }
        text += next.length;
    }
    gs_text_add(out, "\"");
}

size_t gs_columns(const char *text, size_t length) {
    size_t columns = 0;
    for (size_t at = 0; at < length;) {
        character next = decode(text + at);
        if (!within(next.code, combining, GS_COUNT(combining))) {
            columns += within(next.code, wide, GS_COUNT(wide)) ? 2 : 1;
        }
        at += next.length;
    }
    return columns;
}
