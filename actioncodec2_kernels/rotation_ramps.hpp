// Geodesics between knots at fixed frames, as in quantize/rotation_ramps.py.
#pragma once

#include "rotation_steps.hpp"
#include "segments.hpp"

namespace actioncodec2 {

struct RotationRamps : RotationSteps {
  static constexpr const char* kName = "rotation_ramp";

  static constexpr int kLongest = Segments<3>::kLongest;

  struct Segment {
    int first, length;
    double cells[3][kLongest];
  };

  Segments<3> segments;
  double grid;
  bool has_avx2 = uses_avx2();

  explicit RotationRamps(const Spec& spec)
      : RotationSteps(spec), segments(spec), grid(channels[0].spacing) {}

  int final_frames(const double*, int closed, int) const { return segments.final_frames(closed); }

  bool encode(const Input& chunk, Encoding& out) const {
    const bool may_skip = mode != Mode::kAcceleration && scale > 1e-20 && scale < 1e20;
    return (may_skip && attempt(chunk, out, Attempt::kQuick)) ||
           attempt(chunk, out, Attempt::kCheapest) ||
           (axis_cap != kInfinity && attempt(chunk, out, Attempt::kClosest));
  }

  struct Walk {
    const RotationRamps& ramps;
    Quaternion knot = so3::kIdentity, reached = so3::kIdentity;

    // Calls visit(frame, orientation) for the segment's frames from `frame` to before `stop`.
    template <class Visit>
    void follow(const Segment& segment, int frame, int stop, Visit&& visit) {
      const auto& [first, length, cells] = segment;
      double bend[3][kLongest + 1];
      for (int axis = 0; axis < 3; ++axis) ramps.segments.bends(length, cells[axis], bend[axis]);
      const double* shares = ramps.segments.shares(length);
      Quaternion along = knot;
      for (; frame < stop; ++frame) {
        const int time = frame - first + 1;
        Vector turn;
        for (int axis = 0; axis < 3; ++axis)
          turn[axis] = (cells[axis][0] * shares[time] + bend[axis][time]) * ramps.grid;
        along = so3::compose(knot, so3::exp(turn), ramps.left);
        visit(frame, reached = ramps.towards(reached, along, ramps.cap(frame)));
      }
      if (stop == first + length) knot = along;
    }
  };

  struct Decoding {
    Walk walk;
    Writer writer;

    Decoding(const RotationRamps& kind, const Setting& chunk)
        : walk{kind}, writer{kind, kind.start_of(chunk)} {}

    __attribute__((flatten)) bool write(const double* steps, Frames frames, const Output& chunk) {
      if (!std::isfinite(so3::dot(writer.start.origin, writer.start.origin))) return false;
      const RotationRamps& ramps = walk.ramps;
      const auto put = [&](int frame, const Quaternion& orientation) {
        const so3::Written values = writer.write(orientation);
        for (int at = 0; at < count(ramps.columns); ++at)
          chunk.at(frame, ramps.columns[at]) = values[at];
      };
      Segment segment;
      int frame = frames.first;
      // A stream may have paused within a segment, for the sake of another column.
      segment.first = ramps.segments.final_frames(frame);
      for (const int stop = std::min(frames.stop, frames.final); frame < stop;
           segment.first = frame) {
        segment.length = ramps.segments.length_at(segment.first, chunk.horizon);
        for (int axis = 0; axis < 3; ++axis) {
          const double* own = steps + axis * chunk.horizon + segment.first;
          for (int at = 0; at < segment.length; ++at)
            segment.cells[axis][at] = round_even(own[at] / ramps.grid);
        }
        const int last = std::min(segment.first + segment.length, stop);
        walk.follow(segment, std::exchange(frame, last), last, put);
      }
      for (; frame < frames.stop; ++frame) put(frame, walk.reached);
      return true;
    }
  };

 private:
  // The cheapest cells, or those that bring every frame closest. A quick attempt has the cheapest
  // too, but does not write them out as actions, and gives up if rounding those could matter.
  enum class Attempt { kQuick, kCheapest, kClosest };

