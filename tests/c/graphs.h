/* Builds joint graphs for the tests. */
#ifndef GS_TESTS_GRAPHS_H
#define GS_TESTS_GRAPHS_H

#include <stdio.h>

#include "graph/graph.h"

enum {
    FORWARD = GS_IN_FORWARD,
    BACKWARD = GS_IN_BACKWARD,
    BOTH = GS_IN_FORWARD | GS_IN_BACKWARD,
    SAVED = GS_IN_FORWARD | GS_SAVED,
    BF16 = GRADSAN_BFLOAT16,
    F16 = GRADSAN_FLOAT16,
    F32 = GRADSAN_FLOAT32,
    ROWS = 64,
    ALL = ROWS * ROWS,
};

/* `inputs` ends with GS_NONE. Node i is named "n<i>" and is on line i + 1 of model.py. An operator
 * that gs_classify does not know by name is pointwise. */
static inline int32_t add_node(gs_graph *graph, const char *op, int32_t dtype, int64_t elements,
                               uint32_t flags, const int32_t *inputs) {
    char name[16];
    (void)snprintf(name, sizeof name, "n%d", graph->node_count);
    gs_site site = {"model.py", "y = self.layer(x)", "layer", graph->node_count + 1};
    gs_node node = {.name = name,
                    .op = op,
                    .elements = elements,
                    .dtype = dtype,
                    .site = gs_graph_add_site(graph, &site, NULL),
                    .origin = GS_NONE,
                    .flags = flags | GS_TAG_POINTWISE};
    while (inputs[node.input_count] != GS_NONE) {
        node.input_count++;
    }
    return gs_graph_add(graph, &node, inputs, NULL);
}

#define NODE(graph, op, dtype, elements, flags, ...)                                               \
    add_node(graph, op, dtype, elements, flags, (const int32_t[]){__VA_ARGS__, GS_NONE})
#define INPUT(graph, dtype, flags) NODE(graph, "input", dtype, ALL, (flags) | GS_TAG_INPUT, GS_NONE)
#define CAST(graph, dtype, flags, from)                                                            \
    NODE(graph, "prims.convert_element_type", dtype, ALL, flags, from)

/* A convolution with a bias, which Inductor may add in the next kernel. */
static inline int32_t add_logits(gs_graph *graph, int32_t dtype, uint32_t flags) {
    int32_t x = INPUT(graph, dtype, SAVED);
    int32_t weight = INPUT(graph, dtype, SAVED);
    int32_t bias = INPUT(graph, dtype, FORWARD);
    return NODE(graph, "aten.convolution", dtype, ALL, flags, x, weight, bias);
}

typedef struct log_softmax {
    int32_t wide, maximum, log_sum, output, probabilities, gradient;
} log_softmax;

/* As the partitioner leaves it: both statistics are saved, and the output is recomputed. */
static inline log_softmax add_log_softmax(gs_graph *graph, int32_t logits) {
    log_softmax made;
    made.wide = CAST(graph, F32, BOTH, logits);
    made.maximum = NODE(graph, "aten.amax", F32, ROWS, SAVED, made.wide);
    int32_t shifted = NODE(graph, "aten.sub", F32, ALL, BOTH, made.wide, made.maximum);
    int32_t terms = NODE(graph, "aten.exp", F32, ALL, FORWARD, shifted);
    int32_t sum = NODE(graph, "aten.sum", F32, ROWS, FORWARD, terms);
    made.log_sum = NODE(graph, "aten.log", F32, ROWS, SAVED, sum);
    made.output = NODE(graph, "aten.sub", F32, ALL, BOTH, shifted, made.log_sum);
    int32_t tangent = INPUT(graph, F32, BACKWARD);
    made.probabilities = NODE(graph, "aten.exp", F32, ALL, BACKWARD, made.output);
    made.gradient = NODE(graph, "aten.mul", F32, ALL, BACKWARD, tangent, made.probabilities);
    return made;
}

/* The maximum of each row, and the mask by which its derivative finds it. Returns the mask. */
static inline int32_t add_tie_mask(gs_graph *graph, int32_t values) {
    int32_t maximum = NODE(graph, "aten.amax", graph->nodes[values].dtype, ROWS, SAVED, values);
    return NODE(graph, "aten.eq", GRADSAN_BOOL, ALL, BACKWARD, values, maximum);
}

#endif
