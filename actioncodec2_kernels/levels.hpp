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

  explicit LevelChoice(const Spec& spec)
      : channel(spec.channels.at(0)),
        column(spec.integer("columns")),
        near(spec.number("near")),
        strict(spec.integer("strict")) {}

  int index_of(double value) const {
    return channel.nearest_index(value, 0, count(channel.entries()) - 1);
  }

  bool encode(const Input& chunk, Encoding& out) const {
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

  // What to hold before the first frame is for the caller to say.
  struct Decoding {
    const LevelChoice& levels;
    int index = 0;

    Decoding(const LevelChoice& kind, const Setting&) : levels(kind) {}

    bool write(const double* stated, Frames frames, const Output& chunk) {
      for (int frame = frames.first; frame < frames.stop; ++frame) {
        if (frame < frames.final && stated[frame] != 0) index = int(stated[frame]) - 1;
        chunk.at(frame, levels.column) = levels.channel.entries()[index];
      }
      return true;
    }
  };
};

}  // namespace actioncodec2
