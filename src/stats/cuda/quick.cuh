/* One thread's fast pass over dense, aligned float64, float32, float16 and bfloat16. */
#ifndef GS_STATS_CUDA_QUICK_CUH
#define GS_STATS_CUDA_QUICK_CUH

#include "stats/cuda/task.h"

/* A thread's share of a part is a column: one group in each row. */
struct column {
    int64_t first; /* the index of its first element */
    int rows;      /* in which its group is whole */
};

struct quick_result {
    gs_quick_sums sums;
    uint32_t value_bits, reference_bits; /* 0 only if every element is */
    int first_peak, last_peak;           /* rows in which sums.largest occurs */
};

/* The bits of a group of elements of `size` bytes. */
template <int size> struct group { uint32_t words[size]; };

template <int size> GS_SHARED group<size> load_group(const char *at) {
    group<size> loaded;
    if constexpr (size == 2) {
        uint2 two = __ldg((const uint2 *)at);
        loaded = {{two.x, two.y}};
    } else {
#pragma unroll
        for (int word = 0; word < size; word += 4) {
            uint4 four = __ldg((const uint4 *)at + word / 4);
            loaded.words[word] = four.x;
            loaded.words[word + 1] = four.y;
            loaded.words[word + 2] = four.z;
            loaded.words[word + 3] = four.w;
        }
    }
    return loaded;
}

/* The two 16-bit dtypes share their code, which shortens compilation and costs no bandwidth. */
template <typename real, int size>
GS_SHARED real element_of(const group<size> &loaded, int index, bool is_float16) {
    if constexpr (size == 8) {
        return gs_double_from_bits((uint64_t)loaded.words[2 * index + 1] << 32 |
                                   loaded.words[2 * index]);
    } else if constexpr (size == 4) {
        return gs_float_from_bits(loaded.words[index]);
    } else {
        uint32_t pair = loaded.words[index / 2];
        uint32_t high = index % 2 ? pair & 0xffff0000U : pair << 16;
        return is_float16 ? gs_from_float16((uint16_t)(index % 2 ? pair >> 16 : pair))
                          : gs_float_from_bits(high);
    }
}

template <typename real> struct short_sums { real value, reference, difference, dot; };

/* Returns the largest gap. */
template <typename real, int value_size, int reference_size>
GS_SHARED real add_groups(short_sums<real> *sums, const group<value_size> &values,
                          bool value_float16, const group<reference_size> &references,
                          bool reference_float16) {
    real gap = 0;
#pragma unroll
    for (int index = 0; index < GS_CUDA_GROUP; index++) {
        real value = element_of<real>(values, index, value_float16);
        real reference = element_of<real>(references, index, reference_float16);
        real difference = value - reference;
        sums->value += value * value;
        sums->reference += reference * reference;
        sums->difference += difference * difference;
        sums->dot += value * reference;
        gap = fmax(gap, fabs(difference));
    }
    return gap;
}

template <int size> GS_SHARED uint32_t magnitude_bits(const group<size> &loaded) {
    uint32_t bits = 0;
#pragma unroll
    for (int word = 0; word < size; word++) {
        uint32_t signs = size == 2 ? 0x80008000U : size == 4 || word % 2 ? 0x80000000U : 0;
        bits |= loaded.words[word] & ~signs;
    }
    return bits;
}

/* All the loads of a step are issued before any is used, which keeps memory busy. The step's sums
 * then move to float64, which bounds the rounding error. */
template <typename real, int value_size, int reference_size>
GS_SHARED quick_result quick_pass(const gs_operand *value, const gs_operand *reference,
                                  column mine) {
    constexpr int step = 32 / (value_size + reference_size);
    const char *values = value->data + mine.first * value_size;
    const char *references = reference->data + mine.first * reference_size;
    const bool value_float16 = value->dtype == GRADSAN_FLOAT16;
    const bool reference_float16 = reference->dtype == GRADSAN_FLOAT16;
    quick_result result = {};
    real largest = 0;
#pragma unroll 1
    for (int row = 0; row < mine.rows; row += step) {
        group<value_size> value_groups[step] = {};
        group<reference_size> reference_groups[step] = {};
#pragma unroll
        for (int ahead = 0; ahead < step; ahead++) {
            if (row + ahead < mine.rows) {
                int64_t offset = ((int64_t)row + ahead) * GS_CUDA_ROW;
                value_groups[ahead] = load_group<value_size>(values + offset * value_size);
                reference_groups[ahead] =
                    load_group<reference_size>(references + offset * reference_size);
            }
        }
        short_sums<real> sums = {};
#pragma unroll
        for (int ahead = 0; ahead < step; ahead++) {
            real gap = add_groups(&sums, value_groups[ahead], value_float16,
                                  reference_groups[ahead], reference_float16);
            result.value_bits |= magnitude_bits(value_groups[ahead]);
            result.reference_bits |= magnitude_bits(reference_groups[ahead]);
            result.first_peak = gap > largest ? row + ahead : result.first_peak;
            result.last_peak = gap >= largest ? row + ahead : result.last_peak;
            largest = fmax(largest, gap);
        }
        result.sums.value += sums.value;
        result.sums.reference += sums.reference;
        result.sums.difference += sums.difference;
        result.sums.dot += sums.dot;
    }
    result.sums.largest = largest;
    return result;
}

GS_SHARED quick_result pass_for_sizes(const gs_operand *narrow, const gs_operand *wide,
                                      column mine) {
    if (wide->size == 8) {
        return narrow->size == 8   ? quick_pass<double, 8, 8>(narrow, wide, mine)
               : narrow->size == 4 ? quick_pass<double, 4, 8>(narrow, wide, mine)
                                   : quick_pass<double, 2, 8>(narrow, wide, mine);
    }
    return narrow->size == 4 ? quick_pass<float, 4, 4>(narrow, wide, mine)
           : wide->size == 4 ? quick_pass<float, 2, 4>(narrow, wide, mine)
                             : quick_pass<float, 2, 2>(narrow, wide, mine);
}

/* Returns false, and leaves `result` meaningless, if the column needs the careful path. */
GS_SHARED bool try_quick_pass(const gs_job *job, int side, column mine, quick_result *result) {
    const gs_operand *value = &job->sides[side];
    const gs_operand *reference = &job->reference;
    if (!gs_suits_quick_pass(value) || !gs_suits_quick_pass(reference)) {
        return false;
    }
    /* The sums are symmetric, so one pass serves a pair of sizes in either order. */
    bool swap = value->size > reference->size;
    *result = pass_for_sizes(swap ? reference : value, swap ? value : reference, mine);
    gs_quick_sums sums = result->sums;
    result->sums.value = swap ? sums.reference : sums.value;
    result->sums.reference = swap ? sums.value : sums.reference;
    int64_t count = (int64_t)mine.rows * GS_CUDA_GROUP;
    bool in_float32 = job->arithmetic[side] == GS_SINGLE;
    return (gs_is_sound(sums.value, count, in_float32) || !result->value_bits) &&
           (gs_is_sound(sums.reference, count, in_float32) || !result->reference_bits) &&
           (gs_is_sound(sums.difference, count, in_float32) || sums.largest == 0);
}

#endif
