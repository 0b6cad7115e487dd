// Choosing one column's knots by Viterbi's algorithm, as in quantize/ramps.py.
#pragma once

#include "segments.hpp"

namespace actioncodec2 {

class KnotSearch {
 public:
  // By frame, which the caller fills in: the position in steps of the grid, and the square of how
  // near a line must stay to it. `target` has room for a pack past the horizon.
  std::vector<double> target, squared_radii;

  void start(int horizon) {
    horizon_ = horizon;
    grow(target, horizon + kPairs);
    grow(squared_radii, horizon);
    grow(knots_, horizon);
    grow(corrections_, horizon * kPairs);
  }

  // Calls put(frame, cell) for every knot, and for every correction that is not zero. Ties go to
  // the lower point. With `is_even`, all radii are the segments' own.
  template <class P, class Put>
  ACTIONCODEC2_INLINE void choose(const Segments<1>& segments, bool is_even, Put&& put) {
    // By pair: whether it starts above the knot before, and whether it ends above this one.
    static constexpr double kStarts[kPairs] = {0, 1, 0, 1}, kEnds[kPairs] = {0, 0, 1, 1};
    Knot* knot = knots_.data();
    double below = 0, costs[2] = {0, kInfinity};
    for (int first = 0, length; first < horizon_; first += length, ++knot) {
      length = segments.length_at(first, horizon_);
      const double* radii = is_even ? segments.squared_radii.data() : &squared_radii[first];
      const double end = target[first + length - 1], nearest = round_even(end);
      const double next = nearest - (nearest > end);
      double totals[kPairs];
      unsigned bent = 0;
      for (int pair = 0; pair < kPairs; pair += P::kLanes) {
        const auto starts = P::load(kStarts + pair);
        auto total = starts > 0 ? P::all(costs[1]) : P::all(costs[0]);
        const bool bends = segments.bend<P>({{below + starts}}, {{next + P::load(kEnds + pair)}},
                                            {&target[first], radii, length}, total,
                                            &corrections_[first * kPairs + pair], kPairs);
        bent |= bends * ((1u << P::kLanes) - 1) << pair;
        P::store(total, totals + pair);
      }
      *knot = {next - below, first, length, bent, {totals[1] < totals[0], totals[3] < totals[2]}};
      costs[0] = std::min(totals[0], totals[1]);
      costs[1] = std::min(totals[2], totals[3]);
      below = next;
    }
    for (int side = costs[1] < costs[0]; knot != knots_.data();) {
      --knot;
      const int earlier = knot->comes_from_above[side], pair = 2 * side + earlier;
      put(knot->first, knot->move + (side - earlier));
      for (int at = 1; knot->bent >> pair & 1 && at < knot->length; ++at) {
        const int frame = knot->first + at;
        if (const double cell = corrections_[frame * kPairs + pair]) put(frame, cell);
      }
      side = earlier;
    }
  }

 private:
  // A knot lies on the grid point just below the target, or on the one above.
  static constexpr int kPairs = 4;

  struct Knot {
    // From the lower point of the knot before to the lower point of this one.
    double move;
    int first, length;
    // A bit for each pair whose corrections were written.
    unsigned bent;
    bool comes_from_above[2];
  };

  int horizon_ = 0;
  std::vector<Knot> knots_;
  // By (frame, pair).
  std::vector<double> corrections_;
};

}  // namespace actioncodec2
