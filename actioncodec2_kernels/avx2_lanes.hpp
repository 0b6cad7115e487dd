// The operations of PortableLanes, with AVX2.
#pragma once

#include "processor.hpp"
#include "window.hpp"

#ifdef ACTIONCODEC2_AVX2
#include <immintrin.h>

namespace actioncodec2 {

#define ACTIONCODEC2_LOAD(from) _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))
#define ACTIONCODEC2_STORE(to, value) _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), value)

struct Avx2Lanes {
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
  ACTIONCODEC2_AVX2 static void copy_line(const void* from, void* to) {
    for (int half = 0; half < 64; half += 32) {
      ACTIONCODEC2_STORE(static_cast<char*>(to) + half,
                         ACTIONCODEC2_LOAD(static_cast<const char*>(from) + half));
    }
  }
  ACTIONCODEC2_AVX2 static Slots first(const Window& a) {
    return _mm_cvtsi128_si32(_mm256_castsi256_si128(ACTIONCODEC2_LOAD(&a)));
  }
  ACTIONCODEC2_AVX2 static void advance(const Window& a, int frames, Window& later) {
    const __m256i from =
        _mm256_add_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(frames));
    const __m256i inside = _mm256_cmpgt_epi32(_mm256_set1_epi32(kBlock), from);
    ACTIONCODEC2_STORE(&later, _mm256_permutevar8x32_epi32(ACTIONCODEC2_LOAD(&a), from) & inside);
  }
  // Each half of a register takes 16 words, and four perfect shuffles transpose them.
  ACTIONCODEC2_AVX2 static void spread(const Word* words, int size, std::uint8_t* planes,
                                       size_t stride) {
    for (int first = 0; first < size; first += 32) {
      const auto* pairs = reinterpret_cast<const __m128i*>(words + first);
      __m256i rows[2][8];
      for (int row = 0; row < 8; ++row) {
        const __m256i low = _mm256_castsi128_si256(_mm_loadu_si128(pairs + row));
        rows[0][row] = _mm256_inserti128_si256(low, _mm_loadu_si128(pairs + row + 8), 1);
      }
      for (int round = 0; round < 4; ++round) {
        const __m256i* from = rows[round % 2];
        for (int row = 0; row < 4; ++row) {
          rows[1 - round % 2][2 * row] = _mm256_unpacklo_epi8(from[row], from[row + 4]);
          rows[1 - round % 2][2 * row + 1] = _mm256_unpackhi_epi8(from[row], from[row + 4]);
        }
      }
      for (int row = 0; row < 8; ++row)
        ACTIONCODEC2_STORE(planes + row * stride + first, rows[0][row]);
    }
  }
  ACTIONCODEC2_AVX2 static Word column(const std::uint8_t* bytes, int size, int bit) {
    const __m128i to_sign = _mm_cvtsi32_si128(7 - bit);
    const std::uint32_t low =
        _mm256_movemask_epi8(_mm256_sll_epi16(ACTIONCODEC2_LOAD(bytes), to_sign));
    const std::uint32_t high =
        _mm256_movemask_epi8(_mm256_sll_epi16(ACTIONCODEC2_LOAD(bytes + 32), to_sign));
    return _bzhi_u64(Word{high} << 32 | low, size);
  }
  ACTIONCODEC2_AVX2 static Slots differing(const Cell* a, const Cell* b, int size) {
    const __m256i low = _mm256_cmpeq_epi16(ACTIONCODEC2_LOAD(a), ACTIONCODEC2_LOAD(b));
    const __m256i high = _mm256_cmpeq_epi16(ACTIONCODEC2_LOAD(a + 16), ACTIONCODEC2_LOAD(b + 16));
    const __m256i alike = _mm256_permute4x64_epi64(_mm256_packs_epi16(low, high), 0xD8);
    return _bzhi_u32(~_mm256_movemask_epi8(alike), size);
  }
};

#undef ACTIONCODEC2_LOAD
#undef ACTIONCODEC2_STORE

}  // namespace actioncodec2
#endif
