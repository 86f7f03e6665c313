/* Times the hazard analysis of a transformer's joint graph at three sizes, in CPU time.
 *
 *   make dev && cmake --build build/dev --target bench_analysis && build/dev/bench_analysis
 *
 * Each run is a fresh process, so that small graphs do not gain from memory that is already mapped.
 * The status is 1 if 100,000 nodes take a second, or ten times the nodes over twelve times as long.
 */
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "graph/describe.h"
#include "graph/schedule.h"
#include "graphs.h"

enum { BUILD, ANALYSE, PINS, DESCRIBE, SCHEDULE, TOTAL, COLUMNS };
enum { SIZES = 3, REPEATS = 7, NODES_IN_A_LAYER = 71 };

static const int32_t NODES[SIZES] = {10000, 100000, 1000000};

/* What the backward pass needs of each part of a layer. */
typedef struct norm {
    int32_t normalised, scale, output;
} norm;

typedef struct linear {
    int32_t input, weight, output;
} linear;

typedef struct layer {
    norm norms[2];
    linear linears[4];
    int32_t scores, probabilities, activation;
} layer;

static norm add_norm(gs_graph *graph, int32_t x) {
    norm made;
    int32_t wide = CAST(graph, F32, BOTH, x);
    int32_t moments = NODE(graph, "aten.var_mean", GS_NONE, ROWS, FORWARD, wide);
    int32_t variance = NODE(graph, "getitem", F32, ROWS, FORWARD, moments);
    int32_t mean = NODE(graph, "getitem", F32, ROWS, SAVED, moments);
    made.scale = NODE(graph, "aten.rsqrt", F32, ROWS, SAVED, variance);
    int32_t centred = NODE(graph, "aten.sub", F32, ALL, BOTH, wide, mean);
    made.normalised = NODE(graph, "aten.mul", F32, ALL, BOTH, centred, made.scale);
    made.output = CAST(graph, BF16, FORWARD, made.normalised);
    return made;
}

static linear add_linear(gs_graph *graph, int32_t x) {
    linear made;
    made.input = NODE(graph, "aten.view", BF16, ALL, SAVED, x);
    made.weight = INPUT(graph, BF16, SAVED);
    int32_t bias = INPUT(graph, BF16, FORWARD);
    made.output = NODE(graph, "aten.addmm", BF16, ALL, FORWARD, bias, made.input, made.weight);
    return made;
}

static int32_t add_forward(gs_graph *graph, int32_t x, layer *made) {
    made->norms[0] = add_norm(graph, x);
    made->linears[0] = add_linear(graph, made->norms[0].output);
    int32_t keys = made->linears[0].output;
    int32_t products = NODE(graph, "aten.bmm", BF16, ALL, FORWARD, keys, keys);
    made->scores = NODE(graph, "aten.div", BF16, ALL, SAVED, products);
    int32_t wide = CAST(graph, F32, BOTH, made->scores);
    int32_t maximum = NODE(graph, "aten.amax", F32, ROWS, SAVED, wide);
    int32_t shifted = NODE(graph, "aten.sub", F32, ALL, BOTH, wide, maximum);
    int32_t terms = NODE(graph, "aten.exp", F32, ALL, BOTH, shifted);
    int32_t sum = NODE(graph, "aten.sum", F32, ROWS, SAVED, terms);
    made->probabilities = NODE(graph, "aten.div", F32, ALL, BOTH, terms, sum);
    made->linears[1] = add_linear(graph, CAST(graph, BF16, FORWARD, made->probabilities));
    x = NODE(graph, "aten.add", BF16, ALL, SAVED, x, made->linears[1].output);
    made->norms[1] = add_norm(graph, x);
    made->linears[2] = add_linear(graph, made->norms[1].output);
    made->activation = NODE(graph, "aten.tanh", BF16, ALL, SAVED, made->linears[2].output);
    made->linears[3] = add_linear(graph, made->activation);
    return NODE(graph, "aten.add", BF16, ALL, SAVED, x, made->linears[3].output);
}

/* The derivative of a softmax and of a normalisation have this form. */
static int32_t add_projection(gs_graph *graph, int32_t gradient, int32_t along, int32_t scale) {
    int32_t weighted = NODE(graph, "aten.mul", F32, ALL, BACKWARD, gradient, along);
    int32_t sum = NODE(graph, "aten.sum", F32, ROWS, BACKWARD, weighted);
    int32_t rest = NODE(graph, "prims.fma", F32, ALL, BACKWARD, along, sum, gradient);
    return NODE(graph, "aten.mul", BF16, ALL, BACKWARD, rest, scale);
}

static int32_t add_linear_backward(gs_graph *graph, int32_t gradient, const linear *of) {
    NODE(graph, "aten.mm", BF16, ALL, BACKWARD, gradient, of->input);
    NODE(graph, "aten.sum", BF16, ROWS, BACKWARD, gradient);
    return NODE(graph, "aten.mm", BF16, ALL, BACKWARD, gradient, of->weight);
}

