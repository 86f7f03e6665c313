/* What a projection holds. Shared with the CUDA kernel. */
#ifndef GS_STATS_BUCKETS_H
#define GS_STATS_BUCKETS_H

/* A prime, so that a column of a matrix falls into many buckets. */
#define GS_BUCKETS 251

/* An element that is not finite is only counted. */
enum { GS_SUM_OF_NANS = GS_BUCKETS, GS_SUM_OF_INFINITIES, GS_SUMS };

typedef struct gs_projection {
    double sums[GS_SUMS];
} gs_projection;

#endif
