/* The catalogue of known faults on this install, and the sweep of split rounding. */
#include "render/sections/sections.h"

enum { PROGRAM_COLUMNS = 2 };

static const char *const program_keys[] = {"producer", "normaliser", NULL};
static const char *const outcome_keys[] = {"producer", "normaliser", "verdict", NULL};

static const struct {
    const char *name;
    gs_tone tone;
} statuses[] = {{"present", GS_BAD},
                {"inconclusive", GS_WARN},
                {"absent", GS_GOOD},
                {"not-applicable", GS_MUTED}};

/* Any other word counts as the last status. */
static size_t status_of(const gs_json *entry) {
    size_t index = 0;
    while (index + 1 < GS_COUNT(statuses) && !gs_is(entry, "status", statuses[index].name)) {
        index++;
    }
    return index;
}

/* "split rounding in 3 of 25 programs, from offset 100" */
static const char *sweep_summary(gs_page *page, const gs_json *sweep) {
    size_t programs = 0, faulty = 0;
    const gs_json *earliest = NULL;
    for (size_t i = 0; i < gs_json_count(sweep); i++) {
        const gs_json *entry = gs_json_at(sweep, i);
        programs += !gs_repeats(sweep, i, program_keys);
        if (gs_is(entry, "verdict", "fault")) {
            faulty += !gs_repeats(sweep, i, outcome_keys);
            bool earlier = !earliest || gs_figure(entry, "offset") < gs_figure(earliest, "offset");
            earliest = earlier ? entry : earliest;
        }
    }
    return gs_say(page, "split rounding in %zu of %s%s", faulty,
                  gs_counted(page, (double)programs, "program"),
                  earliest ? gs_say(page, ", from %s", gs_numbered(page, earliest, "offset")) : "");
}

const char *gs_audit_headline(gs_page *page, const gs_json *report) {
    const gs_json *audit = gs_list(report, "audit");
    const gs_json *sweep = gs_list(report, "sweep");
    size_t present = gs_count_equal(audit, "status", "present");
    size_t tested = present + gs_count_equal(audit, "status", "absent");
    size_t fresh = gs_count_true(audit, "new");
    if (tested) {
        return gs_say(page, "%zu of %s %s present%s", present,
                      gs_counted(page, (double)tested, "known fault"),
                      present == 1 || tested == 1 ? "is" : "are",
                      fresh ? gs_say(page, ", %zu new", fresh) : "");
    }
    return gs_json_count(sweep) ? sweep_summary(page, sweep) : NULL;
}

static void add_entry(gs_page *page, gs_table *table, const gs_json *entry) {
    const char *status = gs_pair(page, gs_words(entry, "status"), ", ",
                                 gs_json_get_bool(entry, "new", false) ? "NEW" : NULL);
    gs_span note = gs_plain(gs_pair(page, gs_words(entry, "title"), " ",
                                    gs_framed(page, "(", gs_words(entry, "reason"), ")")));
    if (page->medium->roomy || gs_json_get_bool(entry, "new", false)) {
        note.url = gs_words(entry, "url");
    }
    const gs_span row[] = {gs_plain(gs_words(entry, "id")),
                           gs_toned(status, statuses[status_of(entry)].tone), note};
    gs_table_add_row(page, table, row);
}

void gs_tell_audit(gs_page *page, const gs_json *report) {
    static const gs_column columns[] = {{"fault", GS_NAMES}, {"status", GS_LABELS}, {"", GS_NOTES}};
    const gs_json *audit = gs_list(report, "audit");
    if (!gs_json_count(audit)) {
        return;
    }
    gs_table table = gs_table_of(columns, GS_COUNT(columns));
    for (size_t status = 0; status < GS_COUNT(statuses); status++) {
        for (size_t i = 0; i < gs_json_count(audit); i++) {
            if (status_of(gs_json_at(audit, i)) == status) {
                add_entry(page, &table, gs_json_at(audit, i));
            }
        }
    }
    gs_page_heading(page, "Known faults");
    gs_page_table(page, &table);
}

static gs_span sweep_cell(gs_page *page, const gs_json *entry) {
    const char *error = gs_percent(page, gs_figure(entry, "error"));
    if (gs_is(entry, "verdict", "pass")) {
        return gs_plain(*error ? error : "pass");
    }
    gs_span verdict = gs_verdict_span(entry);
    return gs_toned(gs_pair(page, verdict.text, " ", error), verdict.tone);
}

/* `offsets` holds, for each column of figures, an entry with that column's offset. */
static void add_program(gs_page *page, gs_table *table, const gs_json *sweep, size_t first,
                        const gs_json *const *offsets) {
    const gs_json *program = gs_json_at(sweep, first);
    gs_span row[GS_MAX_COLUMNS] = {gs_plain(gs_words(program, "producer")),
                                   gs_plain(gs_words(program, "normaliser"))};
    for (size_t i = first; i < gs_json_count(sweep); i++) {
        const gs_json *entry = gs_json_at(sweep, i);
        if (!gs_agree(program, entry, "producer") || !gs_agree(program, entry, "normaliser")) {
            continue;
        }
        for (size_t column = PROGRAM_COLUMNS; column < table->column_count; column++) {
            if (gs_agree(entry, offsets[column], "offset")) {
                row[column] = sweep_cell(page, entry);
            }
        }
    }
    gs_table_add_row(page, table, row);
}

static void tell_failures(gs_page *page, const gs_json *sweep) {
    static const char *const reason_keys[] = {"reason", NULL};
    for (size_t i = 0; i < gs_json_count(sweep); i++) {
        const char *reason = gs_words(gs_json_at(sweep, i), "reason");
        if (reason && !gs_repeats(sweep, i, reason_keys)) {
            gs_page_prose(page, GS_WARN, gs_framed(page, "Inconclusive: ", reason, ""));
        }
    }
}

void gs_tell_sweep(gs_page *page, const gs_json *report) {
    static const gs_column columns[PROGRAM_COLUMNS] = {{"producer", GS_LABELS},
                                                       {"normaliser", GS_LABELS}};
    static const char *const offset_keys[] = {"offset", NULL};
    const gs_json *sweep = gs_list(report, "sweep");
    if (!gs_json_count(sweep)) {
        return;
    }
    gs_table table = gs_table_of(columns, PROGRAM_COLUMNS);
    const gs_json *offsets[GS_MAX_COLUMNS] = {NULL};
    for (size_t i = 0; i < gs_json_count(sweep) && table.column_count < GS_MAX_COLUMNS; i++) {
        if (!gs_repeats(sweep, i, offset_keys)) {
            offsets[table.column_count] = gs_json_at(sweep, i);
            gs_table_add_column(&table, gs_numbered(page, gs_json_at(sweep, i), "offset"),
                                GS_NUMBERS);
        }
    }
    for (size_t i = 0; i < gs_json_count(sweep); i++) {
        if (!gs_repeats(sweep, i, program_keys)) {
            add_program(page, &table, sweep, i, offsets);
        }
    }
    gs_page_heading(page, "The scope of split rounding");
    gs_page_prose(page, GS_MUTED,
                  gs_say(page,
                         "Found %s. Each figure is the worst gradient's error; unmarked ones pass.",
                         sweep_summary(page, sweep)));
    gs_page_table(page, &table);
    tell_failures(page, sweep);
}
