// Error feedback on SO(3), as in quantize/rotation_steps.py.
#pragma once

#include <tuple>

#include "primitive.hpp"
#include "representations.hpp"
#include "turn_search.hpp"

namespace actioncodec2 {

struct RotationSteps : Primitive {
  static constexpr const char* kName = "rotation_step";
  using Quaternion = so3::Quaternion;
  using Vector = so3::Vector;

  std::vector<Channel> channels;
  std::vector<int> columns;
  Mode mode;
  so3::Representation form;
  bool left, second_order, smooth;
  double tolerance, scale;
  std::optional<std::vector<double>> anchor;
  // On the angle of a turn, and on each of its axes.
  double first_cap, later_cap, axis_cap;

  explicit RotationSteps(const Spec& spec)
      : channels(spec.channels),
        columns(spec.integers("columns")),
        mode(Mode(spec.integer("mode"))),
        form(so3::Representation(spec.integer("representation"))),
        left(spec.integer("left")),
        second_order(spec.integer("order") == 2),
        smooth(spec.integer("smooth")),
        tolerance(spec.number("tolerance")),
        scale(spec.number("scale")),
        first_cap(spec.number("first_cap")),
        later_cap(spec.number("later_cap")),
        axis_cap(spec.number("axis_cap")) {
    if (spec.maybe("anchor")) anchor = spec.list("anchor");
    require(count(channels) == 3 && count(columns) == so3::width_of(form) &&
                (!anchor || anchor->size() == columns.size()),
            "bad rotation");
  }

  bool needs_state() const { return !anchor && mode == Mode::kAbsolute; }
  double cap(int frame) const { return frame ? later_cap : first_cap; }

  bool encode(const Input& chunk, Encoding& out) const {
    Vector previous{}, last{};
    const auto greedy = [&](int frame, const Vector& request) {
      previous = choose(request, second_order ? kInfinity : cap(frame), previous, last);
      for (int axis = 0; axis < 3; ++axis)
        if (previous[axis] != 0) last[axis] = previous[axis];
      return previous;
    };
    return put_turns(chunk, out, greedy) || (axis_cap != kInfinity && search(chunk, out));
  }

 protected:
  // Writes the turn that `turn_at` gives for each frame and request. False if one misses.
  template <class TurnAt>
  bool put_turns(const Input& chunk, Encoding& out, TurnAt&& turn_at) const {
    const Start start = start_of(chunk);
    Reader wanted{*this, start}, got{*this, start};
    Writer writer{*this, start};
    Decoder decoder{*this, start.velocity};
    for (int frame = 0; frame < chunk.horizon; ++frame) {
      const Quaternion target = wanted.read(gathered(&chunk.at(frame, 0)));
      const Vector request = so3::log(so3::between(decoder.predicted(), target, left));
      if (!std::isfinite(so3::dot(request, request))) return false;
      const Vector turn = turn_at(frame, request);
      for (int axis = 0; axis < 3; ++axis) channels[axis].put(turn[axis], out.rows.frame(frame));
      so3::Written values = writer.write(decoder.advance(turn, frame));
      for (double& value : values) value = returned(value, out.single_precision);
      if (!(so3::distance(got.read(values), target) <= tolerance - channels[0].margin / 4))
        return false;
    }
    return true;
  }

  // Replaces the cells of a chunk that missed with those that looking ahead finds.
  bool search(const Input& chunk, Encoding& out) const {
    const Start start = start_of(chunk);
    Reader wanted{*this, start};
    std::vector<Quaternion> targets;
    for (int frame = 0; frame < chunk.horizon; ++frame) {
      targets.push_back(wanted.read(gathered(&chunk.at(frame, 0))));
      for (const Channel& channel : channels) channel.clear(out.rows.frame(frame));
    }
    const std::vector<Vector> turns = searched_turns(
        targets, [&](const Vector& aim) { return corners(aim); }, left,
        tolerance - channels[0].margin / 2);
    return !turns.empty() &&
           put_turns(chunk, out, [&](int frame, const Vector&) { return turns[frame]; });
  }

  struct Start {
    Quaternion origin, velocity;
    // The values that the first output stays near.
    so3::Written near;
  };

  so3::Written gathered(const double* row) const {
    so3::Written values{};
    for (int at = 0; at < count(columns); ++at) values[at] = row[columns[at]];
    return values;
  }

  Start start_of(const Setting& chunk) const {
    Start start{so3::kIdentity, so3::kIdentity, so3::write(form, so3::kIdentity, {})};
    if (const double* step = chunk.velocity) {
      start.velocity = so3::exp({step[columns[0]], step[columns[1]], step[columns[2]]});
    }
    if (mode != Mode::kAbsolute) return start;
    if (anchor) std::copy(anchor->begin(), anchor->end(), start.near.begin());
    start.near = so3::scaled(anchor ? start.near : gathered(chunk.state), scale);
    start.origin = so3::read(form, start.near);
    return start;
  }

