// Eight frames of slots, and the few operations that the search spends its time on. avx2_lanes.hpp
// has them too, with the same results.
#pragma once

#include <cstring>

#include "vocabulary.hpp"

namespace actioncodec2 {

// How many tokens are asked about at once, and how many cells are compared.
constexpr int kColumn = 64, kCellsAtOnce = 32;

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
  // 64 bytes.
  static void copy_line(const void* from, void* to) { std::memcpy(to, from, 64); }
  static Slots first(const Window& a) { return a.frames[0]; }
  static void advance(const Window& a, int frames, Window& later) {
    Slots padded[2 * kBlock] = {};
    std::memcpy(padded, &a, sizeof a);
    later = Window::at(padded + frames);
  }
  // Byte p of words[i] goes to planes[p * stride + i]. It may do up to kColumn words more.
  static void spread(const Word* words, int size, std::uint8_t* planes, size_t stride) {
    for (int plane = 0; plane < 8; ++plane, planes += stride) {
      for (int at = 0; at < size; ++at) planes[at] = std::uint8_t(words[at] >> 8 * plane);
    }
  }
  // Bit i is bit `bit` of bytes[i], for i < size. It may read kColumn bytes.
  static Word column(const std::uint8_t* bytes, int size, int bit) {
    Word bits = 0;
    for (int at = 0; at < size; at += 8) {
      Word eight;
      std::memcpy(&eight, bytes + at, sizeof eight);
      if (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__) eight = __builtin_bswap64(eight);
      bits |= (eight >> bit & 0x0101010101010101) * 0x0102040810204080 >> 56 << at;
    }
    return bits & ~Word{0} >> (kColumn - size);
  }
  // A bit for each of the first `size` cells that differ. It may read kCellsAtOnce.
  static Slots differing(const Cell* a, const Cell* b, int size) {
    std::uint8_t differs[kCellsAtOnce];
    for (int at = 0; at < kCellsAtOnce; ++at) differs[at] = a[at] != b[at];
    return Slots(column(differs, size, 0));
  }
};

}  // namespace actioncodec2
