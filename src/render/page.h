/* A page of headings, paragraphs, tables and charts. The sections (report/sections) say what a
 * report tells, once; a medium (report/media) says how that looks in a terminal or in HTML.
 *
 * Text on its way to a medium is raw: the medium escapes it. NULL text is empty. If memory runs
 * out, `out->failed` is set and everything else carries on harmlessly. */
#ifndef GS_RENDER_PAGE_H
#define GS_RENDER_PAGE_H

#include "report/query.h"

enum { GS_DEFAULT_WIDTH = 100, GS_NARROWEST = 20 }; /* in columns */

/* How terminal text looks. */
typedef struct gs_style {
    bool colour;
    int width; /* in columns; 0 for the default */
} gs_style;

enum { GS_MAX_COLUMNS = 32, GS_MAX_SERIES = 8 };

typedef enum gs_tone { GS_PLAIN, GS_MUTED, GS_GOOD, GS_WARN, GS_BAD } gs_tone;

typedef struct gs_span {
    const char *text;
    gs_tone tone;
    const char *url;
} gs_span;

/* A note is prose that may be wrapped. Only the last column can hold notes. */
typedef enum gs_column_kind { GS_NAMES, GS_LABELS, GS_NUMBERS, GS_NOTES } gs_column_kind;

typedef struct gs_column {
    const char *header;
    gs_column_kind kind;
} gs_column;

typedef struct gs_table {
    gs_column columns[GS_MAX_COLUMNS];
    size_t column_count, row_count, capacity;
    gs_span *cells; /* row by row */
} gs_table;

typedef struct gs_point {
    double x, y;
    double low, high; /* a line's band or a bar's interval; none unless low < high */
    gs_span label;
    const char *name; /* that the x axis shows in place of a number, or NULL */
} gs_point;

typedef enum gs_mark { GS_LINE, GS_DASHES, GS_DOTS, GS_LEVELS, GS_BARS } gs_mark;

typedef struct gs_series {
    const char *name;
    gs_mark mark;
    gs_point *points; /* by increasing x */
    size_t count;
} gs_series;

typedef struct gs_chart {
    const char *title, *x_label;
    bool of_errors; /* y is a relative error: a percentage, on a log scale */
    gs_series series[GS_MAX_SERIES];
    size_t series_count;
} gs_chart;

typedef struct gs_next_step {
    const char *command, *purpose;
} gs_next_step;

typedef struct gs_page gs_page;

typedef struct gs_medium {
    void (*banner)(gs_page *page, gs_span verdict, const char *headline, const char *context);
    void (*heading)(gs_page *page, gs_span title, const char *source);
    void (*paragraph)(gs_page *page, gs_span text);
    void (*code)(gs_page *page, const char *lines);
    void (*table)(gs_page *page, const gs_table *table);
    void (*chart)(gs_page *page, const gs_chart *chart);
    void (*next)(gs_page *page, const gs_next_step *suggestions, size_t count);
    /* A roomy medium shows every entry, not the few that matter. Only it has what follows. */
    bool roomy;
    void (*diagram)(gs_page *page, const gs_json *path);
    void (*fold)(gs_page *page, const char *summary); /* NULL ends the folded part */
} gs_medium;

struct gs_page {
    const gs_medium *medium;
    gs_text *out;
    gs_style style;
    /* The medium's own state. */
    bool in_section, wants_gap;
    size_t start; /* the length of `out` before this page */
    struct gs_page_memory *memory;
    gs_json_doc *scratch; /* for lists that live until the page is closed */
};

gs_page gs_page_open(const gs_medium *medium, gs_text *out, const gs_style *style);
void gs_page_close(gs_page *page);

/* ---- Memory and strings that live until the page is closed ---- */

void *gs_page_allocate(gs_page *page, size_t count, size_t size); /* zeroed, or NULL */
const char *gs_keep(gs_page *page, gs_text *text);                /* empties `text` */
const char *gs_say(gs_page *page, const char *format, ...) GS_PRINTF(2, 3);
/* Both with the separator between; one alone if the other is NULL or empty. Never NULL. */
const char *gs_pair(gs_page *page, const char *first, const char *separator, const char *second);

/* As gs_group. */
const gs_json *gs_page_group(gs_page *page, const gs_json *list, const char *const *keys);

/* ---- Content ---- */

gs_span gs_plain(const char *text);
gs_span gs_toned(const char *text, gs_tone tone);

void gs_page_heading(gs_page *page, const char *title);
/* A paragraph for each line of the text. */
void gs_page_prose(gs_page *page, gs_tone tone, const char *text);

/* Columns past GS_MAX_COLUMNS are left out. A row has one cell for each column. */
gs_table gs_table_of(const gs_column *columns, size_t count);
void gs_table_add_column(gs_table *table, const char *header, gs_column_kind kind);
void gs_table_add_row(gs_page *page, gs_table *table, const gs_span *cells);
/* Shows the table, if it has rows, without the columns that are empty. */
void gs_page_table(gs_page *page, gs_table *table);

/* Adds a series with room for `capacity` points. NULL if the chart is full. */
gs_series *gs_chart_add(gs_page *page, gs_chart *chart, const char *name, gs_mark mark,
                        size_t capacity);
/* Leaves out a point that is not finite. */
void gs_series_add(gs_series *series, gs_point point);

#endif
