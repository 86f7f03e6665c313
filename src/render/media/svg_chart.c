/* Charts as inline SVG. Positions are percentages, so that a chart fits any width while its text
 * keeps its size. */
#include "render/media/html.h"
#include "render/media/scale.h"
#include "render/wording.h"

#include <math.h>
#include <string.h>

enum { PLOT_HEIGHT = 240, BAR_PITCH = 40, BAR_HEIGHT = 14, COLOURS = 4, MANY_POINTS = 300 };

/* So many slanted names fit side by side on a phone. Each takes about NAME_PITCH pixels a byte. */
enum { MOST_NAMES = 14, LONGEST_NAME = 30, NAME_PITCH = 7, AXIS_HEIGHT = 37 };

typedef struct plot {
    gs_page *page;
    gs_scale x, y;
    const gs_point *named[MOST_NAMES];
    size_t name_count, name_height;
} plot;

static double across(const plot *area, double x) {
    return 100 * gs_position(&area->x, x);
}

static double down(const plot *area, double y) {
    return 100 * (1 - gs_position(&area->y, y));
}

/* Dashes and levels are yardsticks, so they stay grey. */
static const char *series_class(gs_page *page, const gs_chart *chart, size_t index) {
    gs_mark mark = chart->series[index].mark;
    if (mark == GS_DASHES || mark == GS_LEVELS) {
        return mark == GS_DASHES ? "muted dashed" : "muted";
    }
    return gs_say(page, "s%zu%s", index % COLOURS, index < COLOURS ? "" : " dashed");
}

static void draw_legend(gs_page *page, const gs_chart *chart) {
    gs_text_add(page->out, "<div class=\"legend\">");
    for (size_t i = 0; i < chart->series_count; i++) {
        const gs_series *series = &chart->series[i];
        if (series->count) {
            gs_text_format(page->out,
                           "<span><svg class=\"%s\" width=\"20\" height=\"8\">%s</svg>%s</span>",
                           series_class(page, chart, i),
                           series->mark == GS_DOTS ? "<circle cx=\"10\" cy=\"4\" r=\"4\"/>"
                                                   : "<path class=\"stroke\" d=\"M0 4H20\"/>",
                           gs_html_escaped(page, series->name));
        }
    }
    gs_text_add(page->out, "</div>\n");
}

static bool is_flagged(const gs_point *point) {
    return point->label.tone == GS_BAD || point->label.tone == GS_WARN;
}

static bool has_room(const plot *area, const gs_point *point) {
    for (size_t i = 0; i < area->name_count; i++) {
        if (fabs(across(area, point->x) - across(area, area->named[i]->x)) <
            100.0 / (MOST_NAMES + 1)) {
            return false;
        }
    }
    return true;
}

/* A long name keeps its end, which tells it from its neighbours. */
static const char *shortened(gs_page *page, const char *name) {
    if (strlen(name) <= LONGEST_NAME) {
        return name;
    }
    name += strlen(name) - LONGEST_NAME + 2;
    while (((unsigned char)*name & 0xc0) == 0x80) {
        name++;
    }
    return gs_say(page, "…%s", name);
}

/* As many as there is room for: the flagged points first, and among equals the highest. */
static void choose_names(plot *area, const gs_series *series) {
    while (area->name_count < MOST_NAMES) {
        const gs_point *best = NULL;
        for (const gs_point *one = series->points; one < series->points + series->count; one++) {
            bool is_better =
                !best || (is_flagged(one) == is_flagged(best) ? one->y > best->y : is_flagged(one));
            best = one->name && is_better && has_room(area, one) ? one : best;
        }
        if (!best) {
            return;
        }
        area->named[area->name_count++] = best;
        size_t height = NAME_PITCH * strlen(shortened(area->page, best->name));
        area->name_height = height > area->name_height ? height : area->name_height;
    }
}

