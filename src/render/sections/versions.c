/* One case under several PyTorch installs: version, verdict and cure. */
#include "render/sections/sections.h"

#include <stdlib.h>
#include <string.h>

enum { FIXED_COLUMNS = 2, MAX_CURES = GS_MAX_COLUMNS - FIXED_COLUMNS - 1 };

/* Compares the leading numbers, so that 2.9 comes before 2.10. */
static bool is_later(const char *version, const char *other) {
    for (;;) {
        char *end = NULL;
        char *other_end = NULL;
        long number = strtol(version, &end, 10);
        long other_number = strtol(other, &other_end, 10);
        if (number != other_number || *end != '.' || *other_end != '.') {
            return number > other_number;
        }
        version = end + 1;
        other = other_end + 1;
    }
}

static const char *torch_of(const gs_json *version) {
    return gs_json_get_string(version, "torch", "an unknown version");
}

typedef enum presence { ABSENT, PRESENT, SMALL, GONE, UNKNOWN, PRESENCE_COUNT } presence;

static presence presence_in(const gs_json *version, const char *last_present) {
    switch (gs_report_verdict(version)) {
    case GRADSAN_FAULT:
        return PRESENT;
    case GRADSAN_WARN:
        return SMALL;
    case GRADSAN_PASS:
        return last_present && is_later(torch_of(version), last_present) ? GONE : ABSENT;
    default:
        return UNKNOWN;
    }
}

/* The latest version with the fault, or NULL. */
static const char *last_with_fault(const gs_json *versions) {
    const char *last = NULL;
    for (size_t i = 0; i < gs_json_count(versions); i++) {
        const gs_json *version = gs_json_at(versions, i);
        if (gs_is(version, "verdict", "fault") && (!last || is_later(torch_of(version), last))) {
            last = torch_of(version);
        }
    }
    return last;
}

bool gs_is_gone_upstream(const gs_json *report) {
    const gs_json *versions = gs_list(report, "versions");
    const char *last_present = last_with_fault(versions);
    for (size_t i = 0; i < gs_json_count(versions); i++) {
        if (presence_in(gs_json_at(versions, i), last_present) == GONE) {
            return true;
        }
    }
    return false;
}

const char *gs_versions_headline(gs_page *page, const gs_json *report) {
    static const char *const phrases[] = {"absent in ", "present in ", "small in ", "gone in "};
    const gs_json *versions = gs_list(report, "versions");
    const char *last_present = last_with_fault(versions);
    gs_text lists[PRESENCE_COUNT] = {{0}};
    for (size_t i = 0; i < gs_json_count(versions); i++) {
        const gs_json *version = gs_json_at(versions, i);
        gs_text *list = &lists[presence_in(version, last_present)];
        gs_text_format(list, "%s%s", list->length ? ", " : "", torch_of(version));
    }
    gs_text_free(&lists[UNKNOWN]);
    const char *headline = "";
    for (size_t i = 0; i < GS_COUNT(phrases); i++) {
        headline = gs_pair(page, headline, "; ",
                           gs_framed(page, phrases[i], gs_keep(page, &lists[i]), ""));
    }
    return *headline ? headline : NULL;
}

static void add_cure_columns(gs_table *table, const gs_json *cures) {
    for (size_t i = 0; gs_json_type_of(cures) == GS_JSON_OBJECT && i < gs_json_count(cures); i++) {
        const char *name = gs_json_key_at(cures, i);
        size_t column = FIXED_COLUMNS;
        while (column < table->column_count && strcmp(table->columns[column].header, name) != 0) {
            column++;
        }
        if (column == table->column_count && column < FIXED_COLUMNS + MAX_CURES) {
            gs_table_add_column(table, name, GS_LABELS);
        }
    }
}

void gs_tell_versions(gs_page *page, const gs_json *report) {
    static const gs_column columns[FIXED_COLUMNS] = {{"torch", GS_LABELS}, {"verdict", GS_LABELS}};
    const gs_json *versions = gs_list(report, "versions");
    if (!gs_json_count(versions)) {
        return;
    }
    gs_table table = gs_table_of(columns, FIXED_COLUMNS);
    for (size_t i = 0; i < gs_json_count(versions); i++) {
        add_cure_columns(&table, gs_json_get(gs_json_at(versions, i), "cures"));
    }
    size_t last = table.column_count;
    gs_table_add_column(&table, "", GS_NOTES);
    for (size_t i = 0; i < gs_json_count(versions); i++) {
        const gs_json *version = gs_json_at(versions, i);
        gs_span row[GS_MAX_COLUMNS] = {gs_plain(gs_json_get_string(version, "torch", "unknown")),
                                       gs_verdict_span(version)};
        for (size_t column = FIXED_COLUMNS; column < last; column++) {
            row[column] = gs_answer_span(
                gs_json_get(gs_json_get(version, "cures"), table.columns[column].header));
        }
        row[last] =
            gs_toned(gs_pair(page, gs_words(version, "python"), ": ", gs_words(version, "reason")),
                     GS_MUTED);
        gs_table_add_row(page, &table, row);
    }
    gs_page_heading(page, last > FIXED_COLUMNS ? "Versions, and which cures work" : "Versions");
    gs_page_table(page, &table);
}
