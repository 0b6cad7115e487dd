// Snapping one column to its levels, as in quantize/levels.py.
#pragma once

#include "primitive.hpp"

namespace actioncodec2 {

struct LevelChoice : Primitive {
  static constexpr const char* kName = "level";
  static constexpr bool kAbsolute = true;

  Channel channel;
  int column;
  // How far a value may lie from its level; beyond that it is refused if `strict`, else unusual.
  double near;
  bool strict;
  std::optional<double> anchor;

  explicit LevelChoice(const Spec& spec)
      : channel(spec.channels.at(0)),
        column(spec.integer("columns")),
        near(spec.number("near")),
        strict(spec.integer("strict")),
        anchor(spec.maybe("anchor")) {}

  int index_of(double value) const {
    return channel.nearest_index(value, 0, count(channel.entries()) - 1);
  }

  template <class Real>
  bool encode(const Chunk<const Real>& chunk, Encoding& out) const {
    const Channel::Digit& digit = channel.digits[0];
    for (int frame = 0; frame < chunk.horizon; ++frame) {
      const double value = chunk.at(frame, column);
      const int index = index_of(value);
      if (!(std::abs(value - returned(digit.entries[index], out.single_precision && strict)) <=
            near)) {
        if (strict || !std::isfinite(value)) return false;
        out.unusual = true;
      }
      out.rows.frame(frame)[digit.slot] = Cell(digit.first_cell + index);
    }
    return true;
  }

  template <class Real>
  bool decode(const double* stated, int final, const Chunk<Real>& chunk) const {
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
