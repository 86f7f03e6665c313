#include "render/page.h"

#include "report/query.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_WIDTH = 120, FIRST_ROWS = 8 };

struct gs_page_memory {
    struct gs_page_memory *next;
    max_align_t bytes[];
};

gs_page gs_page_open(const gs_medium *medium, gs_text *out, const gs_style *style) {
    gs_page page = {
        .medium = medium, .out = out, .start = out->length, .scratch = gs_json_doc_new()};
    if (style) {
        page.style = *style;
    }
    int width = page.style.width > 0 ? page.style.width : GS_DEFAULT_WIDTH;
    page.style.width = (int)fmin(fmax(width, GS_NARROWEST), MAX_WIDTH);
    return page;
}

const gs_json *gs_page_group(gs_page *page, const gs_json *list, const char *const *keys) {
    const gs_json *kinds = gs_group(page->scratch, list, keys);
    page->out->failed = page->out->failed || gs_json_failed(page->scratch);
    return kinds;
}

void gs_page_close(gs_page *page) {
    gs_json_doc_free(page->scratch);
    page->scratch = NULL;
    while (page->memory) {
        struct gs_page_memory *next = page->memory->next;
        free(page->memory);
        page->memory = next;
    }
}

void *gs_page_allocate(gs_page *page, size_t count, size_t size) {
    struct gs_page_memory *block =
        count < SIZE_MAX / 2 / size ? calloc(1, sizeof *block + count * size) : NULL;
    if (!block) {
        page->out->failed = true;
        return NULL;
    }
    block->next = page->memory;
    page->memory = block;
    return block->bytes;
}

const char *gs_keep(gs_page *page, gs_text *text) {
    const char *kept = gs_say(page, "%s", text->data ? text->data : "");
    page->out->failed = page->out->failed || text->failed;
    gs_text_free(text);
    return kept;
}

const char *gs_say(gs_page *page, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = gs_page_allocate(page, length < 0 ? SIZE_MAX : (size_t)length + 1, 1);
    if (!text) {
        return "";
    }
    va_start(arguments, format);
    (void)vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

const char *gs_pair(gs_page *page, const char *first, const char *separator, const char *second) {
    if (!second || !*second) {
        return first ? first : "";
    }
    return first && *first ? gs_say(page, "%s%s%s", first, separator, second) : second;
}

gs_span gs_plain(const char *text) {
    return gs_toned(text, GS_PLAIN);
}

gs_span gs_toned(const char *text, gs_tone tone) {
    return (gs_span){text ? text : "", tone, NULL};
}

void gs_page_heading(gs_page *page, const char *title) {
    page->medium->heading(page, gs_plain(title), NULL);
}

void gs_page_prose(gs_page *page, gs_tone tone, const char *text) {
    while (text && *text) {
        size_t length = strcspn(text, "\n");
        char *line = length ? gs_page_allocate(page, length + 1, 1) : NULL;
        if (line) {
            memcpy(line, text, length);
            page->medium->paragraph(page, gs_toned(line, tone));
        }
        text += length + (text[length] == '\n');
    }
}

gs_table gs_table_of(const gs_column *columns, size_t count) {
    gs_table table = {0};
    for (size_t i = 0; i < count; i++) {
        gs_table_add_column(&table, columns[i].header, columns[i].kind);
    }
    return table;
}

void gs_table_add_column(gs_table *table, const char *header, gs_column_kind kind) {
    if (table->column_count < GS_MAX_COLUMNS) {
        table->columns[table->column_count++] = (gs_column){header ? header : "", kind};
    }
}

void gs_table_add_row(gs_page *page, gs_table *table, const gs_span *cells) {
    size_t columns = table->column_count;
    if (columns == 0) {
        return;
    }
    if (table->row_count == table->capacity) {
        size_t capacity = FIRST_ROWS + 2 * table->capacity;
        gs_span *grown = gs_page_allocate(page, capacity, columns * sizeof *grown);
        if (!grown) {
            return;
        }
        if (table->cells) {
            memcpy(grown, table->cells, table->row_count * columns * sizeof *grown);
        }
        table->cells = grown;
        table->capacity = capacity;
    }
    gs_span *row = table->cells + table->row_count++ * columns;
    for (size_t i = 0; i < columns; i++) {
        row[i] = cells[i];
        row[i].text = row[i].text ? row[i].text : "";
    }
}

void gs_page_table(gs_page *page, gs_table *table) {
    bool used[GS_MAX_COLUMNS] = {false};
    size_t columns = table->column_count;
    size_t cell_count = table->row_count * columns;
    for (size_t i = 0; i < cell_count; i++) {
        used[i % columns] = used[i % columns] || *table->cells[i].text;
    }
    size_t kept = 0;
    for (size_t i = 0; i < cell_count; i++) {
        if (used[i % columns]) {
            table->cells[kept++] = table->cells[i];
        }
    }
    table->column_count = 0;
    for (size_t i = 0; i < columns; i++) {
        if (used[i]) {
            table->columns[table->column_count++] = table->columns[i];
        }
    }
    if (kept) {
        page->medium->table(page, table);
    }
}

gs_series *gs_chart_add(gs_page *page, gs_chart *chart, const char *name, gs_mark mark,
                        size_t capacity) {
    gs_point *points = gs_page_allocate(page, capacity, sizeof *points);
    if (!points || chart->series_count == GS_MAX_SERIES) {
        return NULL;
    }
    gs_series *series = &chart->series[chart->series_count++];
    *series = (gs_series){name ? name : "", mark, points, 0};
    return series;
}

void gs_series_add(gs_series *series, gs_point point) {
    if (series && isfinite(point.x) && isfinite(point.y)) {
        series->points[series->count++] = point;
    }
}
