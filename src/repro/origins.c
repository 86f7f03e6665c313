#include "repro/origins.h"

#include "io/file.h"
#include "report/query.h"

#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n"

typedef struct site {
    const char *file, *source, *module; /* the last two may be NULL */
    long long line;
} site;

/* The first `:DIGITS:` of the text, or NULL. */
static const char *find_number(const char *text) {
    for (text = strchr(text, ':'); text; text = strchr(text + 1, ':')) {
        size_t digits = strspn(text + 1, "0123456789");
        if (digits && text[1 + digits] == ':') {
            break;
        }
    }
    return text;
}

static const char *trimmed(gs_json_doc *doc, const char *text) {
    text += strspn(text, SPACES);
    size_t length = strlen(text);
    while (length && strchr(SPACES, text[length - 1])) {
        length--;
    }
    return length ? gs_json_keep(doc, text, length) : NULL;
}

/* `text` has lost its indent. */
static bool read_comment(gs_json_doc *doc, const gs_json *dump, const char *text, site *found) {
    const char *name = strncmp(text, "# ", 2) == 0 && text[2] ? text + 2 : NULL;
    const char *colon = name ? find_number(name + 1) : NULL;
    if (!colon) {
        return false;
    }
    char *end = NULL;
    found->line = strtoll(colon + 1, &end, 10);
    found->source = trimmed(doc, end + 1);
    name = gs_json_format(doc, "%.*s", (int)(colon - name), name);
    const gs_json *place =
        gs_list(gs_json_get(dump, "places"), gs_json_format(doc, "%s:%lld", name, found->line));
    found->file = gs_json_as_string(gs_json_at(place, 0), name);
    found->module = gs_json_as_string(gs_json_at(place, 1), NULL);
    return true;
}

/* By the nearest comment above that line, in the same definition. */
static bool find_site(gs_json_doc *doc, const gs_json *dump, int64_t line, site *found) {
    const gs_json *lines = gs_list(dump, "lines");
    int64_t count = (int64_t)gs_json_count(lines);
    for (line = line < count ? line : count; line > 0; line--) {
        const char *text = gs_json_as_string(gs_json_at(lines, (size_t)line - 1), "");
        if (text[0] != ' ') {
            break;
        }
        if (read_comment(doc, dump, text + strspn(text, " "), found)) {
            return true;
        }
    }
    return false;
}

gs_json *gs_origins_selectors(gs_json_doc *doc, const gs_json *dump, gs_json *selectors) {
    const char *own = gs_base_name(gs_json_get_string(dump, "path", ""));
    gs_json *theirs = gs_json_array(doc);
    for (size_t i = 0; i < gs_json_count(selectors); i++) {
        const char *selector = gs_json_as_string(gs_json_at(selectors, i), "");
        const char *rest = strncmp(selector, own, strlen(own)) == 0 ? selector + strlen(own) : NULL;
        site found;
        if (rest && find_number(rest) == rest &&
            find_site(doc, dump, strtoll(rest + 1, NULL, 10), &found)) {
            const char *translated = gs_json_format(doc, "%s:%lld%s", gs_base_name(found.file),
                                                    found.line, strchr(rest + 1, ':'));
            gs_json_push(doc, theirs, gs_json_string(doc, translated));
        }
    }
    return theirs;
}

/* A name may be followed by a remark in brackets. */
static gs_json *translated_name(gs_json_doc *doc, const gs_json *dump, gs_json *value) {
    const char *name = gs_json_as_string(value, ""), *remark = strstr(name, " (");
    remark = remark ? remark : name + strlen(name);
    const char *variable = gs_json_format(doc, "%.*s", (int)(remark - name), name);
    const char *theirs = *name ? gs_words(gs_json_get(dump, "names"), variable) : NULL;
    return theirs ? gs_json_string(doc, gs_json_format(doc, "%s%s", theirs, remark)) : value;
}

static void translate_names(gs_json_doc *doc, const gs_json *dump, gs_json *entry,
                            const char *key) {
    const gs_json *list = gs_list(entry, key);
    if (list) {
        gs_json *names = gs_json_set(doc, entry, key, gs_json_array(doc));
        for (size_t i = 0; i < gs_json_count(list); i++) {
            gs_json_push(doc, names, translated_name(doc, dump, gs_json_at(list, i)));
        }
    } else if (gs_has(entry, key)) {
        gs_json_set(doc, entry, key, translated_name(doc, dump, gs_json_get(entry, key)));
    }
}

static void translate_entry(gs_json_doc *doc, const gs_json *dump, gs_json *entry) {
    static const char *const naming_keys[] = {"name", "tensor", "tensors"};
    for (size_t i = 0; i < GS_COUNT(naming_keys); i++) {
        translate_names(doc, dump, entry, naming_keys[i]);
    }
    gs_json *selectors = gs_origins_selectors(doc, dump, gs_list(entry, "uncompiled"));
    if (gs_json_count(selectors)) {
        gs_json_set(doc, entry, "uncompiled", selectors);
    }
    int64_t line = 0;
    site found;
    if (gs_is(entry, "file", gs_json_get_string(dump, "path", "")) &&
        gs_json_as_integer(gs_json_get(entry, "line"), &line) &&
        find_site(doc, dump, line, &found)) {
        gs_json_set_string(doc, entry, "file", found.file);
        gs_json_set_integer(doc, entry, "line", found.line);
        gs_json_set_string(doc, entry, "source", found.source);
        gs_json_set_string(doc, entry, "module", found.module);
    }
}

gs_json *gs_origins_translate(gs_json_doc *doc, const gs_json *dump, gs_json *report) {
    static const char *const lists[] = {"tensors", "findings", "hazards"};
    for (size_t i = 0; i < GS_COUNT(lists); i++) {
        const gs_json *entries = gs_list(report, lists[i]);
        for (size_t j = 0; j < gs_json_count(entries); j++) {
            const gs_json *path = gs_list(gs_json_at(entries, j), "path");
            translate_entry(doc, dump, gs_json_at(entries, j));
            for (size_t k = 0; k < gs_json_count(path); k++) {
                translate_entry(doc, dump, gs_json_at(path, k));
            }
        }
    }
    return report;
}

static char *as_text(gs_json *(*translate)(gs_json_doc *, const gs_json *, gs_json *),
                     const char *dump_json, const char *json, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *dump = gs_json_parse(doc, dump_json, strlen(dump_json), error);
    gs_json *value = dump ? gs_json_parse(doc, json, strlen(json), error) : NULL;
    char *text = value ? gs_json_dump(doc, translate(doc, dump, value), error) : NULL;
    gs_json_doc_free(doc);
    return text;
}

char *gs_origins_selectors_json(const char *dump, const char *selectors, gradsan_error *error) {
    return as_text(gs_origins_selectors, dump, selectors, error);
}

char *gs_origins_translate_json(const char *dump, const char *report, gradsan_error *error) {
    return as_text(gs_origins_translate, dump, report, error);
}
