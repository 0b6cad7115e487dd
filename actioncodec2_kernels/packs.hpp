// Several doubles that are worked on at once. Each lane has the arithmetic of a single double.
#pragma once

#include <cstring>

#include "common.hpp"
#include "processor.hpp"

// This warns of how wide packs are passed in calls, but all that takes one is inlined.
#pragma GCC diagnostic ignored "-Wpsabi"

namespace actioncodec2 {

template <class Item, int kWidth>
struct PackOf {
  typedef Item Type __attribute__((vector_size(sizeof(Item) * kWidth)));
};

template <int kWidth>
struct Packs {
  static constexpr int kLanes = kWidth;
  using Reals = typename PackOf<double, kWidth>::Type;
  using Bits = typename PackOf<Word, kWidth>::Type;
  using Integers = typename PackOf<std::int32_t, kWidth>::Type;
  // What a comparison gives: all ones in each lane where it holds.
  using Mask = typename PackOf<std::int64_t, kWidth>::Type;

  ACTIONCODEC2_INLINE static Reals all(double value) { return value - Reals{}; }
  ACTIONCODEC2_INLINE static Reals load(const double* first) {
    Reals pack;
    std::memcpy(&pack, first, sizeof pack);
    return pack;
  }
  ACTIONCODEC2_INLINE static Reals gather(const double* const* rows, size_t at) {
    if constexpr (kWidth == 2) {
      return Reals{rows[0][at], rows[1][at]};
    } else {
      return Reals{rows[0][at], rows[1][at], rows[2][at], rows[3][at]};
    }
  }
  ACTIONCODEC2_INLINE static void store(const Reals& pack, double* first) {
    std::memcpy(first, &pack, sizeof pack);
  }

  ACTIONCODEC2_INLINE static bool any(const Mask& mask) {
    std::int64_t joined = 0;
    for (int lane = 0; lane < kWidth; ++lane) joined |= mask[lane];
    return joined;
  }
  // Zero in the other lanes.
  ACTIONCODEC2_INLINE static Reals where(const Mask& mask, const Reals& pack) {
    return Reals(mask & Mask(pack));
  }
  // These two give `b` if either is NaN.
  ACTIONCODEC2_INLINE static Reals min(const Reals& a, const Reals& b) { return a < b ? a : b; }
  ACTIONCODEC2_INLINE static Reals max(const Reals& a, const Reals& b) { return a > b ? a : b; }
  ACTIONCODEC2_INLINE static Reals clip(const Reals& pack, const Reals& low, const Reals& high) {
    return min(max(pack, low), high);
  }

  ACTIONCODEC2_INLINE static Reals rounded(const Reals& pack) {
    return (pack + kRoundingShift) - kRoundingShift;
  }
  ACTIONCODEC2_INLINE static Integers truncated(const Reals& pack) {
    return __builtin_convertvector(pack, Integers);
  }
  ACTIONCODEC2_INLINE static Reals widened(const Integers& pack) {
    return __builtin_convertvector(pack, Reals);
  }
  // floor(log2(abs(x))), by reading the exponent's bits as the last digits of 2^52.
  ACTIONCODEC2_INLINE static Reals exponent(const Reals& pack) {
    return Reals(Bits(pack) << 1 >> 53 | 0x4330000000000000) - (0x1p52 + 1023);
  }
};

using PortablePacks = Packs<2>;
using Avx2Packs = Packs<4>;

}  // namespace actioncodec2
