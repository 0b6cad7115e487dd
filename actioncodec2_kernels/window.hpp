// Eight frames of slots, and the few operations that the search spends its time on. They exist
// portably and with AVX2, and give the same results.
#pragma once

#include <cstdlib>
#include <cstring>

#include "vocabulary.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#define ACTIONCODEC2_AVX2 __attribute__((target("avx2,bmi,bmi2")))
#endif

namespace actioncodec2 {

// A plain array, so that code built for either instruction set passes it the same way.
struct Window {
  Slots frames[kBlock];

  static Window at(const Slots* first) {
    Window window;
    std::memcpy(&window, first, sizeof window);
    return window;
  }
};

struct PortableLanes {
  static Window joined(const Window& a, const Window& b) {
    Window both;
    for (int at = 0; at < kBlock; ++at) both.frames[at] = a.frames[at] | b.frames[at];
    return both;
  }
  static Window without(const Window& a, const Window& b) {
    Window rest;
    for (int at = 0; at < kBlock; ++at) rest.frames[at] = a.frames[at] & ~b.frames[at];
    return rest;
  }
  // Whether `a` misses `b`, and `c` misses `d`.
  static bool both_miss(const Window& a, const Window& b, const Window& c, const Window& d) {
    Slots common = 0;
    for (int at = 0; at < kBlock; ++at) {
      common |= (a.frames[at] & b.frames[at]) | (c.frames[at] & d.frames[at]);
    }
    return common == 0;
  }
  static bool equal(const Window& a, const Window& b) { return !std::memcmp(&a, &b, sizeof a); }
  // A bit for each frame that has any slot.
  static std::uint32_t occupied(const Window& a) {
    std::uint32_t bits = 0;
    for (int at = 0; at < kBlock; ++at) bits |= std::uint32_t{a.frames[at] != 0} << at;
    return bits;
  }
  static Window advanced(const Window& a, int frames) {
    Slots padded[2 * kBlock] = {};
    std::memcpy(padded, &a, sizeof a);
    return Window::at(padded + frames);
  }
  // Bit i is bit `bit` of words[i], for i < size <= 64. It may read up to seven words more.
  static Word column(const Word* words, int size, int bit) {
    Word bits = 0;
    for (int at = 0; at < size; ++at) bits |= (words[at] >> bit & 1) << at;
    return bits;
  }
};

#ifdef ACTIONCODEC2_AVX2
#define ACTIONCODEC2_LOAD(from) _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))
#define ACTIONCODEC2_STORE(to, value) _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), value)

struct Avx2Lanes {
  static bool available() {
    const char* portable = std::getenv("ACTIONCODEC2_PORTABLE");
    if (portable && *portable) return false;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
           __builtin_cpu_supports("bmi2");
  }
  ACTIONCODEC2_AVX2 static Window joined(const Window& a, const Window& b) {
    Window both;
    ACTIONCODEC2_STORE(&both, ACTIONCODEC2_LOAD(&a) | ACTIONCODEC2_LOAD(&b));
    return both;
  }
  ACTIONCODEC2_AVX2 static Window without(const Window& a, const Window& b) {
    Window rest;
    ACTIONCODEC2_STORE(&rest, ACTIONCODEC2_LOAD(&a) & ~ACTIONCODEC2_LOAD(&b));
    return rest;
  }
  ACTIONCODEC2_AVX2 static bool both_miss(const Window& a, const Window& b, const Window& c,
                                          const Window& d) {
    const __m256i common = (ACTIONCODEC2_LOAD(&a) & ACTIONCODEC2_LOAD(&b)) |
                           (ACTIONCODEC2_LOAD(&c) & ACTIONCODEC2_LOAD(&d));
    return _mm256_testz_si256(common, common);
  }
  ACTIONCODEC2_AVX2 static bool equal(const Window& a, const Window& b) {
    const __m256i differing = ACTIONCODEC2_LOAD(&a) ^ ACTIONCODEC2_LOAD(&b);
    return _mm256_testz_si256(differing, differing);
  }
  ACTIONCODEC2_AVX2 static std::uint32_t occupied(const Window& a) {
    const __m256i empty = _mm256_cmpeq_epi32(ACTIONCODEC2_LOAD(&a), _mm256_setzero_si256());
    return _mm256_movemask_ps(_mm256_castsi256_ps(empty)) ^ 255;
  }
  ACTIONCODEC2_AVX2 static Window advanced(const Window& a, int frames) {
    const __m256i from =
        _mm256_add_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(frames));
    const __m256i inside = _mm256_cmpgt_epi32(_mm256_set1_epi32(kBlock), from);
    Window later;
    ACTIONCODEC2_STORE(&later, _mm256_permutevar8x32_epi32(ACTIONCODEC2_LOAD(&a), from) & inside);
    return later;
  }
  ACTIONCODEC2_AVX2 static Word column(const Word* words, int size, int bit) {
    const __m256i to_sign = _mm256_set1_epi64x(63 - bit);
    Word bits = 0;
    for (int at = 0; at < size; at += 8) {
      const __m256i low = _mm256_sllv_epi64(ACTIONCODEC2_LOAD(words + at), to_sign);
      const __m256i high = _mm256_sllv_epi64(ACTIONCODEC2_LOAD(words + at + 4), to_sign);
      bits |= Word(_mm256_movemask_pd(_mm256_castsi256_pd(low)) |
                   _mm256_movemask_pd(_mm256_castsi256_pd(high)) << 4)
              << at;
    }
    return _bzhi_u64(bits, size);
  }
};

#undef ACTIONCODEC2_LOAD
#undef ACTIONCODEC2_STORE
#endif

}  // namespace actioncodec2
