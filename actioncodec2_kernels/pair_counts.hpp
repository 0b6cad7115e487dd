// How often each pair occurs: a flat hash table with the pair and its count in one word.
#pragma once

#include "common.hpp"

namespace actioncodec2 {

// Keys order pairs by (left, right, offset).
struct Pair {
  int left, right, offset;

  Word key() const { return Word(left) << 21 | Word(right) << 5 | Word(offset); }
  static Pair of(Word key) { return {int(key >> 21), int(key >> 5 & 0xFFFF), int(key & 31)}; }
};

class PairCounts {
 public:
  static constexpr int kCountBits = 27;
  static constexpr Word kMaxCount = (Word{1} << kCountBits) - 1;

  void clear() {
    entries_.assign(1 << kFirstBits, 0);
    bits_ = kFirstBits;
    used_ = 0;
  }

  // The key must be new. It is never zero, since no token pairs with itself at offset 0.
  void insert(Word key, Word occurrences) {
    if (++used_ * 2 > entries_.size()) grow();
    entries_[find(key)] = key << kCountBits | occurrences;
  }

  Word get(Word key) const { return entries_[find(key)] & kMaxCount; }

  void subtract(Word key, Word occurrences) {
    Word& entry = entries_[find(key)];
    entry -= std::min(occurrences, entry & kMaxCount);
  }

  struct Change {
    Word key, occurrences;
  };

  // Each entry is a cache miss, so several are asked for at once.
  void subtract(const std::vector<Change>& changes) {
    constexpr size_t kAhead = 16;
    for (size_t at = 0; at < changes.size(); ++at) {
      if (at + kAhead < changes.size())
        __builtin_prefetch(&entries_[home(changes[at + kAhead].key)]);
      subtract(changes[at].key, changes[at].occurrences);
    }
  }

  // Those that occur at least `least` times, which must be once or more.
  template <class Visit>
  void for_each(Word least, Visit&& visit) const {
    for (const Word entry : entries_) {
      if ((entry & kMaxCount) >= least) visit(entry >> kCountBits, entry & kMaxCount);
    }
  }

 private:
  static constexpr int kFirstBits = 12;

  size_t home(Word key) const { return key * 0x9E3779B97F4A7C15u >> (64 - bits_); }

  size_t find(Word key) const {
    size_t at = home(key);
    while (entries_[at] && entries_[at] >> kCountBits != key) at = (at + 1) & (entries_.size() - 1);
    return at;
  }

  void grow() {
    const std::vector<Word> old = std::move(entries_);
    entries_.assign(size_t{1} << ++bits_, 0);
    for (const Word entry : old) {
      if (entry) entries_[find(entry >> kCountBits)] = entry;
    }
  }

  std::vector<Word> entries_;
  int bits_ = 0;
  size_t used_ = 0;
};

}  // namespace actioncodec2
