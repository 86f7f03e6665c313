/* The demo's story: prose and tables that the command has already worded. */
#include "render/sections/sections.h"

#include <string.h>

/* Figures are aligned to the right, so a column is one of figures unless a cell starts a word. */
static gs_column_kind kind_of(const gs_json *rows, size_t column) {
    for (size_t i = 0; i < gs_json_count(rows); i++) {
        const char *cell = gs_json_as_string(gs_json_at(gs_json_at(rows, i), column), "");
        if (*cell && !strchr("0123456789+-.<", *cell)) {
            return GS_LABELS;
        }
    }
    return GS_NUMBERS;
}

static void tell_table(gs_page *page, const gs_json *headers, const gs_json *rows) {
    gs_table table = {0};
    for (size_t column = 0; column < gs_json_count(headers) && column < GS_MAX_COLUMNS; column++) {
        gs_table_add_column(&table, gs_json_as_string(gs_json_at(headers, column), ""),
                            kind_of(rows, column));
    }
    for (size_t i = 0; i < gs_json_count(rows); i++) {
        gs_span row[GS_MAX_COLUMNS];
        for (size_t column = 0; column < table.column_count; column++) {
            row[column] = gs_plain(gs_json_as_string(gs_json_at(gs_json_at(rows, i), column), ""));
        }
        gs_table_add_row(page, &table, row);
    }
    gs_page_table(page, &table);
}

void gs_tell_story(gs_page *page, const gs_json *report) {
    const gs_json *story = gs_list(report, "story");
    for (size_t i = 0; i < gs_json_count(story); i++) {
        const gs_json *chapter = gs_json_at(story, i);
        gs_page_heading(page, gs_words(chapter, "title"));
        gs_page_prose(page, GS_PLAIN, gs_words(chapter, "text"));
        if (gs_words(chapter, "code")) {
            page->medium->code(page, gs_words(chapter, "code"));
        }
        tell_table(page, gs_list(chapter, "columns"), gs_list(chapter, "rows"));
    }
}
