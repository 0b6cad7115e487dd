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
      double& cell = scratch.cells[frame];
      if (cell == 0) continue;
      cell = clip(cell, -reach, reach);
      line.channel.put_steps(std::int64_t(cell), out.rows.frame(frame));
    }
    Steps::Checker checker(line, start, out.single_precision);
    bool kept = true;
    const auto check = [&](int frame, double position) {
      const double action = chunk.at(frame, line.column);
      kept &= checker.keeps(action, checker.wanted.read(action), position);
    };
    Walk{*this, start}.follow({0, chunk.horizon, chunk.horizon}, chunk.horizon,
                              scratch.cells.data(), 1, check);
    return kept;
  }

  // The way along the lines.
  struct Walk {
    const Ramps& ramps;
    Steps::Start start;
    // The first frame of the present segment, and the knot before it.
    int first = 0;
    double knot = 0, position = 0;

    // Calls visit(frame, position). A cell times `per_step` counts the steps of the grid.
    template <class Visit>
    void follow(Frames frames, int horizon, const double* cells, double per_step, Visit&& visit) {
      const Steps& line = ramps.line;
      const bool is_velocity = line.mode == Mode::kVelocity;
      const bool is_free = !is_velocity && !line.limited && line.later_cap == kInfinity;
      const double grid = line.channel.spacing, least = is_velocity ? ramps.standstill : 0;
      const auto cell = [&](int index) {
        return Point{round_even(cells[first + index] * per_step)};
      };
      int frame = frames.first;
      for (const int stop = std::min(frames.stop, frames.final); frame < stop;) {
        const int length = ramps.segments.length_at(first, horizon);
        // A stream may pause within a segment, for the sake of another column.
        const int last = std::min(first + length, stop), before = first - 1;
        const double from = knot, move = cell(0)[0], *shares = ramps.segments.shares(length);
        bool is_straight = true;
        for (int index = 1; index < length; ++index) is_straight &= cells[first + index] == 0;
        if (is_straight && is_free) {
          for (; frame < last; ++frame) visit(frame, (from + move * shares[frame - before]) * grid);
          position = (from + move * shares[last - first]) * grid;
        } else {
          Segments<1>::Points bend;
          ramps.segments.bends(length, cell, bend);
          for (; frame < last; ++frame) {
            const double along = from + move * shares[frame - before] + bend[frame - before][0];
            position = line.towards(position, std::abs(along) < least ? 0 : along * grid,
                                    line.cap(frame), start);
            visit(frame, position);
          }
        }
        if (frame == first + length) {
          knot += move;
          first = frame;
        }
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
      const double per_step = 1 / line.channel.spacing, base = walk.start.base;
      Real* out = &chunk.at(0, line.column);
      const size_t width = chunk.width;
      if (line.mode == Mode::kAbsolute || line.mode == Mode::kOffset) {
        walk.follow(frames, chunk.horizon, steps, per_step, [=](int frame, double position) {
          out[frame * width] = Real(position + base);
        });
      } else {
        walk.follow(frames, chunk.horizon, steps, per_step, [&](int frame, double position) {
          out[frame * width] = Real(writer.write(position));
        });
      }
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
    std::vector<Point> target;
    std::vector<double> cells;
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
      Segments<1>::Points cells;
      segments.bend({(at ? knots[at - 1].below : 0) + earlier}, {knots[at].below + side},
                    target_of(knots[at]), cells.data());
      for (int index = 0; index < knots[at].length; ++index)
        scratch.cells[knots[at].first + index] = cells[index][0];
      side = earlier;
    }
  }
};

}  // namespace actioncodec2
