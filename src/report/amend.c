#include "report/amend.h"

#include "report/query.h"

#include <string.h>

void gs_copy_member(gs_json_doc *doc, gs_json *to, const gs_json *from, const char *key) {
    gs_json_set(doc, to, key, gs_json_copy(doc, gs_json_get(from, key)));
}

void gs_report_add_note(gs_json_doc *doc, gs_json *report, const char *sentence) {
    if (!sentence || !*sentence) {
        return;
    }
    gs_json *notes = gs_list(report, "notes");
    notes = notes ? notes : gs_json_set(doc, report, "notes", gs_json_array(doc));
    for (size_t i = 0; i < gs_json_count(notes); i++) {
        if (strcmp(gs_json_as_string(gs_json_at(notes, i), ""), sentence) == 0) {
            return;
        }
    }
    gs_json_push(doc, notes, gs_json_string(doc, sentence));
}

void gs_report_take_note(gs_json_doc *doc, gs_json *report, gs_text *sentence) {
    gs_report_add_note(doc, report, sentence->failed ? NULL : sentence->data);
    gs_text_free(sentence);
}

void gs_report_cut_short(gs_json_doc *doc, gs_json *report, const char *reason) {
    gs_json_set_bool(doc, report, "complete", false);
    if (gs_report_verdict(report) != GRADSAN_FAULT) {
        gs_report_set_verdict(doc, report, GRADSAN_INCONCLUSIVE, reason);
    }
}

void gs_report_conclude_training(gs_json_doc *doc, gs_json *report, const char *failure) {
    if (gs_is(gs_json_get(report, "convergence"), "verdict", "worse")) {
        gs_report_set_verdict(doc, report, GRADSAN_FAULT, NULL);
    } else if (failure) {
        gs_report_set_verdict(doc, report, GRADSAN_INCONCLUSIVE, failure);
    }
}

typedef void amendment(gs_json_doc *doc, gs_json *report, const char *why);

static char *amended(amendment *amend, const char *json, const char *why, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    if (!doc) {
        gs_no_memory(error);
        return NULL;
    }
    gs_json *report = gs_report_parse(doc, json, strlen(json), error);
    char *text = NULL;
    if (report) {
        amend(doc, report, why);
        text = gs_json_dump(doc, report, error);
    }
    gs_json_doc_free(doc);
    return text;
}

char *gs_report_cut_short_json(const char *json, const char *reason, gradsan_error *error) {
    return amended(gs_report_cut_short, json, reason, error);
}

char *gs_report_conclude_training_json(const char *json, const char *failure,
                                       gradsan_error *error) {
    return amended(gs_report_conclude_training, json, failure, error);
}
