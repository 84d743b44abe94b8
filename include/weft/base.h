/* The integer types, also for run-time compilers, which have no C library; and how shared functions are declared. */
#pragma once

#if defined(__CUDACC_RTC__) || defined(__HIPCC_RTC__)
#define WEFT_AT_RUN_TIME
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
#ifndef NULL
#define NULL nullptr
#endif
#else
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#endif

/* A function for both host and device. */
#if defined(__CUDACC__) || defined(__HIP__)
#define WEFT_ANYWHERE static inline __attribute__((host, device, always_inline))
#else
#define WEFT_ANYWHERE static inline
#endif

/* memcpy, with no header. */
#ifdef __CUDACC_RTC__
#define WEFT_MEMCPY memcpy
#else
#define WEFT_MEMCPY __builtin_memcpy
#endif

/* Code for one target gives wrong results with another's library. So objects for a GPU, kernels for the CPU and the
 * library all define this symbol, in a group that is named for their target. The linker keeps one group of each
 * name, and refuses a second definition. An object that is never linked with the library needs nothing of it. */
#define WEFT_BUILT_FOR(target)                                                       \
  __asm__(                                                                           \
      ".ifndef weft_objects_and_library_are_for_different_targets\n"                 \
      ".pushsection .rodata.weft_for_" #target ",\"aG\",%progbits,weft_for_" #target \
      ",comdat\n"                                                                    \
      ".globl weft_objects_and_library_are_for_different_targets\n"                  \
      ".hidden weft_objects_and_library_are_for_different_targets\n"                 \
      "weft_objects_and_library_are_for_different_targets: .byte 0\n"                \
      ".popsection\n"                                                                \
      ".endif")

#if defined(__HIP__) && !defined(__HIP_DEVICE_COMPILE__) && !defined(WEFT_AT_RUN_TIME)
WEFT_BUILT_FOR(hip);
#elif !defined(__HIP__) && defined(__CUDACC__) && !defined(__CUDA_ARCH__) && !defined(WEFT_AT_RUN_TIME)
WEFT_BUILT_FOR(cuda);
#endif
