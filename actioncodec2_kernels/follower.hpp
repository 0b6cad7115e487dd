// One tick of an executor: a step towards a pose, within bounds, as in control/follower.py.
#pragma once

#include "primitive.hpp"
#include "representations.hpp"

namespace actioncodec2 {

class Follower {
 public:
  // The rows of a state, each with a number for every column.
  enum Row { kCommand, kPose, kStep, kGap, kLag, kClamped, kRows };

  Follower(const std::vector<Spec>& specs, size_t width, bool single_precision)
      : width_(width), single_precision_(single_precision) {
    for (const Spec& spec : specs) {
      const std::vector<int> columns = spec.integers("columns");
      for (const int column : columns) require(size_t(column) < width, "bad column");
      if (spec.kind == "turn") {
        turns_.emplace_back(spec);
        continue;
      }
      for (size_t at = 0; at < columns.size(); ++at) lines_.emplace_back(spec, at);
    }
  }

  size_t width() const { return width_; }

  // Notes how far the poses `ours` lie from `theirs`, for the ticks that follow to fade out.
  void switch_plans(double* state, const double* ours, const double* theirs) const {
    std::fill_n(state + kLag * width_, width_, 0.0);
    double* gap = state + kGap * width_;
    for (const Line& line : lines_) gap[line.column] = line.gap(ours, theirs);
    for (const Turn& turn : turns_) turn.set(gap, turn.gap(ours, theirs));
  }

  // Keeps a blend between `target`, the old plan's pose `other` and the present pose.
  void narrow_gap(double* state, const double* other, const double* target, double fade) const {
    const double* pose = state + kPose * width_;
    const auto narrow = [&](int column, double here, double there) {
      double& gap = state[kGap * width_ + column];
      gap = clip(gap, std::min({here, there, 0.0}) / fade, std::max({here, there, 0.0}) / fade);
    };
    for (const Line& line : lines_)
      narrow(line.column, line.gap(pose, target), line.gap(other, target));
    for (const Turn& turn : turns_) {
      const Vector here = turn.gap(pose, target), there = turn.gap(other, target);
      for (int axis = 0; axis < 3; ++axis) narrow(turn.columns[axis], here[axis], there[axis]);
    }
  }

  // With a null target, it holds. `fence` is (2, width). True if any column was clamped.
  bool step(double* state, const double* target, double fade, const double* fence) const {
    for (const Line& line : lines_) step(line, state, target, fade, fence);
    for (const Turn& turn : turns_) step(turn, state, target, fade);
    const double* clamped = state + kClamped * width_;
    return std::any_of(clamped, clamped + width_, [](double flag) { return flag != 0; });
  }

 private:
  using Vector = so3::Vector;
  using Quaternion = so3::Quaternion;
  // In tolerances: a step that is only rounding, and a miss that counts as a clamp.
  static constexpr double kStill = 1e-3, kMiss = 1e-2;
  static constexpr double kEndless = 1e100;

  struct Bounded {
    Mode mode;
    double tolerance, noise, change;

    Bounded(const Spec& spec, size_t at)
        : mode(Mode(spec.integer("mode", at))),
          tolerance(spec.number("tolerance", at)),
          noise(spec.number("noise", at)),
          change(spec.number("change", at)) {}
    bool sums() const { return mode == Mode::kDelta || mode == Mode::kAcceleration; }
  };

  struct Line : Bounded {
    int column;
    double back, forth;

    Line(const Spec& spec, size_t at)
        : Bounded(spec, at),
          column(spec.integer("columns", at)),
          back(spec.number("back", at)),
          forth(spec.number("forth", at)) {}
    double gap(const double* ours, const double* theirs) const {
      const double apart = ours[column] - theirs[column];
      return apart - clip(apart, -noise, noise);
    }
  };

  struct Turn : Bounded {
    std::vector<int> columns;
    so3::Representation form;
    bool left;
    double scale, speed;
    std::vector<double> low, high;

    explicit Turn(const Spec& spec)
        : Bounded(spec, 0),
          columns(spec.integers("columns")),
          form(so3::Representation(spec.integer("representation"))),
          left(spec.integer("left")),
          scale(spec.number("scale")),
          speed(spec.number("speed")),
          low(spec.list("low")),
          high(spec.list("high")) {
      require(count(columns) == so3::width_of(form) && low.size() == columns.size() &&
                  high.size() == columns.size(),
              "bad rotation");
    }
    Vector get(const double* row) const {
      return {row[columns[0]], row[columns[1]], row[columns[2]]};
    }
    void set(double* row, const Vector& vector) const {
      for (int axis = 0; axis < 3; ++axis) row[columns[axis]] = vector[axis];
    }
    Vector gap(const double* ours, const double* theirs) const {
      const Vector apart = so3::log(so3::between(so3::exp(get(theirs)), so3::exp(get(ours)), left));
      return so3::minus(apart, so3::shortened(apart, noise));
    }
  };

