/* Lets HIP 5's headers work with a current clang and current device libraries. With ROCm 6 or later it is empty. */
#pragma once

#include <hip/hip_version.h>

#if HIP_VERSION_MAJOR < 6 && __clang_major__ >= 22
#define __AMDGCN_WAVEFRONT_SIZE 64
#include <hip/hip_runtime.h>

__device__ inline _Float16 __llvm_amdgcn_rcp_f16(_Float16 x) { return 1 / x; }
template <class Pair>
__device__ inline Pair __llvm_amdgcn_rcp_2f16(Pair x) {
  return Pair(1 / x.data);
}

/* __syncthreads() calls this, which the device libraries no longer define. */
#define OLD_HIP_FENCE(scope)                                                           \
  (order == __memory_order_release   ? __builtin_amdgcn_fence(__ATOMIC_RELEASE, scope) \
   : order == __memory_order_acquire ? __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, scope) \
                                     : __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, scope))

extern "C" __device__ inline
    __attribute__((always_inline)) void __atomic_work_item_fence(__cl_mem_fence_flags, __memory_order order,
                                                                 __memory_scope scope) {
  if (scope == __memory_scope_work_group) OLD_HIP_FENCE("workgroup");
  else if (scope == __memory_scope_device) OLD_HIP_FENCE("agent");
  else OLD_HIP_FENCE("");
}
#undef OLD_HIP_FENCE
#endif