static int32_t add_backward(gs_graph *graph, int32_t residual, const layer *of) {
    for (int half = 1; half >= 0; half--) {
        int32_t gradient = add_linear_backward(graph, residual, &of->linears[2 * half + 1]);
        gradient = half ? NODE(graph, "aten.mul", BF16, ALL, BACKWARD, gradient, of->activation)
                        : add_projection(graph, gradient, of->probabilities, of->probabilities);
        gradient = add_linear_backward(graph, gradient, &of->linears[2 * half]);
        gradient =
            add_projection(graph, gradient, of->norms[half].normalised, of->norms[half].scale);
        residual = NODE(graph, "aten.add", BF16, ALL, BACKWARD, residual, gradient);
    }
    return residual;
}

static void *need(void *memory) {
    if (!memory) {
        (void)fputs("out of memory\n", stderr);
        exit(2);
    }
    return memory;
}

static gs_graph *build(int32_t nodes) {
    int32_t depth = nodes / NODES_IN_A_LAYER + 1;
    layer *layers = need(calloc((size_t)depth, sizeof *layers));
    gs_graph *graph = need(gs_graph_new());
    int32_t x = add_logits(graph, BF16, SAVED);
    for (int32_t i = 0; i < depth; i++) {
        x = add_forward(graph, x, &layers[i]);
    }
    int32_t gradient = add_log_softmax(graph, x).gradient;
    for (int32_t i = depth - 1; i >= 0; i--) {
        gradient = add_backward(graph, gradient, &layers[i]);
    }
    free(layers);
    return graph;
}

/* The replay of the whole backward graph from the anchors. */
static int32_t schedule(const gs_analysis *analysis) {
    size_t count = (size_t)analysis->graph->node_count;
    bool *given = need(calloc(count, sizeof *given));
    int32_t *roots = need(calloc(3 * count, sizeof *roots));
    int32_t root_count = 0;
    for (size_t i = 0; i < count; i++) {
        given[i] = analysis->anchors[i].roles & (GS_ROLE_ANCHOR | GS_ROLE_RECOVERED);
        if (analysis->graph->nodes[i].flags & GS_IN_BACKWARD) {
            roots[root_count++] = (int32_t)i;
        }
    }
    int32_t length = gs_schedule(analysis->graph, given, roots, root_count, roots + count,
                                 roots + 2 * count, NULL);
    free(given);
    free(roots);
    return length;
}

typedef struct result {
    double seconds[COLUMNS];
    int32_t nodes, hazards, pins, steps;
} result;

/* Charges the time since the last lap to `column`. */
static void lap(result *run, int column) {
    struct timespec now = {0};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    static double last;
    double seconds = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
    if (run) {
        run->seconds[column] = seconds - last;
        run->seconds[TOTAL] += seconds - last;
    }
    last = seconds;
}

static result measure(int32_t nodes) {
    result run = {0};
    lap(NULL, 0);
    gs_graph *graph = build(nodes);
    lap(&run, BUILD);
    gs_analysis *analysis = need(gs_analyse(graph, NULL));
    lap(&run, ANALYSE);
    bool *pins = need(calloc((size_t)graph->node_count, sizeof *pins));
    run.pins = gs_plan_pins(analysis, pins);
    lap(&run, PINS);
    free(need(gs_describe_hazards(analysis, NULL)));
    lap(&run, DESCRIBE);
    run.steps = schedule(analysis);
    lap(&run, SCHEDULE);
    run.nodes = graph->node_count;
    run.hazards = analysis->hazard_count;
    free(pins);
    gs_analysis_free(analysis);
    gs_graph_free(graph);
    return run;
}

static bool measure_afresh(int32_t nodes, result *run) {
    int ends[2];
    if (pipe(ends) != 0) {
        return false;
    }
    pid_t child = fork();
    if (child == 0) {
        *run = measure(nodes);
        _exit(write(ends[1], run, sizeof *run) != sizeof *run);
    }
    close(ends[1]);
    bool heard = read(ends[0], run, sizeof *run) == sizeof *run;
    close(ends[0]);
    return child > 0 && waitpid(child, NULL, 0) == child && heard;
}

int main(void) {
    result best[SIZES] = {0};
    for (int i = 0; i < REPEATS * SIZES; i++) {
        int size = i % SIZES;
        result run;
        if (!measure_afresh(NODES[size], &run)) {
            (void)fputs("a run failed\n", stderr);
            return 2;
        }
        if (i < SIZES || run.seconds[TOTAL] < best[size].seconds[TOTAL]) {
            best[size] = run;
        }
    }
    printf("CPU milliseconds, best of %d\n", REPEATS);
    puts("    nodes  hazards     pins    steps    build  analyse     pins describe schedule    "
         "total   growth");
    bool met = best[1].seconds[TOTAL] < 1;
    for (int size = 0; size < SIZES; size++) {
        const result *run = &best[size];
        printf("%9d%9d%9d%9d", run->nodes, run->hazards, run->pins, run->steps);
        for (int column = 0; column < COLUMNS; column++) {
            printf("%9.1f", 1e3 * run->seconds[column]);
        }
        if (size) {
            double growth = run->seconds[TOTAL] / best[size - 1].seconds[TOTAL];
            printf("%8.1fx", growth);
            met &= growth <= 12;
        }
        putchar('\n');
    }
    return !met;
}
