// Encoding one column as straight lines between knots, as in quantize/ramps.py.
#pragma once

#include "knot_search.hpp"
#include "steps.hpp"

namespace actioncodec2 {

class RampColumn {
 public:
  // Whether the cells keep the tolerance. Only following the lines can tell if they are kUnsure.
  enum Verdict { kRefused, kUnsure, kKept };

  Steps line;
  Segments<1> segments;
  // In steps: a velocity under `standstill` is zero, and the encoder keeps to either side of it.
  double still, standstill, moving;

  // Of the spec's columns, the one at `at`.
  RampColumn(const Spec& spec, size_t at)
      : line(spec, at),
        segments(spec, at),
        still(spec.number("standstill", 0)),
        standstill(spec.number("standstill", 1)),
        moving(spec.number("standstill", 2)),
        reach_(round_even(line.channel.reach / line.channel.spacing)) {}

  // The cells also go to `cells`, by frame, which must start out at zero.
  template <class P>
  ACTIONCODEC2_INLINE Verdict encode(const Input& chunk, KnotSearch& search, double* cells,
                                     Encoding& out) const {
    const Steps::Start start = line.start_of(chunk);
    const double largest = read_positions(chunk, start, search.target.data());
    if (start.lunges || !to_grid<P>(chunk.horizon, start, search.target.data())) return kRefused;
    const bool is_velocity = line.mode == Mode::kVelocity;
    if (is_velocity) keep_clear_of_standstill(chunk.horizon, search);
    bool is_sure = line.is_free() && !line.sums() && !line.period;
    const auto put = [&, rows = out.rows](int frame, double cell) {
      is_sure &= std::abs(cell) <= reach_;
      cells[frame] = clip(cell, -reach_, reach_);
      line.channel.put_steps(std::int64_t(cells[frame]), rows.frame(frame));
    };
    search.choose<P>(segments, !is_velocity, put);
    // With nothing to clip or to add up, the lines are already known to keep the tolerance.
    if (!is_sure) return kUnsure;
    return largest <= line.largest(out.single_precision) ? kKept : kRefused;
  }

 private:
  // Returns the size of the largest action.
  double read_positions(const Input& chunk, const Steps::Start& start, double* positions) const {
    const double* action = &chunk.at(0, line.column);
    double largest = 0;
    const double base = start.base;
#pragma GCC unroll 4
    for (int frame = 0; frame < chunk.horizon; ++frame, action += chunk.width) {
      largest = std::max(largest, std::abs(*action));
      positions[frame] = *action - base;
    }
    if (!line.sums() && !line.period) return largest;
    Steps::Reader wanted(line.mode, start);
    for (int frame = 0; frame < chunk.horizon; ++frame)
      positions[frame] = wanted.read(chunk.at(frame, line.column));
    return largest;
  }

  // From positions to steps of the grid, in place. False if one is not finite, or not allowed.
  template <class P>
  ACTIONCODEC2_INLINE bool to_grid(int horizon, const Steps::Start& start, double* target) const {
    for (int frame = 0; line.limited && frame < horizon; ++frame) {
      if (!line.allows(target[frame] + start.origin)) return false;
    }
    P::store(P::all(0), target + horizon);
    typename P::Mask is_bad{};
    for (int frame = 0; frame < horizon; frame += P::kLanes) {
      const auto positions = P::load(target + frame), steps = positions / line.channel.spacing;
      is_bad |= typename P::Mask(positions * 0 != 0);
      P::store(P::clip(steps, P::all(-1e15), P::all(1e15)), target + frame);
    }
    return !P::any(is_bad);
  }

  void keep_clear_of_standstill(int horizon, KnotSearch& search) const {
    for (int frame = 0; frame < horizon; ++frame) {
      const double size = std::abs(search.target[frame]), usual = segments.radius;
      const double radius = size == 0      ? still
                            : size > usual ? std::min(usual, size - moving)
                                           : usual;
      search.squared_radii[frame] = radius * radius;
    }
  }

  // The largest cell.
  double reach_;
};

}  // namespace actioncodec2
