// Choosing one channel's waypoints, as in quantize/point_search.py.
#pragma once

#include <array>

#include "channel.hpp"

namespace actioncodec2 {

constexpr int kMaxSegment = 64;

// In grid steps: the largest move of a segment, and of frame 0 and of each later frame.
struct PointBounds {
  double reach, first_speed, later_speed;
};

class PointSearch {
 public:
  // By time, from 0 to the horizon: the position in grid steps, which the caller fills in.
  std::vector<double> target;
  // By time: whether there is a point, and its move.
  std::vector<std::uint8_t> stated;
  std::vector<double> moves;

  void measure_segments(int longest, const PointBounds& bounds) {
    static const auto kInverses = [] {
      std::array<double, kMaxSegment + 1> inverses{};
      for (int n = 1; n <= kMaxSegment; ++n) inverses[n] = 1.0 / n;
      return inverses;
    }();
    const int times = count(target);
    longest_ = longest;
    stated.assign(times, 0);
    moves.resize(times);
    floors_.resize(times);
    for (int time = 0; time < times; ++time) floors_[time] = std::floor(target[time]);
    lengths_.resize(2 * times);
    segments_.resize(size_t(4) * times * longest);
    for (int end = 2; end < 2 * times; ++end) {
      const int time = end / 2, most = std::min(longest, time);
      const double place = floors_[time] + end % 2;
      double low = -kInfinity, high = kInfinity, squares = 0, moments = 0, weight = 0;
      std::int32_t* costs = &segments_[size_t(end) * 2 * longest];
      int back = 0;
      for (; back < most; ++back) {
        const double gap = target[time - back] - place;
        if (back) {
          low = std::max(low, (gap - 1) * kInverses[back]);
          high = std::min(high, (gap + 1) * kInverses[back]);
          if (low > high) break;
        }
        squares += gap * gap;
        moments += back * gap;
        weight += back * back;
        const int start = time - back - 1;
        const double speed = start  ? bounds.later_speed
                             : back ? std::min(bounds.first_speed, bounds.later_speed)
                                    : bounds.first_speed;
        for (int side = 0; side < 2; ++side) {
          const double rise = floors_[start] + side - place, slope = rise * kInverses[back + 1];
          const bool fits = (slope >= low) & (slope <= high) & (std::abs(slope) <= speed) &
                            (std::abs(rise) <= bounds.reach);
          const double error = squares + slope * (slope * weight - 2 * moments);
          *costs++ = std::int32_t(fits ? clip(error, 0, back + 1) * kUnit : kNever);
        }
      }
      lengths_[end] = back;
    }
  }

  // `prices` is by time. False if no points can follow the target.
  bool choose(const std::int32_t* prices) {
    const int times = count(target);
    states_.resize(2 * times);
    states_[0] = {0, 0, 0, false};
    states_[1] = {kNever, kNever, 0, false};
    for (int end = 2; end < 2 * times; ++end) {
      const int time = end / 2;
      const std::int32_t* costs = &segments_[size_t(end) * 2 * longest_];
      // The choice rides in the low bits, so that the least key also breaks the tie.
      std::int64_t best = std::int64_t{2} * kNever << 8;
      for (int choice = 0; choice < 2 * lengths_[end]; ++choice) {
        const State& start = states_[2 * (time - choice / 2 - 1) + choice % 2];
        const std::int64_t before = choice / 2 + 1 == longest_ ? start.resting : start.at_point;
        best = std::min(best, (before + costs[choice]) * 256 + choice);
      }
      const int point = int(std::min<std::int64_t>((best >> 8) + prices[time], kNever));
      const double side = floors_[time] + end % 2 - floors_[time - 1];
      const double gap = target[time] - (floors_[time] + end % 2);
      const int hold = side == 0 || side == 1
                           ? states_[2 * (time - 1) + int(side)].resting + int(gap * gap * kUnit)
                           : kNever;
      states_[end] = {point, std::min(hold, point), std::uint8_t(best & 255), hold <= point};
    }
    int at = 2 * times - 2;
    at += states_[at + 1].resting < states_[at].resting;
    if (states_[at].resting >= kNever) return false;
    trace(at);
    return true;
  }

 private:
  static constexpr double kUnit = 256;
  // Above any real total, since the longest horizon at the highest price stays under it.
  static constexpr std::int32_t kNever = 1 << 30;

  struct State {
    std::int32_t at_point, resting;
    std::uint8_t choice;
    bool held;
  };

  void trace(int at) {
    std::fill(stated.begin(), stated.end(), 0);
    for (bool may_hold = true; at >= 2;) {
      const int time = at / 2, choice = states_[at].choice, length = choice / 2 + 1;
      const double place = floors_[time] + at % 2;
      if (may_hold && states_[at].held) {
        at = 2 * (time - 1) + int(place - floors_[time - 1]);
        continue;
      }
      at = 2 * (time - length) + choice % 2;
      stated[time] = 1;
      moves[time] = place - (floors_[time - length] + choice % 2);
      may_hold = length == longest_;
    }
  }

  int longest_ = 0;
  std::vector<double> floors_;
  // By (end time, end side): how many lengths could fit; and, by (length, start side), the costs.
  std::vector<int> lengths_;
  std::vector<std::int32_t> segments_;
  std::vector<State> states_;
};

}  // namespace actioncodec2
