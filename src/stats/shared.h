/* The ground for code that is compiled both as C, for the host, and by NVRTC, which has no
 * headers. The build joins such files into one source, in the order of cmake/parts/stats.cmake. */
#ifndef GS_STATS_SHARED_H
#define GS_STATS_SHARED_H

#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;
#define GS_SHARED static __device__ __forceinline__
#else
#include <math.h>
#include <string.h>

#include "gradsan.h"
#define GS_SHARED static inline
#endif

#define GS_NO_POSITION 0x7fffffffffffffffLL

#endif
