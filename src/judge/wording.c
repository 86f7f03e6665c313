#include "judge/wording.h"

#include <stdio.h>
#include <string.h>

enum { NAMES_TOLD = 3, LONGEST_KEY = 32 };

void gs_text_fill(gs_text *text, const char *pattern, const gs_json *words) {
    const char *open = NULL, *close = NULL;
    while ((open = strchr(pattern, '{')) && (close = strchr(open, '}'))) {
        char key[LONGEST_KEY];
        (void)snprintf(key, sizeof key, "%.*s", (int)(close - open - 1), open + 1);
        gs_text_append(text, pattern, (size_t)(open - pattern));
        const gs_json *word = gs_json_get(words, key);
        if (!word) {
            gs_text_append(text, open, (size_t)(close - open + 1));
        } else if (gs_json_type_of(word) == GS_JSON_NUMBER) {
            gs_text_format(text, "%.0f", gs_json_as_number(word, 0));
        } else {
            gs_text_add(text, gs_json_as_string(word, ""));
        }
        pattern = close + 1;
    }
    gs_text_add(text, pattern);
}

void gs_text_list(gs_text *text, const gs_json *named) {
    for (size_t i = 0; i < gs_json_count(named) && i < NAMES_TOLD; i++) {
        gs_text_format(text, "%s%s", i ? ", " : "", gs_json_key_at(named, i));
    }
    if (gs_json_count(named) > NAMES_TOLD) {
        gs_text_format(text, " and %zu more", gs_json_count(named) - NAMES_TOLD);
    }
}

gs_json *gs_cause_at(gs_json_doc *doc, const gs_json *site, const char *mechanism,
                     gs_text *message) {
    static const char *const SITE_KEYS[] = {"file", "line", "source", "module"};
    gs_json *cause = message->failed ? NULL : gs_json_object(doc);
    gs_json_set_string(doc, cause, "mechanism", mechanism);
    gs_json_set_string(doc, cause, "message", message->data);
    for (size_t i = 0; i < GS_COUNT(SITE_KEYS); i++) {
        gs_json_set(doc, cause, SITE_KEYS[i], gs_json_copy(doc, gs_json_get(site, SITE_KEYS[i])));
    }
    gs_text_free(message);
    return cause;
}

gs_json *gs_json_argument(gs_json_doc *doc, const char *json) {
    return json ? gs_json_parse(doc, json, strlen(json), NULL) : NULL;
}

char *gs_json_result(gs_json_doc *doc, const gs_json *value, gradsan_error *error) {
    char *json = gs_json_dump(doc, value, error);
    gs_json_doc_free(doc);
    return json;
}
