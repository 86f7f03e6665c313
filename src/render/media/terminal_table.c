/* A table as aligned columns, or as a list where the terminal is too narrow for them. */
#include "render/media/terminal.h"

enum { DETAIL_INDENT = 2 * GS_INDENT, LEAST_NOTE_WIDTH = 30 };

typedef struct layout {
    const gs_table *table;
    size_t aligned; /* the number of columns, without that of notes */
    size_t widths[GS_MAX_COLUMNS];
    size_t gutter;
    size_t end;       /* the column at which notes start */
    bool names_apart; /* each name has a line to itself */
    bool fits;
} layout;

/* From the roomiest arrangement to the tightest. */
static const struct {
    size_t gutter;
    bool names_apart;
} attempts[] = {{GS_GUTTER, false}, {GS_GUTTER - 1, false}, {GS_GUTTER - 1, true}};

/* Row 0 is the header. */
static gs_span cell_at(gs_page *page, const gs_table *table, size_t row, size_t column) {
    if (row == 0) {
        return gs_terminal_visible(page, gs_toned(table->columns[column].header, GS_MUTED));
    }
    gs_span cell = table->cells[(row - 1) * table->column_count + column];
    return gs_terminal_visible(page, cell);
}

static layout measure(gs_page *page, const gs_table *table) {
    layout plan = {.table = table, .aligned = table->column_count};
    if (plan.aligned > 1 && table->columns[plan.aligned - 1].kind == GS_NOTES) {
        plan.aligned--;
    }
    for (size_t column = 0; column < plan.aligned; column++) {
        for (size_t row = 0; row <= table->row_count; row++) {
            size_t width = gs_text_columns(cell_at(page, table, row, column).text);
            plan.widths[column] = width > plan.widths[column] ? width : plan.widths[column];
        }
    }
    for (size_t i = 0; i < GS_COUNT(attempts) && !plan.fits; i++) {
        plan.gutter = attempts[i].gutter;
        plan.names_apart = attempts[i].names_apart && plan.aligned > 1;
        plan.end = plan.names_apart ? DETAIL_INDENT : GS_INDENT;
        for (size_t column = plan.names_apart; column < plan.aligned; column++) {
            plan.end += plan.widths[column] + plan.gutter;
        }
        plan.fits = plan.end <= (size_t)page->style.width + plan.gutter;
    }
    return plan;
}

static void put_line(gs_page *page, gs_span span, size_t indent) {
    if (*span.text) {
        gs_terminal_pad(page, indent);
        gs_terminal_wrap(page, span, indent, DETAIL_INDENT);
    }
}

static gs_span note_at(gs_page *page, const layout *plan, size_t row) {
    bool has_notes = plan->aligned < plan->table->column_count;
    return has_notes && row ? cell_at(page, plan->table, row, plan->aligned) : gs_plain(NULL);
}

static void put_aligned_row(gs_page *page, const layout *plan, size_t row) {
    if (plan->names_apart && row) {
        put_line(page, cell_at(page, plan->table, row, 0), GS_INDENT);
    }
    gs_terminal_pad(page, plan->names_apart ? DETAIL_INDENT : GS_INDENT);
    for (size_t column = plan->names_apart; column < plan->aligned; column++) {
        gs_span cell = cell_at(page, plan->table, row, column);
        size_t slack = plan->widths[column] - gs_text_columns(cell.text);
        bool to_right = plan->table->columns[column].kind == GS_NUMBERS;
        gs_terminal_pad(page, to_right ? slack : 0);
        gs_terminal_put(page, cell);
        gs_terminal_pad(page, (to_right ? 0 : slack) + plan->gutter);
    }
    gs_span note = note_at(page, plan, row);
    size_t wanted = gs_text_columns(note.text);
    wanted = wanted < LEAST_NOTE_WIDTH ? wanted : LEAST_NOTE_WIDTH;
    if (plan->end + wanted <= (size_t)page->style.width) {
        gs_terminal_wrap(page, note, plan->end, plan->end);
    } else {
        gs_terminal_end_line(page);
        put_line(page, note, DETAIL_INDENT);
    }
}

static void put_listed_row(gs_page *page, const layout *plan, size_t row) {
    put_line(page, cell_at(page, plan->table, row, 0), GS_INDENT);
    const char *details = "";
    for (size_t column = 1; column < plan->aligned; column++) {
        const char *value = cell_at(page, plan->table, row, column).text;
        if (*value) {
            const char *header = cell_at(page, plan->table, 0, column).text;
            details = gs_pair(page, details, ", ", gs_pair(page, header, ": ", value));
        }
    }
    put_line(page, gs_plain(details), DETAIL_INDENT);
    put_line(page, note_at(page, plan, row), DETAIL_INDENT);
}

void gs_terminal_table(gs_page *page, const gs_table *table) {
    layout plan = measure(page, table);
    bool has_header = false;
    for (size_t column = 0; column < plan.aligned; column++) {
        has_header = has_header || *table->columns[column].header;
    }
    if (has_header || page->wants_gap) {
        gs_terminal_gap(page);
    }
    for (size_t row = plan.fits && has_header ? 0 : 1; row <= table->row_count; row++) {
        if (plan.fits) {
            put_aligned_row(page, &plan, row);
        } else {
            put_listed_row(page, &plan, row);
        }
    }
    page->wants_gap = has_header;
}