  bool attempt(const Input& chunk, Encoding& out, Attempt kind) const {
    const Start start = start_of(chunk);
    Reader wanted{*this, start}, got{*this, start};
    Writer writer{*this, start};
    Walk walk{*this};
    Quaternion targets[kLongest];
    double flat[kLongest * 3];
    Segment segment;
    int& first = segment.first;
    const double allowed = tolerance - channels[0].margin / 4, size = so3::norm(start.near);
    bool kept = true;
    const auto check = [&](int frame, const Quaternion& orientation) {
      const Quaternion& target = targets[frame - first];
      if (kind == Attempt::kQuick) {
        const Quaternion miss = so3::between(orientation, target, false);
        kept &= so3::is_surely_within(miss, allowed - most_rounding(size, frame));
        return;
      }
      so3::Written values = writer.write(orientation);
      for (double& value : values) value = returned(value, out.single_precision);
      kept &= so3::distance(got.read(values), target) <= allowed;
    };
    for (first = 0; kept && first < chunk.horizon; first += segment.length) {
      segment.length = segments.length_at(first, chunk.horizon);
      for (int at = 0; at < segment.length; ++at) {
        targets[at] = wanted.read(gathered(&chunk.at(first + at, 0)));
        const Vector turn = so3::log(so3::between(walk.knot, targets[at], left));
        if (!std::isfinite(so3::dot(turn, turn))) return false;
        for (int axis = 0; axis < 3; ++axis) flat[3 * at + axis] = turn[axis] / grid;
      }
      choose(flat, kind == Attempt::kClosest, segment);
      for (int axis = 0; axis < 3; ++axis) {
        const double reach = round_even(channels[axis].reach / grid);
        for (int at = 0; at < segment.length; ++at) {
          double& cell = segment.cells[axis][at];
          Cell* frame = out.rows.frame(first + at);
          if (kind == Attempt::kClosest) channels[axis].clear(frame);
          if (cell == 0) continue;
          cell = clip(cell, -reach, reach);
          channels[axis].put_steps(std::int64_t(cell), frame);
        }
      }
      walk.follow(segment, first, first + segment.length, check);
    }
    return kept;
  }

  // In radians, the most that rounding the actions to float32 can have turned this frame, with room
  // to spare. Angles start out with this `size`, and each is at most a half turn from the one
  // before. An increment is at most a half turn, and its error stays.
  double most_rounding(double size, int frame) const {
    const bool grows = mode == Mode::kDelta || so3::width_of(form) == 3;
    return (grows ? 2 * size + 10 * (frame + 1) : 10) * 0x1p-23;
  }

  // The cells that lead to a corner of the grid's box around the segment's end. `flat` is
  // (length, 3).
  void choose(const double* flat, bool closest, Segment& segment) const {
#ifdef ACTIONCODEC2_AVX2
    if (has_avx2) return choose_with_avx2(flat, closest, segment);
#endif
    choose_with<PortablePacks>(flat, closest, segment);
  }

#ifdef ACTIONCODEC2_AVX2
  ACTIONCODEC2_AVX2 void choose_with_avx2(const double* flat, bool closest,
                                          Segment& segment) const {
    choose_with<Avx2Packs>(flat, closest, segment);
  }
#endif

  template <class P>
  ACTIONCODEC2_INLINE void choose_with(const double* flat, bool closest, Segment& segment) const {
    constexpr double kBias = 1e-9;
    constexpr int kCorners = 8;
    const int length = segment.length;
    static constexpr double kBox[3][kCorners] = {
        {0, 0, 0, 0, 1, 1, 1, 1}, {0, 0, 1, 1, 0, 0, 1, 1}, {0, 1, 0, 1, 0, 1, 0, 1}};
    // The closest cells correct every frame, and end on the one corner that is nearest.
    double exact[kLongest], costs[kCorners], corrections[kLongest * 3 * kCorners];
    if (closest) *std::fill_n(exact, length - 1, 0.0) = kInfinity;
    const Segments<3>::Target target{flat, closest ? exact : segments.squared_radii.data(), length};
    Vector lowest;
    for (int axis = 0; axis < 3; ++axis) {
      const double end = flat[3 * (length - 1) + axis] + kBias;
      lowest[axis] = closest ? round_even(end) : std::floor(end);
    }
    const int tried = closest ? 1 : kCorners;
    bool is_bent[kCorners / P::kLanes];
    for (int first = 0; first < tried; first += P::kLanes) {
      Segments<3>::Places<P> corners;
      for (int axis = 0; axis < 3; ++axis)
        corners.axes[axis] = lowest[axis] + P::load(kBox[axis] + first);
      typename P::Reals cost{};
      is_bent[first / P::kLanes] =
          segments.bend<P>({}, corners, target, cost, corrections + first, kCorners);
      P::store(cost, costs + first);
    }
    const size_t best = std::min_element(costs, costs + tried) - costs;
    for (int axis = 0; axis < 3; ++axis) {
      segment.cells[axis][0] = lowest[axis] + kBox[axis][best];
      for (int at = 1; at < length; ++at) {
        const int place = (at * 3 + axis) * kCorners + int(best);
        segment.cells[axis][at] = is_bent[best / P::kLanes] ? corrections[place] : 0;
      }
    }
  }

  Quaternion towards(const Quaternion& before, const Quaternion& along, double most) const {
    if (most == kInfinity && axis_cap == kInfinity) return along;
    const Quaternion turn = so3::between(before, along, left);
    if (so3::is_surely_within(turn, std::min(most, axis_cap))) return along;
    const Vector wanted = so3::log(turn);
    Vector step = so3::shortened(wanted, most);
    for (double& part : step) part = clip(part, -axis_cap, axis_cap);
    return step == wanted ? along : so3::compose(before, so3::exp(step), left);
  }
};

}  // namespace actioncodec2