  // The table's box around a turn.
  std::array<Vector, 8> corners(const Vector& aim) const {
    constexpr double kBias = 1e-13;
    std::array<Vector, 8> box;
    for (int axis = 0; axis < 3; ++axis) {
      const auto [below, above] = channels[axis].around(aim[axis] + kBias, axis_cap);
      for (int index = 0; index < 8; ++index)
        box[index][axis] = index >> (2 - axis) & 1 ? above : below;
    }
    return box;
  }

  // The best corner of the table's box around the request.
  Vector choose(const Vector& request, double longest, const Vector& previous,
                const Vector& last) const {
    const std::array<Vector, 8> box = corners(so3::shortened(request, longest));
    Vector best{};
    std::tuple<bool, bool, bool, int, double> best_rank;
    for (int index = 0; index < 8; ++index) {
      const Vector& corner = box[index];
      bool reverses = false;
      int moving = 0;
      for (int axis = 0; axis < 3; ++axis) {
        reverses |= corner[axis] * last[axis] < 0;
        moving += corner[axis] != 0;
      }
      const double size = so3::dot(corner, corner);
      const double miss =
          size > longest * longest ? kInfinity : so3::norm(so3::minus(corner, request));
      const auto rank = smooth && miss <= tolerance - channels[0].margin
                            ? std::tuple{false, corner != previous, reverses, moving, size}
                            : std::tuple{true, false, false, 0, miss};
      if (index == 0 || rank < best_rank) {
        best = corner;
        best_rank = rank;
      }
    }
    return best;
  }

  // Actions -> orientations relative to the start.
  struct Reader {
    const RotationSteps& part;
    const Start& start;
    Quaternion velocity = start.velocity, orientation = so3::kIdentity;

    Quaternion read(const so3::Written& values) {
      Quaternion turn = so3::read(part.form, so3::scaled(values, part.scale));
      if (part.mode == Mode::kAbsolute) return so3::between(start.origin, turn, part.left);
      if (part.mode == Mode::kOffset) return turn;
      if (part.mode == Mode::kAcceleration)
        turn = velocity = so3::compose(velocity, turn, part.left);
      return orientation = so3::compose(orientation, turn, part.left);
    }
  };

  // Orientations relative to the start -> actions.
  struct Writer {
    const RotationSteps& part;
    Start start;
    so3::Written near = start.near;
    Quaternion velocity = start.velocity, before = so3::kIdentity;

    so3::Written write(const Quaternion& orientation) {
      so3::Written values;
      if (part.mode == Mode::kAbsolute) {
        values = near =
            so3::write(part.form, so3::compose(start.origin, orientation, part.left), near);
      } else if (part.mode == Mode::kOffset) {
        values = near = so3::write(part.form, orientation, near);
      } else {
        const Quaternion step = so3::between(before, orientation, part.left);
        const bool delta = part.mode == Mode::kDelta;
        values =
            so3::write(part.form, delta ? step : so3::between(velocity, step, part.left), near);
        before = orientation;
        velocity = step;
      }
      if (part.scale == 1) return values;
      for (double& value : values) value /= part.scale;
      return values;
    }
  };

  struct Decoder {
    const RotationSteps& part;
    Quaternion velocity, orientation = so3::kIdentity;

    Quaternion predicted() const {
      return part.second_order ? so3::compose(orientation, velocity, part.left) : orientation;
    }
    Quaternion advance(const Vector& step, int frame) {
      Quaternion turn = so3::exp(step);
      if (part.second_order) {
        turn = so3::compose(velocity, turn, part.left);
        if (part.later_cap != kInfinity)
          turn = so3::exp(so3::shortened(so3::log(turn), part.cap(frame)));
        velocity = turn;
      }
      return orientation = so3::compose(orientation, turn, part.left);
    }
  };

 public:
  struct Decoding {
    Writer writer;
    Decoder decoder;

    Decoding(const RotationSteps& kind, const Setting& chunk)
        : writer{kind, kind.start_of(chunk)}, decoder{kind, writer.start.velocity} {}

    bool write(const double* steps, Frames frames, const Output& chunk) {
      if (!std::isfinite(so3::dot(writer.start.origin, writer.start.origin))) return false;
      const std::vector<int>& columns = writer.part.columns;
      for (int frame = frames.first; frame < frames.stop; ++frame) {
        Vector step{steps[frame], steps[chunk.horizon + frame], steps[2 * chunk.horizon + frame]};
        if (frame >= frames.final) {
          step = {};
          decoder.velocity = so3::kIdentity;
        }
        const so3::Written values = writer.write(decoder.advance(step, frame));
        for (int at = 0; at < count(columns); ++at) chunk.at(frame, columns[at]) = values[at];
      }
      return true;
    }
  };
};

}  // namespace actioncodec2
