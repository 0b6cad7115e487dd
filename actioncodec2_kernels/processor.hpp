// The hot loops are compiled twice on x86-64: portably, and with AVX2. Both give the same results.
#pragma once

#include <cstdlib>

#ifdef __x86_64__
#define ACTIONCODEC2_AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt")))
#endif

// For a function that must become part of its caller, and so take the caller's instruction set.
#define ACTIONCODEC2_INLINE inline __attribute__((always_inline))

namespace actioncodec2 {

inline bool uses_avx2() {
#ifdef ACTIONCODEC2_AVX2
  const char* portable = std::getenv("ACTIONCODEC2_PORTABLE");
  return !(portable && *portable) && __builtin_cpu_supports("avx2") &&
         __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
#else
  return false;
#endif
}

}  // namespace actioncodec2
