#include "graph/node.h"

#include <string.h>

#include "tensor/dtype.h"

#define ALLOCATIONS                                                                                \
    " aten.empty aten.empty_strided aten.empty_permuted aten.empty_like aten.new_empty"            \
    " aten.new_empty_strided "

/* Each row's names are between spaces. They are matched whole, before the tags are looked at. */
static const struct {
    gs_kind kind;
    const char *names;
} BY_NAME[] = {
    {GS_KIND_RESHAPE, " aten.view aten.reshape aten._unsafe_view aten.permute aten.squeeze"
                      " aten.unsqueeze aten.alias aten.detach "},
    {GS_KIND_ITEM, " getitem "},
    {GS_KIND_CAST, " prims.convert_element_type aten._to_copy "},
    {GS_KIND_PRODUCT, " aten.mm aten.bmm aten.addmm aten.baddbmm aten.mv aten.dot"
                      " aten.convolution aten.convolution_backward "},
    {GS_KIND_VIEW, " aten.clone aten.lift_fresh_copy prims.inductor_force_stride_order "},
    {GS_KIND_EXP, " aten.exp aten.exp2 aten.expm1 "},
    {GS_KIND_EQUALITY, " aten.eq "},
    {GS_KIND_EXTREMUM, " aten.amax aten.amin aten.max aten.min "},
    {GS_KIND_REDUCTION, " aten.sum aten.mean aten.var aten.var_mean aten.std aten.prod aten.any"
                        " aten.logsumexp aten.linalg_vector_norm aten.argmax aten.argmin prims.sum"
                        " prims.var prims.prepare_softmax_online "},
    {GS_KIND_CONSTANT, " constant aten.full aten.scalar_tensor aten.zeros aten.ones aten.arange"
                       " prims.iota prims._make_token "},
    {GS_KIND_CONSTANT, ALLOCATIONS},
    {GS_KIND_POINTWISE, " aten.cat aten.gather aten.index aten._unsafe_index aten.embedding"
                        " aten.slice_scatter aten.select_scatter aten.constant_pad_nd aten.copy"
                        " aten.where aten.repeat prims.rev prims.fma "},
    {GS_KIND_SCATTER_ADD, " aten.scatter_add aten.index_add"
                          " aten._unsafe_masked_index_put_accumulate "},
    {GS_KIND_RANKING, " aten.topk aten.sort aten.max_pool2d_with_indices aten.adaptive_max_pool2d"
                      " aten.max_pool3d_with_indices prims._low_memory_max_pool_with_offsets "},
    {GS_KIND_PIN, " gradsan.pin "},
    {GS_KIND_MUTATION, " aten.copy_ "},
    {GS_KIND_SEEDED, " prims.inductor_random prims.inductor_randint "},
    {GS_KIND_RANDOM, " prims.inductor_seeds prims.inductor_seed higher_order.run_and_save_rng_state"
                     " higher_order.graphsafe_run_with_rng_state "},
    {GS_KIND_NATIVE, " aten.view_dtype aten.nextafter aten._scaled_mm aten.mkldnn_rnn_layer"
                     " aten.mkldnn_rnn_layer_backward aten._cudnn_rnn aten._cudnn_rnn_backward"
                     " higher_order.run_with_rng_state "},
    {GS_KIND_EFFECT, " higher_order.with_effects higher_order.print aten.set_ aten._print"
                     " prims._sink_tokens inductor.resize_storage_bytes_"
                     " inductor.accumulate_grad_ "},
};

/* Matched anywhere in the name. */
static const struct {
    gs_kind kind;
    const char *part;
} BY_PART[] = {
    {GS_KIND_EFFECT, "c10d"},
    {GS_KIND_EFFECT, "_dtensor."},
    {GS_KIND_EFFECT, "symm_mem."},
    {GS_KIND_EFFECT, "fsdp."},
    {GS_KIND_EFFECT, "streams."},
    {GS_KIND_ATTENTION, "aten._scaled_dot_product_"},
    {GS_KIND_ATTENTION, "aten._flash_attention_"},
    {GS_KIND_ATTENTION, "aten._efficient_attention_"},
};

static bool listed(const char *names, const char *op) {
    size_t length = strlen(op);
    for (const char *at = length ? strstr(names, op) : NULL; at; at = strstr(at + 1, op)) {
        if (at > names && at[-1] == ' ' && at[length] == ' ') {
            return true;
        }
    }
    return false;
}

bool gs_node_allocates(const gs_node *node) {
    return listed(ALLOCATIONS, node->op);
}

bool gs_node_fills_part(const gs_node *node) {
    return (node->flags & GS_TAG_VIEW) ||
           listed(" aten.scatter aten.slice_scatter aten.select_scatter aten.diagonal_scatter"
                  " aten.as_strided_scatter aten.masked_scatter aten.index_put aten.index_copy"
                  " aten.clone ",
                  node->op);
}

static gs_kind by_tags(const gs_node *node) {
    if (node->flags & GS_TAG_RANDOM) {
        return GS_KIND_RANDOM;
    }
    if (node->flags & GS_TAG_SUBGRAPH) {
        return GS_KIND_SUBGRAPH;
    }
    if (strncmp(node->op, "aten.", 5) != 0 && strncmp(node->op, "prims.", 6) != 0) {
        return GS_KIND_NATIVE;
    }
    if (node->flags & GS_TAG_ACCUMULATES) {
        return GS_KIND_SCATTER_ADD;
    }
    if (node->flags & GS_TAG_VIEW) {
        return GS_KIND_VIEW;
    }
    return node->flags & GS_TAG_POINTWISE ? GS_KIND_POINTWISE : GS_KIND_OPAQUE;
}

bool gs_node_is_floating(const gs_node *node) {
    return node->dtype != GS_NONE && gs_dtype((gradsan_dtype)node->dtype)->digits > 0;
}

bool gs_node_is_low_precision(const gs_node *node) {
    return node->dtype == GRADSAN_BFLOAT16 || node->dtype == GRADSAN_FLOAT16;
}

static bool is_float8(const gs_node *node) {
    return gs_node_is_floating(node) && gs_dtype((gradsan_dtype)node->dtype)->size == 1;
}

gs_kind gs_classify(const gs_node *node) {
    if (node->flags & GS_TAG_SYMBOL) {
        return GS_KIND_SYMBOL;
    }
    if (node->flags & GS_TAG_INPUT) {
        return GS_KIND_INPUT;
    }
    for (size_t row = 0; row < GS_COUNT(BY_NAME); row++) {
        if (listed(BY_NAME[row].names, node->op)) {
            /* No compiler skips a cast to float8. */
            bool pins = BY_NAME[row].kind == GS_KIND_CAST && is_float8(node);
            return pins ? GS_KIND_PIN : BY_NAME[row].kind;
        }
    }
    for (size_t row = 0; row < GS_COUNT(BY_PART); row++) {
        if (strstr(node->op, BY_PART[row].part)) {
            return BY_PART[row].kind;
        }
    }
    return by_tags(node);
}