static void draw_name(const plot *area, const gs_point *point) {
    gs_page *page = area->page;
    double x = across(area, point->x);
    gs_text_format(page->out,
                   "<line class=\"grid\" x1=\"%.2f%%\" x2=\"%.2f%%\" y1=\"%.2f%%\" y2=\"100%%\"/>"
                   "<svg x=\"%.2f%%\" y=\"100%%\"><text class=\"name %s\" text-anchor=\"end\" "
                   "transform=\"translate(4 10) rotate(-70)\">%s</text></svg>\n",
                   x, x, down(area, point->y), x, gs_html_class(point->label.tone),
                   gs_html_escaped(page, shortened(page, point->name)));
}

static void draw_axes(const plot *area, const gs_chart *chart) {
    gs_page *page = area->page;
    gs_text_add(page->out, "<g class=\"muted\" text-anchor=\"middle\">");
    for (int i = 0; !isnan(gs_tick(&area->y, i)); i++) {
        double tick = gs_tick(&area->y, i);
        double y = down(area, tick);
        gs_text_format(page->out,
                       "<line class=\"grid\" x2=\"100%%\" y1=\"%.2f%%\" y2=\"%.2f%%\"/>"
                       "<text x=\"-8\" y=\"%.2f%%\" dy=\"4\" text-anchor=\"end\">%s</text>\n",
                       y, y, y,
                       chart->of_errors ? gs_percent(page, tick) : gs_say(page, "%g", tick));
    }
    for (size_t i = 0; i < area->name_count; i++) {
        draw_name(area, area->named[i]);
    }
    for (int i = 0; !area->name_count && !isnan(gs_tick(&area->x, i)); i++) {
        double tick = gs_tick(&area->x, i);
        gs_text_format(page->out, "<text x=\"%.2f%%\" y=\"100%%\" dy=\"19\">%s</text>",
                       across(area, tick), gs_quantity(page, tick));
    }
    gs_text_format(page->out, "<text x=\"50%%\" y=\"100%%\" dy=\"%zu\">%s</text></g>\n",
                   AXIS_HEIGHT + area->name_height, gs_html_escaped(page, chart->x_label));
}

static void draw_band(const plot *area, const gs_series *series) {
    gs_text *out = area->page->out;
    gs_text_add(out, "<polygon class=\"band\" points=\"");
    for (size_t i = 0; i < 2 * series->count; i++) {
        bool upper = i < series->count;
        const gs_point *point = &series->points[upper ? i : 2 * series->count - 1 - i];
        double edge = upper ? point->high : point->low;
        gs_text_format(out, "%.2f,%.2f ", across(area, point->x),
                       down(area, point->low < point->high ? edge : point->y));
    }
    gs_text_add(out, "\"/>");
}

static void draw_strokes(const plot *area, const gs_series *series) {
    const double half_level = 0.35;
    gs_text *out = area->page->out;
    gs_text_add(out, "<svg viewBox=\"0 0 100 100\" preserveAspectRatio=\"none\">");
    if (series->mark == GS_LINE) {
        draw_band(area, series);
    }
    gs_text_add(out, "<path class=\"stroke\" d=\"");
    for (size_t i = 0; i < series->count; i++) {
        const gs_point *point = &series->points[i];
        double y = down(area, point->y);
        if (series->mark == GS_LEVELS) {
            /* Among thousands, a level is still wide enough to see. */
            double left = across(area, point->x - half_level);
            gs_text_format(out, "M%.2f %.2fh%.2f", left, y,
                           fmax(across(area, point->x + half_level) - left, 0.2));
        } else {
            gs_text_format(out, "%c%.2f %.2f", i ? 'L' : 'M', across(area, point->x), y);
        }
    }
    gs_text_add(out, "\"/></svg>\n");
}

