// Straight lines between knots at fixed frames, for one column, as in quantize/ramps.py.
#pragma once

#include "segments.hpp"
#include "steps.hpp"

namespace actioncodec2 {

struct Ramps : Primitive {
  static constexpr const char* kName = "ramp";
  using Point = Segments<1>::Point;

  Steps line;
  Segments<1> segments;
  // In steps: a velocity under `standstill` is zero, and the encoder keeps to either side of it.
  double still, standstill, moving;

  explicit Ramps(const Spec& spec)
      : line(spec),
        segments(spec),
        still(spec.number("standstill", 0)),
        standstill(spec.number("standstill", 1)),
        moving(spec.number("standstill", 2)) {}

  bool needs_state() const { return line.needs_state(); }
  int final_frames(const double*, int closed, int) const { return segments.final_frames(closed); }

  template <class Real>
  bool encode(const Chunk<const Real>& chunk, Encoding& out) const {
    thread_local Scratch kept_between_calls;
    Scratch& scratch = kept_between_calls;
    const Steps::Start start = line.start_of(chunk);
    if (start.lunges || !read_target(chunk, start, scratch)) return false;
    choose(chunk.horizon, scratch);
    const double reach = round_even(line.channel.reach / line.channel.spacing);
    for (int frame = 0; frame < chunk.horizon; ++frame) {
      double& cell = scratch.cells[frame][0];
      if (cell == 0) continue;
      cell = clip(cell, -reach, reach);
      line.channel.put_steps(std::int64_t(cell), out.rows.frame(frame));
    }
    Steps::Checker checker(line, start, out.single_precision);
    bool kept = true;
    Walk{*this, start}.follow(
        {0, chunk.horizon, chunk.horizon}, chunk.horizon,
        [&](int frame) { return scratch.cells[frame]; },
        [&](int frame, double position) {
          const double action = chunk.at(frame, line.column);
          kept &= checker.keeps(action, checker.wanted.read(action), position);
        });
    return kept;
  }

  // The way along the lines. It stops only at the end of a segment, or at frame `final`.
  struct Walk {
    const Ramps& ramps;
    Steps::Start start;
    double knot = 0, position = 0;

    template <class Cells, class Visit>
    void follow(Frames frames, int horizon, Cells&& cell, Visit&& visit) {
      const Steps& line = ramps.line;
      const bool is_velocity = line.mode == Mode::kVelocity;
      const double grid = line.channel.spacing, least = is_velocity ? ramps.standstill : 0;
      Segments<1>::Points path;
      int frame = frames.first;
      for (const int stop = std::min(frames.stop, frames.final); frame < stop;) {
        // A stream may have paused within a segment, for the sake of another column.
        const int first = ramps.segments.final_frames(frame);
        const int length = ramps.segments.length_at(first, horizon);
        path[0] = {knot};
        ramps.segments.draw(length, [&](int index) { return cell(first + index); }, path);
        for (; frame < std::min(first + length, stop); ++frame) {
          const double along = path[frame - first + 1][0];
          position = line.towards(position, std::abs(along) < least ? 0 : along * grid,
                                  line.cap(frame), start);
          visit(frame, position);
        }
        if (frame == first + length) knot = path[length][0];
      }
      for (; frame < frames.stop; ++frame)
        visit(frame, is_velocity ? 0 : clip(position, start.low, start.high));
    }
  };

  struct Decoding {
    Walk walk;
    Steps::Writer writer;

    template <class Real>
    Decoding(const Ramps& kind, const Chunk<Real>& chunk)
        : walk{kind, kind.line.start_of(chunk)}, writer(kind.line, walk.start) {}

    template <class Real>
    bool write(const double* steps, Frames frames, const Chunk<Real>& chunk) {
      const Steps& line = walk.ramps.line;
      const double per_step = 1 / line.channel.spacing;
      walk.follow(
          frames, chunk.horizon,
          [&](int frame) { return Point{round_even(steps[frame] * per_step)}; },
          [&](int frame, double position) {
            chunk.at(frame, line.column) = Real(writer.write(position));
          });
      return !walk.start.lunges;
    }
  };

 private:
  // A knot's two places, and for each the side of the knot before on the cheapest way to it.
  struct Knot {
    int first, length;
    double below;
    int came_from[2];
  };

  struct Scratch {
    std::vector<Point> target, cells;
    std::vector<double> radii;
    std::vector<Knot> knots;
  };

  template <class Real>
  bool read_target(const Chunk<const Real>& chunk, const Steps::Start& start,
                   Scratch& scratch) const {
    scratch.target.resize(chunk.horizon);
    scratch.cells.resize(chunk.horizon);
    scratch.radii.assign(chunk.horizon, segments.radius);
    Steps::Reader wanted(line.mode, start);
    bool valid = true;
    for (int frame = 0; frame < chunk.horizon; ++frame) {
      const double position = wanted.read(chunk.at(frame, line.column));
      valid &= std::isfinite(position) && line.allows(position + start.origin);
      scratch.target[frame] = {clip(position / line.channel.spacing, -1e15, 1e15)};
    }
    for (int frame = 0; line.mode == Mode::kVelocity && frame < chunk.horizon; ++frame) {
      const double size = std::abs(scratch.target[frame][0]);
      if (size > segments.radius) scratch.radii[frame] = std::min(segments.radius, size - moving);
      if (size == 0) scratch.radii[frame] = still;
    }
    return valid;
  }

  // Viterbi's algorithm. Ties go to the lower point.
  void choose(int horizon, Scratch& scratch) const {
    constexpr std::int64_t kNever = Segments<1>::kNever;
    const auto target_of = [&](const Knot& knot) {
      return Segments<1>::Target{&scratch.target[knot.first], &scratch.radii[knot.first],
                                 knot.length};
    };
    std::vector<Knot>& knots = scratch.knots;
    knots.clear();
    std::array<std::int64_t, 2> costs{0, kNever};
    double below = 0;
    for (int first = 0; first < horizon; first += knots.back().length) {
      const int length = segments.length_at(first, horizon);
      Knot knot{first, length, std::floor(scratch.target[first + length - 1][0]), {0, 0}};
      std::array<std::int64_t, 2> next{kNever, kNever};
      for (int side = 0; side < 2; ++side) {
        for (int earlier = 0; earlier < 2; ++earlier) {
          if (costs[earlier] >= next[side]) continue;
          const std::int64_t total =
              costs[earlier] +
              segments.bend({below + earlier}, {knot.below + side}, target_of(knot), nullptr);
          if (total < next[side]) {
            next[side] = total;
            knot.came_from[side] = earlier;
          }
        }
      }
      costs = next;
      below = knot.below;
      knots.push_back(knot);
    }
    for (int at = count(knots) - 1, side = costs[1] < costs[0]; at >= 0; --at) {
      const int earlier = knots[at].came_from[side];
      segments.bend({(at ? knots[at - 1].below : 0) + earlier}, {knots[at].below + side},
                    target_of(knots[at]), &scratch.cells[knots[at].first]);
      side = earlier;
    }
  }
};

}  // namespace actioncodec2
