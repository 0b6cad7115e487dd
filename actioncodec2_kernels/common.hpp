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
constexpr int kMaxBeamWidth = 64;
// Adding this to a double, and taking it away again, rounds half to even. Exact below 2^51.
constexpr double kRoundingShift = 0x1.8p52;

// Python checks all input and words the errors. This only keeps a bug there from corrupting memory.
inline void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(what);
}

inline int lowest_bit(Word bits) { return __builtin_ctzll(bits); }

template <class Container>
int count(const Container& items) {
  return static_cast<int>(items.size());
}

template <class Item>
__attribute__((noinline)) void enlarge(std::vector<Item>& items, size_t size) {
  items.resize(size + size / 2);
}

// For buffers that are reused: it makes room for at least `size`, and never shrinks.
template <class Item>
void grow(std::vector<Item>& items, size_t size) {
  if (items.size() < size) enlarge(items, size);
}

// Stops a few steps from being made into vector code, which would be slower.
template <class Value>
void keep_scalar(Value& value) {
  asm("" : "+r"(value));
}

constexpr int kSpareBits = 4;

// Writes the places of the set bits in order, and then up to kSpareBits of no meaning. Taking that
// many at a time leaves few branches to mispredict.
inline size_t list_bits(const Word* words, int size, std::uint32_t* places) {
  std::uint32_t* end = places;
  for (int word = 0; word < size; ++word) {
    Word bits = words[word];
    std::uint32_t* next = std::exchange(end, end + __builtin_popcountll(bits));
    do {
      for (int turn = 0; turn < kSpareBits; ++turn, bits &= bits - 1) {
        std::uint32_t place = word * 64 + lowest_bit(bits | Word{1} << 63);
        keep_scalar(place);
        *next++ = place;
      }
    } while (bits);
  }
  return end - places;
}

// Rows as one list of ids; row i runs from offsets[i] to offsets[i + 1].
struct FlatRows {
  std::vector<std::int32_t> ids;
  std::vector<std::int64_t> offsets{0};

  size_t size() const { return offsets.size() - 1; }
  void end_row() { offsets.push_back(static_cast<std::int64_t>(ids.size())); }
};

}  // namespace actioncodec2