  // The longest step after which steps that shrink by `change` each tick end within `room`.
  static double stoppable(double room, double change) {
    room = clip(room, 0.0, kEndless);
    const double more = std::floor((std::sqrt(1 + 8 * room / change) - 1) / 2);
    return room / (more + 1) + change * more / 2;
  }

  void step(const Line& line, double* state, const double* target, double fade,
            const double* fence) const {
    const auto own = [&](Row row) -> double& { return state[row * width_ + line.column]; };
    const double pose = own(kPose), before = own(kStep), lag = target ? own(kLag) : 0;
    const double low = fence[line.column], high = fence[width_ + line.column];
    const double rest = line.mode == Mode::kVelocity ? 0 : pose;
    const double wanted = target ? target[line.column] + own(kGap) * fade : rest;
    const double aim = target ? clip(wanted, low, high) : rest;
    const double braking = std::sqrt(line.change * std::abs(lag));
    double step = aim - pose - (lag - clip(lag, -braking, braking));
    step = clip(clip(step, before - line.change, before + line.change), line.back, line.forth);
    step = clip(step, -stoppable(pose - low, line.change), stoppable(high - pose, line.change));
    double reached = step == aim - pose ? aim : pose + step;
    own(kClamped) = std::abs(wanted - reached) > kMiss * line.tolerance;
    own(kCommand) = reached;
    if (line.sums()) {
      const double base = line.mode == Mode::kAcceleration ? before : 0;
      if (std::abs(step) < kStill * line.tolerance) step = 0;
      own(kCommand) = returned(step - base, single_precision_);
      step = base + own(kCommand);
      reached = pose + step;
    }
    own(kPose) = reached;
    own(kStep) = step;
    own(kLag) = aim - reached;
  }

  void step(const Turn& turn, double* state, const double* target, double fade) const {
    const auto row = [&](Row which) { return state + which * width_; };
    const Vector before = turn.get(row(kStep)), lag = target ? turn.get(row(kLag)) : Vector{};
    const Quaternion pose = so3::exp(turn.get(row(kPose)));
    const Quaternion wanted =
        target ? so3::compose(so3::exp(turn.get(target)),
                              so3::exp(so3::scaled(turn.get(row(kGap)), fade)), turn.left)
               : pose;
    Vector step = so3::log(so3::between(pose, wanted, turn.left));
    if (turn.mode == Mode::kAcceleration) {
      const double braking = std::sqrt(turn.change * so3::norm(lag));
      step = so3::minus(step, so3::minus(lag, so3::shortened(lag, braking)));
      step = so3::minus(before, so3::shortened(so3::minus(before, step), turn.change));
    }
    step = so3::shortened(step, turn.speed);
    if (so3::norm(step) < kStill * turn.tolerance) step = {};
    Quaternion reached = so3::compose(pose, so3::exp(step), turn.left);
    if (turn.sums()) {
      const Quaternion sent = send_increment(turn, row(kCommand), before, step);
      reached = so3::compose(pose, sent, turn.left);
      step = so3::log(sent);
    } else if (step != Vector{}) {
      so3::Written near{};
      for (int at = 0; at < count(turn.columns); ++at)
        near[at] = row(kCommand)[turn.columns[at]] * turn.scale;
      const so3::Written values = so3::write(turn.form, reached, near);
      for (int at = 0; at < count(turn.columns); ++at)
        row(kCommand)[turn.columns[at]] = values[at] / turn.scale;
    }
    const Vector behind = so3::log(so3::between(reached, wanted, turn.left));
    for (const int column : turn.columns)
      row(kClamped)[column] = so3::norm(behind) > kMiss * turn.tolerance;
    turn.set(row(kPose), so3::log(reached));
    turn.set(row(kStep), step);
    turn.set(row(kLag), behind);
  }

  // Writes the command for a step, and returns the step that it makes once it is rounded.
  Quaternion send_increment(const Turn& turn, double* command, const Vector& before,
                            const Vector& step) const {
    const Quaternion base = turn.mode == Mode::kDelta ? so3::kIdentity : so3::exp(before);
    so3::Written values = so3::write(turn.form, so3::between(base, so3::exp(step), turn.left),
                                     so3::write(turn.form, so3::kIdentity, {}));
    for (int at = 0; at < count(turn.columns); ++at) {
      const double value = clip(values[at] / turn.scale, turn.low[at], turn.high[at]);
      values[at] = (command[turn.columns[at]] = returned(value, single_precision_)) * turn.scale;
    }
    return so3::compose(base, so3::read(turn.form, values), turn.left);
  }

  size_t width_;
  bool single_precision_;
  std::vector<Line> lines_;
  std::vector<Turn> turns_;
};

}  // namespace actioncodec2
