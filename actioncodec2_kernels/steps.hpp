// Error feedback along a line, for one column, as in quantize/steps.py.
#pragma once

#include "primitive.hpp"

namespace actioncodec2 {

struct Steps : Primitive {
  static constexpr const char* kName = "step";

  Channel channel;
  int column;
  Mode mode;
  bool second_order, smooth;
  // In the column's own units, as are the limits and the caps.
  double tolerance;
  double scale;
  std::optional<double> anchor;
  bool limited;
  double low, high, inset;
  double first_cap, later_cap;
  // One whole turn, or 0 for a column that does not wrap.
  double period;

  // Of the spec's columns, the one at `at`.
  explicit Steps(const Spec& spec, size_t at = 0)
      : channel(spec.channels.at(at)),
        column(spec.integer("columns", at)),
        mode(Mode(spec.integer("mode"))),
        second_order(spec.integer("order") == 2),
        smooth(spec.integer("smooth")),
        tolerance(spec.number("tolerance", at)),
        scale(spec.number("scale", at)),
        anchor(spec.maybe("anchor", at)),
        limited(spec.integer("limited")),
        low(spec.number("low", at)),
        high(spec.number("high", at)),
        inset(spec.number("inset", at)),
        first_cap(spec.number("first_cap", at)),
        later_cap(spec.number("later_cap", at)),
        period(spec.number("period", at)) {}

  bool sums() const { return mode == Mode::kDelta || mode == Mode::kAcceleration; }
  bool fenced() const { return limited && mode != Mode::kVelocity; }
  // Whether the decoder leaves its lines as they are.
  bool is_free() const { return mode != Mode::kVelocity && !limited && later_cap == kInfinity; }
  bool needs_state() const { return !anchor && (mode == Mode::kAbsolute || fenced()); }
  bool allows(double place) const {
    return !limited || !(place < low - inset || place > high + inset);
  }
  // The largest value whose rounding the margin pays for.
  double largest(bool single_precision) const {
    return channel.margin / 2 / (single_precision ? 0x1p-24 : 0x1p-50);
  }
  double cap(int frame) const { return frame ? later_cap : first_cap; }

  bool encode(const Input& chunk, Encoding& out) const {
    const auto [rows, single_precision, unusual] = out;
    const Start start = start_of(chunk);
    if (start.lunges) return false;
    const bool direct =
        channel.even && !second_order && !smooth && !limited && later_cap == kInfinity;
    if (direct && !sums() && !period) {
      return encode_positions(chunk, start, largest(single_precision), rows);
    }
    Checker checker(*this, start, single_precision);
    Decoder decoder(*this, start);
    double last = 0;
    for (int frame = 0; frame < chunk.horizon; ++frame) {
      const double action = chunk.at(frame, column), target = checker.wanted.read(action);
      if (!allows(target + start.origin)) return false;
      const double request = target - decoder.predicted();
      double step = direct
                        ? round_even(target / channel.spacing) * channel.spacing - decoder.position
                        : channel.nearest(request, second_order ? kInfinity : cap(frame));
      if (direct && !(std::abs(step) <= channel.reach)) return false;
      if (smooth && step * last < 0 && std::abs(request) <= tolerance - channel.margin) step = 0;
      if (step != 0) last = step;
      if (!checker.keeps(action, target, decoder.advance(step, frame))) return false;
      channel.put(step, rows.frame(frame));
    }
    return true;
  }

  struct Start {
    double origin;
    // What an action of this mode adds to the trajectory: the origin if absolute, else zero.
    double base;
    double velocity, low, high, period;
    // Returning inside the limits would take a longer step than frame 0 may have.
    bool lunges;
  };

  Start start_of(const Setting& chunk) const {
    Start start{0,          0,         chunk.velocity ? chunk.velocity[column] / scale : 0,
                -kInfinity, kInfinity, period,
                false};
    if (mode == Mode::kAbsolute || fenced()) {
      start.origin = anchor ? *anchor : chunk.state[column];
      if (sums()) start.origin /= scale;
    }
    if (mode == Mode::kAbsolute) start.base = start.origin;
    if (fenced()) {
      start.low = low + inset - start.origin;
      start.high = high - inset - start.origin;
      start.lunges = std::max(start.low, -start.high) > first_cap;
    }
    return start;
  }

  // The next position on the way to `along`, for the kinds whose speed the decoder has to cap.
  double towards(double position, double along, double most, const Start& start) const {
    if (later_cap != kInfinity) along = position + clip(along - position, -most, most);
    return clip(along, start.low, start.high);
  }

