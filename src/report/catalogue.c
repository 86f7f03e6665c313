#include "report/catalogue.h"

#include "io/file.h"
#include "report/query.h"

enum { LARGEST_CATALOGUE = 1 << 26, MOST_LINKS = 2 };

gs_json *gs_catalogue_load(gs_json_doc *doc, const char *path, gradsan_error *error) {
    gs_text text = {0};
    gs_json *entries = gs_file_read(path, LARGEST_CATALOGUE, &text, error)
                           ? gs_json_parse(doc, text.data, text.length, error)
                           : NULL;
    gs_text_free(&text);
    return entries;
}

const char *gs_catalogue_url(const gs_json *entry) {
    return gs_json_as_string(gs_json_at(gs_list(entry, "urls"), 0), NULL);
}

gs_json *gs_known_faults(gs_json_doc *doc, const gs_json *catalogue, const char *mechanism) {
    /* Of the entries that share a report, the first stands for all. */
    gs_json *by_url = gs_json_object(doc), *links = gs_json_array(doc);
    for (size_t i = gs_json_count(catalogue); mechanism && i-- > 0;) {
        const gs_json *entry = gs_json_at(catalogue, i);
        if (gs_is(entry, "mechanism", mechanism) && gs_catalogue_url(entry)) {
            gs_json_set_string(doc, by_url, gs_catalogue_url(entry), gs_words(entry, "id"));
        }
    }
    for (size_t i = 0; i < gs_json_count(by_url) && i < MOST_LINKS; i++) {
        gs_json *link = gs_json_push(doc, links, gs_json_object(doc));
        gs_json_set(doc, link, "id", gs_json_at(by_url, i));
        gs_json_set_string(doc, link, "url", gs_json_key_at(by_url, i));
    }
    return links;
}

char *gs_known_faults_json(const char *path, const char *mechanism, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *catalogue = gs_catalogue_load(doc, path, error);
    char *text =
        catalogue ? gs_json_dump(doc, gs_known_faults(doc, catalogue, mechanism), error) : NULL;
    gs_json_doc_free(doc);
    return text;
}
