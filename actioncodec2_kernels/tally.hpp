// Counting the neighbours of one token.
#pragma once

#include "shard.hpp"

namespace actioncodec2 {

class Tally {
 public:
  // Adds what stands from `first` to `last` frames after each instance of `token`.
  void survey(Shard& shard, int token, int first, int last) {
    first_ = first;
    const std::uint32_t shifts = shifts_ = last - first + 1;
    const size_t places = size_t(shard.vocabulary.size()) * shifts;
    if (counts_.size() <= places) {
      counts_.resize(2 * places);
      touched_.resize(2 * places);
    }
    for (const std::int64_t root : shard.roots(token)) {
      for (std::uint32_t shift = 0; shift < shifts; ++shift) {
        shard.for_each_at(size_t(root + first) + shift,
                          [&](Token other) { add(other * shifts + shift, 1); });
      }
    }
  }

  // Calls visit(other, shift, times), and leaves this empty.
  template <class Visit>
  void drain(Visit&& visit) {
    for (size_t at = 0; at < used_; ++at) {
      const std::uint32_t place = touched_[at];
      visit(int(place / shifts_), int(place % shifts_) + first_, std::exchange(counts_[place], 0));
    }
    used_ = 0;
  }

  // Another core reads a short list far faster than it does scattered counts.
  void hand_over() {
    handed_.resize(std::exchange(used_, 0));
    for (size_t at = 0; at < handed_.size(); ++at) {
      handed_[at] = {touched_[at], std::exchange(counts_[touched_[at]], 0)};
    }
  }

  void take(const Tally& other) {
    for (const auto& [place, times] : other.handed_) add(place, times);
  }

 private:
  void add(std::uint32_t place, std::uint32_t times) {
    touched_[used_] = place;
    used_ += !counts_[place];
    counts_[place] += times;
  }

  // By (token, shift), and the places among them that are not zero.
  std::vector<std::uint32_t> counts_, touched_;
  std::vector<std::pair<std::uint32_t, std::uint32_t>> handed_;
  size_t used_ = 0;
  std::uint32_t shifts_ = 1;
  int first_ = 0;
};

}  // namespace actioncodec2
