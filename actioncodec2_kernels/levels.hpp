// Snapping one column to its levels, as in quantize/levels.py.
#pragma once

#include <optional>

#include "channel.hpp"

namespace actioncodec2 {

struct LevelsColumn {
  Channel channel;
  int column;
  // How far a value may lie from its level; beyond that it is refused if `strict`, else unusual.
  double near;
  bool strict;
  std::optional<double> anchor;

  int index_of(double value) const {
    return channel.nearest_index(value, 0, count(channel.entries()) - 1);
  }

  template <class Real>
  bool quantize(const Chunk<const Real>& chunk, bool single_precision, CellRows rows,
                bool& unusual) const {
    const Channel::Digit& digit = channel.digits[0];
    for (int frame = 0; frame < chunk.horizon; ++frame) {
      const double value = chunk.at(frame, column);
      const int index = index_of(value);
      if (!(std::abs(value - returned(digit.entries[index], single_precision && strict)) <= near)) {
        if (strict || !std::isfinite(value)) return false;
        unusual = true;
      }
      rows.frame(frame)[digit.slot] = Cell(digit.first_cell + index);
    }
    return true;
  }

  // `stated` holds, per frame, one more than the index of the level that starts there, or zero.
  template <class Real>
  bool reconstruct(const double* stated, int final, const Chunk<Real>& chunk) const {
    int index = 0;
    if (final == 0) {
      if (!anchor && !chunk.state) return false;
      const double before = anchor ? *anchor : chunk.state[column];
      index = index_of(before);
      if (!(std::abs(before - channel.entries()[index]) <= near)) return false;
    }
    for (int frame = 0; frame < chunk.horizon; ++frame) {
      if (frame < final && stated[frame] != 0) index = int(stated[frame]) - 1;
      chunk.at(frame, column) = Real(channel.entries()[index]);
    }
    return true;
  }
};

}  // namespace actioncodec2