static void draw_dots(const plot *area, const gs_series *series, bool toned) {
    gs_page *page = area->page;
    int radius = (series->count > MANY_POINTS ? 1 : 3) + (toned ? 2 : 0);
    for (size_t i = 0; i < series->count; i++) {
        const gs_point *point = &series->points[i];
        if ((point->label.tone != GS_PLAIN) == toned) {
            gs_text_format(page->out,
                           "<circle class=\"%s\" cx=\"%.2f%%\" cy=\"%.2f%%\" r=\"%d.5\">"
                           "<title>%s</title></circle>\n",
                           gs_html_class(point->label.tone), across(area, point->x),
                           down(area, point->y), radius, gs_html_escaped(page, point->label.text));
        }
    }
}

static void draw_plot(const plot *area, const gs_chart *chart) {
    gs_page *page = area->page;
    draw_legend(page, chart);
    gs_text_format(page->out,
                   "<svg class=\"plot\" height=\"%d\" style=\"margin-bottom:%zupx\" role=\"img\" "
                   "aria-label=\"%s\">\n",
                   PLOT_HEIGHT, AXIS_HEIGHT + NAME_PITCH + area->name_height,
                   gs_html_escaped(page, chart->title));
    draw_axes(area, chart);
    /* The first series matters most, so it is drawn last, as are its toned dots. */
    for (size_t i = chart->series_count; i-- > 0;) {
        const gs_series *series = &chart->series[i];
        gs_text_format(page->out, "<g class=\"%s\">", series_class(page, chart, i));
        if (series->mark == GS_DOTS || (series->mark != GS_LEVELS && series->count == 1)) {
            draw_dots(area, series, false);
            draw_dots(area, series, true);
        } else if (series->count) {
            draw_strokes(area, series);
        }
        gs_text_add(page->out, "</g>\n");
    }
    gs_text_add(page->out, "</svg>");
}

/* Bars lie on their side, each under its label, with its interval as a whisker. */
static void draw_bars(const plot *area, const gs_chart *chart) {
    gs_page *page = area->page;
    const gs_series *series = &chart->series[0];
    gs_text_format(page->out,
                   "<svg class=\"bars\" height=\"%zu\" role=\"img\" aria-label=\"%s\">\n",
                   series->count * BAR_PITCH, gs_html_escaped(page, chart->title));
    for (size_t i = 0; i < series->count; i++) {
        const gs_point *point = &series->points[i];
        size_t top = i * BAR_PITCH + BAR_PITCH / 2;
        gs_text_format(page->out,
                       "<text y=\"%zu\" dy=\"-5\">%s</text>"
                       "<rect class=\"%s\" y=\"%zu\" width=\"%.2f%%\" height=\"%d\" rx=\"3\" "
                       "opacity=\".7\"/>\n",
                       top, gs_html_escaped(page, point->label.text),
                       gs_html_class(point->label.tone), top, 100 * gs_position(&area->y, point->y),
                       BAR_HEIGHT);
        if (point->low < point->high) {
            gs_text_format(page->out,
                           "<line class=\"stroke\" x1=\"%.2f%%\" x2=\"%.2f%%\" y1=\"%zu\" "
                           "y2=\"%zu\"/>\n",
                           100 * gs_position(&area->y, point->low),
                           100 * gs_position(&area->y, point->high), top + BAR_HEIGHT / 2,
                           top + BAR_HEIGHT / 2);
        }
    }
    gs_text_add(page->out, "</svg>");
}

void gs_svg_chart(gs_page *page, const gs_chart *chart) {
    size_t points = 0;
    for (size_t i = 0; i < chart->series_count; i++) {
        points += chart->series[i].count;
    }
    if (points == 0) {
        return;
    }
    plot area = {.page = page, .x = gs_x_scale(chart), .y = gs_y_scale(chart)};
    choose_names(&area, &chart->series[0]);
    gs_text_format(page->out, "<figure><figcaption>%s%s</figcaption>\n",
                   gs_html_escaped(page, chart->title), chart->of_errors ? " (log scale)" : "");
    if (chart->series[0].mark == GS_BARS) {
        draw_bars(&area, chart);
    } else {
        draw_plot(&area, chart);
    }
    gs_text_add(page->out, "</figure>\n");
}
