#include "graph/describe.h"

#include "tensor/dtype.h"
#include "json/json.h"

static void set_site(gs_json_doc *doc, gs_json *entry, const gs_graph *graph, int32_t node) {
    static const gs_site UNKNOWN = {0};
    int32_t index = graph->nodes[node].site;
    const gs_site *site = index == GS_NONE ? &UNKNOWN : &graph->sites[index];
    gs_json_set_string(doc, entry, "file", site->file);
    gs_json_set(doc, entry, "line",
                site->file ? gs_json_integer(doc, site->line) : gs_json_null(doc));
    gs_json_set_string(doc, entry, "source", site->source);
    gs_json_set_string(doc, entry, "module", site->module);
}

static void add_step(gs_json_doc *doc, gs_json *path, const gs_graph *graph, int32_t index,
                     bool backward, const char *role) {
    if (index == GS_NONE) {
        return;
    }
    const gs_node *node = &graph->nodes[index];
    gs_json *step = gs_json_push(doc, path, gs_json_object(doc));
    gs_json_set_string(doc, step, "pass", backward ? "backward" : "forward");
    gs_json_set_string(doc, step, "op", node->op);
    gs_json_set_string(doc, step, "dtype",
                       node->dtype == GS_NONE ? NULL : gs_dtype((gradsan_dtype)node->dtype)->name);
    gs_json_set_string(doc, step, "role", role);
    set_site(doc, step, graph, index);
}

static gs_json *describe(gs_json_doc *doc, const gs_graph *graph, const gs_hazard *hazard) {
    const gs_rule *rule = &GS_RULES[hazard->mechanism];
    const gs_node *node = &graph->nodes[hazard->node];
    gs_json *entry = gs_json_object(doc);
    gs_json_set_string(doc, entry, "mechanism", rule->name);
    set_site(doc, entry, graph, hazard->node);
    gs_json_set_string(doc, entry, "node", node->name);
    gs_json_set_string(doc, entry, "stage", rule->stage);
    gs_json_set_string(doc, entry, "message", rule->explanation);
    gs_json_set_bool(doc, entry, "notable", hazard->notable);
    gs_json *path = gs_json_set(doc, entry, "path", gs_json_array(doc));
    bool other_first = hazard->forward < hazard->node;
    add_step(doc, path, graph, other_first ? hazard->forward : GS_NONE, false, rule->forward_role);
    bool backward = (node->flags & (GS_IN_FORWARD | GS_IN_BACKWARD)) == GS_IN_BACKWARD;
    add_step(doc, path, graph, hazard->node, backward, rule->node_role);
    add_step(doc, path, graph, other_first ? GS_NONE : hazard->forward, false, rule->forward_role);
    add_step(doc, path, graph, hazard->backward, true, rule->backward_role);
    return entry;
}

char *gs_describe_hazards(const gs_analysis *analysis, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *list = gs_json_array(doc);
    for (int32_t h = 0; h < analysis->hazard_count; h++) {
        gs_json_push(doc, list, describe(doc, analysis->graph, &analysis->hazards[h]));
    }
    char *json = gs_json_dump(doc, list, error);
    gs_json_doc_free(doc);
    return json;
}
