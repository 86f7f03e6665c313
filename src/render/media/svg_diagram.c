/* A guilty value's way as numbered stops in two lanes, forward above backward. */
#include "render/media/html.h"

#include <string.h>

enum {
    HEIGHT = 150,
    FORWARD_LANE = 48,
    BACKWARD_LANE = 102,
    LANE_LABEL_WIDTH = 64,
    STOP_WIDTH = 66,
    RADIUS = 11
};

static int lane_of(const gs_json *stop) {
    return gs_is(stop, "pass", "backward") ? BACKWARD_LANE : FORWARD_LANE;
}

static double place_of(size_t index, size_t count) {
    return 100 * ((double)index + 0.5) / (double)count;
}

/* "amax" from "aten.amax.default". The table beside the diagram has the full name. */
static const char *short_name(gs_page *page, const char *op) {
    static const char prefix[] = "aten.";
    if (strncmp(op, prefix, strlen(prefix)) != 0) {
        return op;
    }
    op += strlen(prefix);
    return gs_say(page, "%.*s", (int)strcspn(op, "."), op);
}

static void draw_stop(gs_page *page, const gs_json *stop, size_t index, double x) {
    int y = lane_of(stop);
    int labels = y == FORWARD_LANE ? y - 3 * RADIUS : y + 2 * RADIUS + 5;
    gs_text_format(page->out,
                   "<circle class=\"%s\" cx=\"%.2f%%\" cy=\"%d\" r=\"%d\"/>"
                   "<text class=\"inside\" x=\"%.2f%%\" y=\"%d\" dy=\"4\">%zu</text>",
                   y == FORWARD_LANE ? "s0" : "s1", x, y, RADIUS, x, y, index + 1);
    gs_text_format(page->out,
                   "<text x=\"%.2f%%\" y=\"%d\">%s</text>"
                   "<text class=\"muted\" x=\"%.2f%%\" y=\"%d\" dy=\"14\">%s</text>\n",
                   x, labels,
                   gs_html_escaped(page, short_name(page, gs_json_get_string(stop, "op", ""))), x,
                   labels, gs_html_escaped(page, gs_words(stop, "dtype")));
}

void gs_svg_diagram(gs_page *page, const gs_json *path) {
    gs_text *out = page->out;
    size_t count = gs_json_count(path);
    size_t id = out->length - page->start; /* unique within the page */
    gs_text_format(out,
                   "<div class=\"scroll\" tabindex=\"0\"><svg class=\"diagram\" height=\"%d\" "
                   "style=\"min-width:%zupx\" role=\"img\" aria-label=\"The value's path\">\n"
                   "<marker id=\"arrow%zu\" markerUnits=\"userSpaceOnUse\" markerWidth=\"9\" "
                   "markerHeight=\"8\" refX=\"%d\" refY=\"4\" orient=\"auto\">"
                   "<path d=\"M0 0L9 4L0 8z\"/></marker>\n",
                   HEIGHT, LANE_LABEL_WIDTH + count * STOP_WIDTH, id, RADIUS + 10);
    gs_text_format(out,
                   "<line class=\"grid dashed\" x2=\"100%%\" y1=\"%d\" y2=\"%d\"/>"
                   "<text class=\"s0\" y=\"%d\" dy=\"4\">forward</text>"
                   "<text class=\"s1\" y=\"%d\" dy=\"4\">backward</text>\n"
                   "<svg x=\"%d\" width=\"80%%\" text-anchor=\"middle\">",
                   HEIGHT / 2, HEIGHT / 2, FORWARD_LANE, BACKWARD_LANE, LANE_LABEL_WIDTH - 10);
    for (size_t i = 1; i < count; i++) {
        gs_text_format(out,
                       "<line class=\"stroke thin muted\" x1=\"%.2f%%\" y1=\"%d\" x2=\"%.2f%%\" "
                       "y2=\"%d\" marker-end=\"url(#arrow%zu)\"/>\n",
                       place_of(i - 1, count), lane_of(gs_json_at(path, i - 1)), place_of(i, count),
                       lane_of(gs_json_at(path, i)), id);
    }
    for (size_t i = 0; i < count; i++) {
        draw_stop(page, gs_json_at(path, i), i, place_of(i, count));
    }
    gs_text_add(out, "</svg></svg></div>\n");
}
