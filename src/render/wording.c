#include "render/wording.h"

#include "base/array.h"
#include "report/coverage.h"

#include <math.h>
#include <stdlib.h>

/* Past this size, digits stop being readable and an exponent takes over. */
static const double largest_in_full = 1e7;

static const char *significant(gs_page *page, double value, int digits) {
    if (!isfinite(value)) {
        return "";
    }
    bool in_full = fabs(value) >= pow(10, digits - 1) && fabs(value) < largest_in_full;
    return in_full ? gs_say(page, "%.0f", value) : gs_say(page, "%.*g", digits, value);
}

const char *gs_percent(gs_page *page, double share) {
    return gs_framed(page, "", significant(page, 100 * share, 2), " %");
}

const char *gs_change(gs_page *page, double share) {
    return gs_framed(page, share > 0 ? "+" : "", gs_percent(page, share), "");
}

const char *gs_ratio(gs_page *page, double ratio) {
    return fabs(ratio) < 100 ? gs_say(page, "%.3f", ratio) : significant(page, ratio, 3);
}

const char *gs_quantity(gs_page *page, double value) {
    return significant(page, value, 3);
}

/* The value in the largest unit, of a series that grows by thousands, of which it has one. */
static const char *in_units(gs_page *page, double value, const char *const *units, size_t count) {
    size_t unit = 0;
    for (; value >= 1000 && unit + 1 < count; unit++) {
        value /= 1000;
    }
    return gs_framed(page, "", gs_quantity(page, value), units[unit]);
}

const char *gs_duration(gs_page *page, double seconds) {
    static const char *const units[] = {" ms", " s"};
    return in_units(page, 1000 * seconds, units, GS_COUNT(units));
}

const char *gs_memory_size(gs_page *page, double bytes) {
    static const char *const units[] = {" B", " kB", " MB", " GB", " TB"};
    return in_units(page, bytes, units, GS_COUNT(units));
}

const char *gs_counted(gs_page *page, double count, const char *noun) {
    return isfinite(count) ? gs_say(page, "%.15g %s%s", count, noun, count == 1 ? "" : "s") : "";
}

double gs_step_of(const gs_json *entry) {
    return gs_json_as_number(gs_optimizer_step(entry), NAN);
}

const char *gs_numbered(gs_page *page, const gs_json *entry, const char *key) {
    double number = gs_figure(entry, key);
    return isfinite(number) ? gs_say(page, "%s %.15g", key, number) : "";
}

const char *gs_framed(gs_page *page, const char *before, const char *value, const char *after) {
    return value && *value ? gs_say(page, "%s%s%s", before, value, after) : "";
}

const char *gs_listed(gs_page *page, const gs_json *strings, size_t limit) {
    gs_text text = {0};
    size_t count = gs_json_count(strings);
    for (size_t i = 0; i < count && i < limit; i++) {
        gs_text_format(&text, "%s%s", i ? ", " : "", gs_json_as_string(gs_json_at(strings, i), ""));
    }
    if (count > limit) {
        gs_text_format(&text, " and %zu more", count - limit);
    }
    return gs_keep(page, &text);
}

const char *gs_interval(gs_page *page, const gs_json *entry, double origin) {
    double least = gs_figure_at(gs_list(entry, "interval"), 0) - origin;
    double most = gs_figure_at(gs_list(entry, "interval"), 1) - origin;
    if (least < -1 && most > 1) {
        return "over 100 % either way";
    }
    const char *low = gs_change(page, least);
    const char *high = gs_change(page, most);
    return *low && *high ? gs_say(page, "%s to %s", low, high) : "";
}

const char *gs_ranks_of(gs_page *page, const gs_json *entries) {
    enum { RUNS_TOLD = 3 };
    double *ranks = gs_page_allocate(page, gs_json_count(entries) + 1, sizeof *ranks);
    size_t count = 0, first = 0;
    for (size_t i = 0; ranks && i < gs_json_count(entries); i++) {
        ranks[count] = gs_figure(gs_json_at(entries, i), "rank");
        count += isfinite(ranks[count]) != 0;
    }
    if (count) {
        qsort(ranks, count, sizeof *ranks, gs_ascending);
    }
    gs_text text = {0};
    for (size_t runs = 0; first < count && runs < RUNS_TOLD; runs++) {
        size_t last = first;
        while (last + 1 < count && ranks[last + 1] <= ranks[last] + 1) {
            last++;
        }
        gs_text_format(&text, "%s%.15g", runs ? ", " : "", ranks[first]);
        if (ranks[last] > ranks[first]) {
            gs_text_format(&text, "-%.15g", ranks[last]);
        }
        first = last + 1;
    }
    if (first < count) {
        gs_text_format(&text, " and %zu more", count - first);
    }
    return gs_keep(page, &text);
}

const char *gs_location(gs_page *page, const gs_json *entry) {
    const char *file = gs_words(entry, "file");
    return file ? gs_pair(page, file, ":", gs_quantity(page, gs_figure(entry, "line"))) : "";
}

gs_tone gs_verdict_tone(gradsan_verdict verdict) {
    static const gs_tone tones[] = {[GRADSAN_PASS] = GS_GOOD,
                                    [GRADSAN_WARN] = GS_WARN,
                                    [GRADSAN_FAULT] = GS_BAD,
                                    [GRADSAN_INCONCLUSIVE] = GS_MUTED};
    return tones[verdict];
}

gs_span gs_verdict_span(const gs_json *entry) {
    return gs_toned(gs_words(entry, "verdict"), gs_verdict_tone(gs_report_verdict(entry)));
}

gs_span gs_answer_span(const gs_json *value) {
    if (gs_json_type_of(value) != GS_JSON_BOOL) {
        return gs_plain(NULL);
    }
    return gs_json_as_bool(value, false) ? gs_toned("yes", GS_GOOD) : gs_toned("no", GS_BAD);
}
