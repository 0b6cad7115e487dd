// Small helpers that every kernel uses.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <utility>
#include <vector>

namespace actioncodec2 {

using std::size_t;
using Cell = std::int16_t;
using Token = std::uint16_t;
using Slots = std::uint32_t;
using Word = std::uint64_t;

constexpr int kMaxSlots = 31;
constexpr int kMaxLookahead = 32;
constexpr int kMaxVocabulary = 65536;
constexpr int kMaxHorizon = 100000;

// Python checks all input and words the errors. This only keeps a bug there from corrupting memory.
inline void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(what);
}

inline int lowest_bit(Word bits) { return __builtin_ctzll(bits); }

template <class Container>
int count(const Container& items) {
  return static_cast<int>(items.size());
}

// Rows as one list of ids; row i runs from offsets[i] to offsets[i + 1].
struct FlatRows {
  std::vector<std::int32_t> ids;
  std::vector<std::int64_t> offsets{0};

  size_t size() const { return offsets.size() - 1; }
  void end_row() { offsets.push_back(static_cast<std::int64_t>(ids.size())); }
};

}  // namespace actioncodec2
