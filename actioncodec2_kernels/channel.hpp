// One channel's primitive table and slots, and the views of a chunk that the quantisers share.
#pragma once

#include <cmath>
#include <limits>

#include "common.hpp"
#include "processor.hpp"

namespace actioncodec2 {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

enum class Mode { kAbsolute, kDelta, kOffset, kAcceleration, kVelocity };

// Like np.rint, without a library call.
inline double round_even(double value) { return (value + kRoundingShift) - kRoundingShift; }

// Like np.clip, except that NaN becomes `low`, so the result can always be made an integer.
inline double clip(double value, double low, double high) {
  const double raised = value > low ? value : low;
  return raised < high ? raised : high;
}

// A chunk's shape, and what precedes it. Either of those rows may be null.
struct Setting {
  const double *state, *velocity;
  int horizon;
  size_t width;
};

// Actions of shape (horizon, width).
template <class Real>
struct Chunk : Setting {
  Real* actions;

  Real& at(int frame, int column) const { return actions[frame * width + column]; }
};

// The primitives work in doubles, whatever the caller's precision.
using Input = Chunk<const double>;
using Output = Chunk<double>;

struct CellRows {
  Cell* cells;
  size_t slots;

  Cell* frame(int index) const { return cells + index * slots; }
};

struct Channel {
  struct Digit {
    std::vector<double> entries;
    int slot, first_cell, zero;
  };

  std::vector<Digit> digits;
  bool even;
  double margin, spacing = 0, reach = 0;

  Channel(std::vector<Digit> all, bool evenly, double room)
      : digits(std::move(all)), even(evenly), margin(room) {
    require(!digits.empty() && (even || digits.size() == 1), "bad digits");
    for (const Digit& digit : digits) {
      require(digit.zero >= 0 && digit.zero + even <= count(digit.entries), "bad zero");
      require(!digit.entries.empty() && (!even || count(digit.entries) > digit.zero + 1),
              "bad digit");
      reach += digit.entries.back();
    }
    if (!even) return;
    spacing = digits[0].entries[digits[0].zero + 1];
    require(spacing > 0 && reach / spacing < 4e18, "bad spacing");
    if (digits.size() == 1) return;
    two_digits_ = std::min(kMostInTwoDigits, (digits[0].zero + 1) * (digits[1].zero + 1));
    per_radix_ = (Word{1} << 32) / (digits[0].zero + 1) + 1;
  }

  const std::vector<double>& entries() const { return digits[0].entries; }
  double most_steps(double cap) const { return std::floor(std::min(reach, cap) / spacing); }

  // The index of the nearest of entries[first .. last]; a tie goes to the lower.
  int nearest_index(double request, int first, int last) const {
    while (first < last) {
      const int middle = (first + last) / 2;
      if ((entries()[middle] + entries()[middle + 1]) / 2 < request) {
        first = middle + 1;
      } else {
        last = middle;
      }
    }
    return first;
  }

  // The nearest entry that is no longer than `cap`.
  double nearest(double request, double cap) const {
    if (even) {
      const double most = most_steps(cap);
      return clip(round_even(request / spacing), -most, most) * spacing;
    }
    return entries()[nearest_index(request, below(-cap, false) + 1, below(cap, true))];
  }

  // The entries just below and above, or the table's end twice. `cap` ends an even one.
  std::pair<double, double> around(double request, double cap) const {
    if (even) {
      const double most = most_steps(cap), low = std::floor(request / spacing);
      return {clip(low, -most, most) * spacing, clip(low + 1, -most, most) * spacing};
    }
    const int low = below(request, true), last = count(entries()) - 1;
    return {entries()[std::max(low, 0)], entries()[std::min(low + 1, last)]};
  }

  // The frame's cells must start out at zero, since the coarse digits are mostly left alone.
  ACTIONCODEC2_INLINE void put_steps(std::int64_t steps, Cell* cells) const {
    const Digit& finest = digits[0];
    const std::int64_t rest = std::abs(steps);
    if (rest < two_digits_) {
      // With no branch on the move's size or sign, which are hard to predict.
      const Digit& next = digits[1];
      const std::int64_t sign = steps >> 63 | 1,
                         high = sign * std::int64_t(rest * per_radix_ >> 32);
      cells[finest.slot] = Cell(finest.first_cell + finest.zero + steps - high * (finest.zero + 1));
      cells[next.slot] = Cell(next.first_cell + next.zero + high);
      return;
    }
    if (rest <= finest.zero) {
      cells[finest.slot] = Cell(finest.first_cell + finest.zero + steps);
      return;
    }
    put_digits(steps, cells);
  }

  // Undoes `put_steps`, which leaves the coarser digits of a short move as it finds them.
  void clear(Cell* cells) const {
    for (const Digit& digit : digits) cells[digit.slot] = Cell(digit.first_cell + digit.zero);
  }

  void put(double entry, Cell* cells) const {
    if (even) return put_steps(std::int64_t(round_even(entry / spacing)), cells);
    cells[digits[0].slot] = Cell(digits[0].first_cell + below(entry, false) + 1);
  }

 private:
  // Up to here, multiplying by `per_radix_` divides exactly.
  static constexpr int kMostInTwoDigits = 1 << 16;

  std::int64_t two_digits_ = 0;
  Word per_radix_ = 0;

  __attribute__((noinline)) void put_digits(std::int64_t steps, Cell* cells) const {
    std::int64_t rest = std::abs(steps);
    for (const Digit& digit : digits) {
      const int part = int(rest % (digit.zero + 1));
      cells[digit.slot] = Cell(digit.first_cell + digit.zero + (steps < 0 ? -part : part));
      rest /= digit.zero + 1;
    }
  }

  // The index of the last entry under `value` (or equal to it), or -1.
  int below(double value, bool or_equal) const {
    const auto first = entries().begin(), last = entries().end();
    return int((or_equal ? std::upper_bound(first, last, value)
                         : std::lower_bound(first, last, value)) -
               first) -
           1;
  }
};

// A value as the caller will get it.
inline double returned(double value, bool single_precision) {
  return single_precision ? double(float(value)) : value;
}

}  // namespace actioncodec2
