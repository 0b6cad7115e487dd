// One channel's primitive table and slots, and the views of a chunk that the quantisers share.
#pragma once

#include <cmath>
#include <limits>

#include "common.hpp"

namespace actioncodec2 {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

enum class Mode { kAbsolute, kDelta, kOffset, kAcceleration, kVelocity };

// Rounds half to even like np.rint, without a library call. Exact below 2^51.
inline double round_even(double value) {
  constexpr double kShift = 6755399441055744.0;
  return (value + kShift) - kShift;
}

// Like np.clip, except that NaN becomes `low`, so the result can always be made an integer.
inline double clip(double value, double low, double high) {
  const double raised = value > low ? value : low;
  return raised < high ? raised : high;
}

// One chunk: actions of shape (horizon, width), and what precedes them, either of which may be
// null.
template <class Real>
struct Chunk {
  Real* actions;
  const double *state, *velocity;
  int horizon;
  size_t width;

  Real& at(int frame, int column) const { return actions[frame * width + column]; }
};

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
  void put_steps(std::int64_t steps, Cell* cells) const {
    const Digit& finest = digits[0];
    std::int64_t rest = std::abs(steps);
    if (__builtin_expect(rest <= finest.zero, 1)) {
      cells[finest.slot] = Cell(finest.first_cell + finest.zero + steps);
      return;
    }
    for (const Digit& digit : digits) {
      const int part = int(rest % (digit.zero + 1));
      cells[digit.slot] = Cell(digit.first_cell + digit.zero + (steps < 0 ? -part : part));
      rest /= digit.zero + 1;
    }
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