  // With nothing to clamp, feedback comes to rounding each position on its own.
  bool encode_positions(const Input& chunk, const Start& start, double most_value,
                        CellRows rows) const {
    const double most = channel.reach / channel.spacing;
    double before = 0;
    for (int frame = 0; frame < chunk.horizon; ++frame) {
      const double action = chunk.at(frame, column);
      const double position = round_even((action - start.base) / channel.spacing);
      if (!(std::abs(position - before) <= most && std::abs(action) <= most_value)) return false;
      channel.put_steps(std::int64_t(position - before), rows.frame(frame));
      before = position;
    }
    return true;
  }

  // Actions -> positions.
  struct Reader {
    Mode mode;
    const Start& start;
    double gained = 0, position = 0, wrapped = 0, turns = 0;

    Reader(Mode kind, const Start& from) : mode(kind), start(from) {}
    double short_way(double move) const {
      return start.period ? move - start.period * round_even(move / start.period) : move;
    }
    double read(double action) {
      if (mode == Mode::kAcceleration) return position += start.velocity + (gained += action);
      if (mode == Mode::kDelta) return position += short_way(action);
      const double place = action - start.base;
      if (!start.period) return place;
      turns += round_even((place - std::exchange(wrapped, place)) / start.period);
      return place - start.period * turns;
    }
  };

  // Positions -> actions.
  struct Writer {
    const Steps& line;
    double base, velocity, before = 0;

    Writer(const Steps& column, const Start& start)
        : line(column), base(start.base), velocity(start.velocity) {}
    double write(double position) {
      const Mode mode = line.mode;
      if (mode == Mode::kAbsolute || mode == Mode::kOffset) return position + base;
      // Only the output is clipped, so that the position stays on a grid that holds zero.
      if (mode == Mode::kVelocity) {
        return clip(position, std::min(line.low + line.inset, 0.0),
                    std::max(line.high - line.inset, 0.0));
      }
      const double step = position - before, change = step - velocity;
      before = position;
      velocity = step;
      return mode == Mode::kDelta ? step : change;
    }
  };

  // Whether decoded positions, as the caller will get them, keep the tolerance frame after frame.
  struct Checker {
    const Steps& column;
    bool single_precision;
    Reader wanted, got;
    Writer writer;

    Checker(const Steps& line, const Start& start, bool single)
        : column(line),
          single_precision(single),
          wanted(line.mode, start),
          got(line.mode, start),
          writer(line, start) {}
    bool keeps(double action, double target, double position) {
      const double margin = column.channel.margin;
      if (!(std::abs(target - position) <= column.tolerance - 0.75 * margin)) return false;
      if (!column.sums()) {
        // An angle that wraps is returned whole turns away from where it was given.
        const double most = column.largest(single_precision);
        return std::abs(action) <= most &&
               (!column.period || std::abs(writer.write(position)) <= most);
      }
      const double drift = got.read(returned(writer.write(position), single_precision)) - position;
      return std::abs(got.short_way(drift)) <= margin / 2;
    }
  };

  struct Decoder {
    const Steps& column;
    double low, high, velocity, position = 0;

    Decoder(const Steps& line, const Start& start)
        : column(line), low(start.low), high(start.high), velocity(start.velocity) {}
    double predicted() const { return column.second_order ? position + velocity : position; }
    double advance(double step, int frame) {
      if (column.second_order) {
        step = velocity = clip(velocity + step, -column.cap(frame), column.cap(frame));
      }
      return position = clip(position + step, low, high);
    }
  };

  struct Decoding {
    const Steps& line;
    Start start;
    Writer writer;
    Decoder decoder;

    Decoding(const Steps& kind, const Setting& chunk)
        : line(kind), start(kind.start_of(chunk)), writer(kind, start), decoder(kind, start) {}

    bool write(const double* steps, Frames frames, const Output& chunk) {
      const auto [first, stop, final] = frames;
      if (!line.second_order && !line.limited && !line.sums() && final >= stop) {
        double position = decoder.position;
        for (int frame = first; frame < stop; ++frame) {
          chunk.at(frame, line.column) = (position += steps[frame]) + start.base;
        }
        decoder.position = position;
        return true;
      }
      for (int frame = first; frame < stop; ++frame) {
        if (frame >= final) decoder.velocity = 0;
        if (frame >= final && line.mode == Mode::kVelocity) decoder.position = 0;
        const double position = decoder.advance(frame < final ? steps[frame] : 0, frame);
        chunk.at(frame, line.column) = writer.write(position);
      }
      return !start.lunges;
    }
  };
};

}  // namespace actioncodec2
