/* A chart's lines as rows of bars on one scale, each with its first and last value. */
#include "render/media/scale.h"
#include "render/media/terminal.h"
#include "render/wording.h"

#include <math.h>

enum { MAX_BARS = 32, MIN_BARS = 8 };

static const char *const bars[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};

/* Each bar shows the highest of its points, so that a spike is never lost. */
static const char *curve(gs_page *page, const gs_series *series, const gs_scale *scale) {
    size_t room = (size_t)fmax(fmin(page->style.width / 3.0, MAX_BARS), MIN_BARS);
    size_t count = series->count < room ? series->count : room;
    const size_t top = GS_COUNT(bars) - 1;
    gs_text text = {0};
    for (size_t bar = 0; bar < count; bar++) {
        double height = 0;
        for (size_t i = bar * series->count / count; i < (bar + 1) * series->count / count; i++) {
            height = fmax(height, gs_position(scale, series->points[i].y));
        }
        gs_text_add(&text, bars[lround(height * (double)top)]);
    }
    return gs_keep(page, &text);
}

void gs_terminal_chart(gs_page *page, const gs_chart *chart) {
    const gs_column columns[] = {
        {chart->title, GS_NAMES}, {"", GS_LABELS}, {"first", GS_NUMBERS}, {"last", GS_NUMBERS}};
    const char *(*figure)(gs_page *, double) = chart->of_errors ? gs_percent : gs_quantity;
    gs_table table = gs_table_of(columns, GS_COUNT(columns));
    gs_scale scale = gs_y_scale(chart);
    for (size_t i = 0; i < chart->series_count; i++) {
        const gs_series *series = &chart->series[i];
        if ((series->mark == GS_LINE || series->mark == GS_DASHES) && series->count > 1) {
            const gs_span row[] = {gs_plain(series->name), gs_plain(curve(page, series, &scale)),
                                   gs_plain(figure(page, series->points[0].y)),
                                   gs_plain(figure(page, series->points[series->count - 1].y))};
            gs_table_add_row(page, &table, row);
        }
    }
    gs_page_table(page, &table);
}
