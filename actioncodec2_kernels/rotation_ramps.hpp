// Geodesics between knots at fixed frames, as in quantize/rotation_ramps.py.
#pragma once

#include "rotation_steps.hpp"
#include "segments.hpp"

namespace actioncodec2 {

struct RotationRamps : RotationSteps {
  static constexpr const char* kName = "rotation_ramp";

  Segments<3> segments;
  double grid;

  explicit RotationRamps(const Spec& spec)
      : RotationSteps(spec), segments(spec), grid(channels[0].spacing) {}

  int final_frames(const double*, int closed, int) const { return segments.final_frames(closed); }

  template <class Real>
  bool encode(const Chunk<const Real>& chunk, Encoding& out) const {
    return attempt(chunk, out, false) || (axis_cap != kInfinity && attempt(chunk, out, true));
  }

  // With the cheapest cells, or with those that bring every frame closest.
  template <class Real>
  bool attempt(const Chunk<const Real>& chunk, Encoding& out, bool closest) const {
    const Start start = start_of(chunk);
    Reader wanted{*this, start}, got{*this, start};
    Writer writer{*this, start};
    Walk walk{*this};
    std::array<Quaternion, Segments<3>::kLongest> targets;
    std::array<double, Segments<3>::kLongest> radii;
    radii.fill(closest ? 0 : segments.radius);
    Segments<3>::Points flat, cells;
    bool kept = true;
    for (int first = 0, length = 0; kept && first < chunk.horizon; first += length) {
      length = segments.length_at(first, chunk.horizon);
      for (int at = 0; at < length; ++at) {
        targets[at] = wanted.read(gathered(&chunk.at(first + at, 0)));
        flat[at] = so3::log(so3::between(walk.knot, targets[at], left));
        if (!std::isfinite(so3::dot(flat[at], flat[at]))) return false;
        for (double& part : flat[at]) part /= grid;
      }
      choose({flat.data(), radii.data(), length}, closest, cells.data());
      for (int at = 0; at < length; ++at) {
        for (int axis = 0; axis < 3; ++axis) {
          const double reach = round_even(channels[axis].reach / grid);
          cells[at][axis] = clip(cells[at][axis], -reach, reach);
          Cell* frame = out.rows.frame(first + at);
          if (closest) channels[axis].clear(frame);
          channels[axis].put_steps(std::int64_t(cells[at][axis]), frame);
        }
      }
      walk.follow(
          {first, first + length, chunk.horizon}, chunk.horizon,
          [&](int frame) { return cells[frame - first]; },
          [&](int frame, const Quaternion& orientation) {
            so3::Written values = writer.write(orientation);
            for (double& value : values) value = returned(value, out.single_precision);
            kept &= so3::distance(got.read(values), targets[frame - first]) <=
                    tolerance - channels[0].margin / 4;
          });
    }
    return kept;
  }

  struct Walk {
    const RotationRamps& ramps;
    Quaternion knot = so3::kIdentity, reached = so3::kIdentity;

    template <class Cells, class Visit>
    void follow(Frames frames, int horizon, Cells&& cell, Visit&& visit) {
      Segments<3>::Points bend;
      int frame = frames.first;
      for (const int stop = std::min(frames.stop, frames.final); frame < stop;) {
        // A stream may have paused within a segment, for the sake of another column.
        const int first = ramps.segments.final_frames(frame);
        const int length = ramps.segments.length_at(first, horizon);
        ramps.segments.bends(length, [&](int index) { return cell(first + index); }, bend);
        const Vector move = cell(first);
        Quaternion along = knot;
        for (; frame < std::min(first + length, stop); ++frame) {
          const int time = frame - first + 1;
          Vector turn = so3::scaled(move, ramps.segments.shares(length)[time]);
          for (int axis = 0; axis < 3; ++axis)
            turn[axis] = (turn[axis] + bend[time][axis]) * ramps.grid;
          along = so3::compose(knot, so3::exp(turn), ramps.left);
          visit(frame, reached = ramps.towards(reached, along, ramps.cap(frame)));
        }
        if (frame == first + length) knot = along;
      }
      for (; frame < frames.stop; ++frame) visit(frame, reached);
    }
  };

  struct Decoding {
    Walk walk;
    Writer writer;

    template <class Real>
    Decoding(const RotationRamps& kind, const Chunk<Real>& chunk)
        : walk{kind}, writer{kind, kind.start_of(chunk)} {}

    template <class Real>
    bool write(const double* steps, Frames frames, const Chunk<Real>& chunk) {
      if (!std::isfinite(so3::dot(writer.start.origin, writer.start.origin))) return false;
      const RotationRamps& ramps = walk.ramps;
      const auto cell = [&](int frame) {
        Vector turn;
        for (int axis = 0; axis < 3; ++axis)
          turn[axis] = round_even(steps[axis * chunk.horizon + frame] / ramps.grid);
        return turn;
      };
      walk.follow(frames, chunk.horizon, cell, [&](int frame, const Quaternion& orientation) {
        const so3::Written values = writer.write(orientation);
        for (int at = 0; at < count(ramps.columns); ++at)
          chunk.at(frame, ramps.columns[at]) = Real(values[at]);
      });
      return true;
    }
  };

 private:
  // The cells that lead to a corner of the grid's box around the segment's end.
  void choose(const Segments<3>::Target& target, bool closest, Vector* cells) const {
    constexpr double kBias = 1e-9;
    Vector best{};
    std::int64_t least = 0;
    for (int axis = 0; closest && axis < 3; ++axis)
      best[axis] = round_even(target.points[target.length - 1][axis] + kBias);
    for (int index = 0; !closest && index < 8; ++index) {
      Vector corner = target.points[target.length - 1];
      for (int axis = 0; axis < 3; ++axis)
        corner[axis] = std::floor(corner[axis] + kBias) + (index >> (2 - axis) & 1);
      const std::int64_t cost = segments.bend({}, corner, target, nullptr);
      if (index == 0 || cost < least) {
        best = corner;
        least = cost;
      }
    }
    segments.bend({}, best, target, cells);
  }

  Quaternion towards(const Quaternion& before, const Quaternion& along, double most) const {
    if (most == kInfinity && axis_cap == kInfinity) return along;
    const Vector wanted = so3::log(so3::between(before, along, left));
    Vector step = so3::shortened(wanted, most);
    for (double& part : step) part = clip(part, -axis_cap, axis_cap);
    return step == wanted ? along : so3::compose(before, so3::exp(step), left);
  }
};

}  // namespace actioncodec2
