// The segments of a ramp, with the arithmetic of quantize/segments.py in the same order.
#pragma once

#include <array>

#include "packs.hpp"
#include "primitive.hpp"

namespace actioncodec2 {

// Positions are in steps of the grid, on `kAxes` axes.
template <size_t kAxes>
class Segments {
 public:
  static constexpr int kLongest = 32;

  // What a segment is to follow. For each of its frames: a point, and the square of a radius.
  struct Target {
    const double* points;
    const double* squared_radii;
    int length;
  };

  // A point in each lane.
  template <class P>
  struct Places {
    typename P::Reals axes[kAxes];
  };

  const int spacing;
  const double radius;
  // The square of `radius`, for every frame.
  std::array<double, kLongest> squared_radii;

  explicit Segments(const Spec& spec, size_t column = 0)
      : spacing(spec.integer("spacing")),
        radius(spec.number("radius", column)),
        weight_(spec.number("weight")),
        knot_price_{spec.number("prices", 0), spec.number("prices", 1)},
        correction_price_{spec.number("prices", 2), spec.number("prices", 3)} {
    require(spacing >= 1 && spacing <= kLongest, "bad ramps");
    squared_radii.fill(radius * radius);
    for (int length = 0; length <= spacing; ++length) shapes_.emplace_back(length);
  }

  // The length of the segment that starts at frame `first`.
  int length_at(int first, int horizon) const {
    return first ? std::min(spacing, horizon - first) : 1;
  }
  int final_frames(int closed) const { return closed ? closed - (closed - 1) % spacing : 0; }

  // By time, how far along a segment of this length it is.
  const double* shares(int length) const { return shapes_[length].shares.data(); }

  // On one axis, by time from 0 on: how far a segment's corrections move it off the straight line.
  // A value is a double, or a pack of them.
  template <class Value>
  ACTIONCODEC2_INLINE void bends(int length, const Value* cells, Value* bend) const {
    bend[0] = bend[length] = Value{};
    for (const Halving& line : shapes_[length].halvings) {
      const Value &low = bend[line.low], &high = bend[line.high];
      bend[line.middle] = low + (high - low) * line.share + *++cells;
    }
  }

  // Tries a pair of knots in each lane, and adds to `costs` what it takes to get from one to the
  // other, or infinity. Costs are whole numbers. If any lane needs a correction, it returns true,
  // and has written cell c's at corrections[(c * kAxes + axis) * stride + lane].
  template <class P>
  ACTIONCODEC2_INLINE bool bend(const Places<P>& before, const Places<P>& after,
                                const Target& target, typename P::Reals& costs, double* corrections,
                                int stride) const {
    using Mask = typename P::Mask;
    const int length = target.length;
    const typename P::Reals square = squared_gap(target, length, after);
    costs += P::widened(error<P>(square)) + price(minus(after, before), knot_price_);
    costs += P::where(Mask(square > target.squared_radii[length - 1]), P::all(kInfinity));
    const Mask is_bent = line(before, after, 0, length, target, Mask(costs < kInfinity), costs);
    if (!P::any(is_bent)) return false;

    Places<P> path[kLongest + 1];
    Mask missed[kLongest];
    path[0] = before;
    path[length] = after;
    int cell = 0;
    for (const auto [low, middle, high, parent, share] : shapes_[length].halvings) {
      const Mask misses = missed[cell] =
          cell ? line(path[low], path[high], low, high, target, missed[parent], costs) : is_bent;
      ++cell;
      Places<P> correction;
      for (size_t axis = 0; axis < kAxes; ++axis) {
        const auto from = path[low].axes[axis], on = from + (path[high].axes[axis] - from) * share;
        const double wanted = target.points[(middle - 1) * kAxes + axis];
        correction.axes[axis] = P::where(misses, P::rounded(wanted - on));
        path[middle].axes[axis] = on + correction.axes[axis];
        P::store(correction.axes[axis], corrections + (cell * kAxes + axis) * stride);
      }
      const auto errors = P::widened(error<P>(squared_gap(target, middle, path[middle])));
      costs += P::where(misses, price(correction, correction_price_) + errors);
    }
    return true;
  }

 private:
  static constexpr double kLargestError = 1024;

  // For a cell that is not zero, and for each binary digit after its first.
  struct Price {
    double base, digit;
  };

  struct Halving {
    // `parent` is the halving that made this line.
    int low, middle, high, parent;
    double share;
  };

  // What all segments of one length share.
  struct Shape {
    std::vector<Halving> halvings;
    // By time, how far along the segment it is.
    std::array<double, kLongest + 1> shares{};

    explicit Shape(int length) {
      const auto halve = [&](int low, int high, int parent) {
        const int middle = (low + high) / 2;
        if (middle > low)
          halvings.push_back({low, middle, high, parent, double(middle - low) / (high - low)});
      };
      halve(0, length, 0);
      for (int next = 0; next < count(halvings); ++next) {
        const Halving whole = halvings[next];
        halve(whole.low, whole.middle, next);
        halve(whole.middle, whole.high, next);
      }
      for (int time = 1; time <= length; ++time) shares[time] = double(time) / length;
    }
  };

  template <class P>
  ACTIONCODEC2_INLINE static Places<P> minus(const Places<P>& a, const Places<P>& b) {
    Places<P> gap;
    for (size_t axis = 0; axis < kAxes; ++axis) gap.axes[axis] = a.axes[axis] - b.axes[axis];
    return gap;
  }

  template <class P>
  ACTIONCODEC2_INLINE static typename P::Reals squared_gap(const Target& target, int time,
                                                           const Places<P>& places) {
    typename P::Reals total{};
    for (size_t axis = 0; axis < kAxes; ++axis) {
      const auto gap = target.points[(time - 1) * kAxes + axis] - places.axes[axis];
      total = axis ? total + gap * gap : gap * gap;
    }
    return total;
  }

  template <class P>
  ACTIONCODEC2_INLINE typename P::Integers error(const typename P::Reals& square) const {
    return P::truncated(P::min(square * weight_, P::all(kLargestError)));
  }

  template <class P>
  ACTIONCODEC2_INLINE static typename P::Reals price(const Places<P>& cell, Price each) {
    typename P::Reals total{};
    for (const auto& steps : cell.axes)
      total += P::where(typename P::Mask(steps != 0), each.base + each.digit * P::exponent(steps));
    return total;
  }

  // Of the lanes that are `drawn`, those whose line misses a frame strictly between two times. The
  // others have the errors of those frames added to their costs.
  template <class P>
  ACTIONCODEC2_INLINE typename P::Mask line(const Places<P>& from, const Places<P>& to, int low,
                                            int high, const Target& target,
                                            const typename P::Mask& drawn,
                                            typename P::Reals& costs) const {
    const double* along = shares(high - low);
    const Places<P> move = minus(to, from);
    typename P::Integers errors{};
    typename P::Mask misses{};
    for (int time = low + 1; time < high; ++time) {
      Places<P> on;
      for (size_t axis = 0; axis < kAxes; ++axis)
        on.axes[axis] = from.axes[axis] + move.axes[axis] * along[time - low];
      const typename P::Reals square = squared_gap(target, time, on);
      misses |= typename P::Mask(square > target.squared_radii[time - 1]);
      errors += error<P>(square);
    }
    costs += P::where(drawn & ~misses, P::widened(errors));
    return drawn & misses;
  }

  double weight_;
  Price knot_price_, correction_price_;
  std::vector<Shape> shapes_;
};

}  // namespace actioncodec2
