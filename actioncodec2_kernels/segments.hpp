// The segments of a ramp, with the arithmetic of quantize/segments.py in the same order.
#pragma once

#include "primitive.hpp"
#include "so3.hpp"

namespace actioncodec2 {

// Positions are in steps of the grid, on `kAxes` axes.
template <size_t kAxes>
class Segments {
 public:
  using Point = std::array<double, kAxes>;
  static constexpr int kLongest = 32;
  static constexpr std::int64_t kNever = std::int64_t{1} << 40;
  // A segment's cells or, from time 0 on, its bends.
  using Points = std::array<Point, kLongest + 1>;

  // What a segment is to follow: a point and a radius for each of its frames.
  struct Target {
    const Point* points;
    const double* radii;
    int length;
  };

  const int spacing;
  const double radius;

  explicit Segments(const Spec& spec)
      : spacing(spec.integer("spacing")),
        radius(spec.number("radius")),
        weight_(spec.number("weight")),
        prices_(spec.integers("prices")) {
    require(spacing >= 1 && spacing <= kLongest && prices_.size() == 4, "bad ramps");
    for (int length = 0; length <= spacing; ++length) shapes_.emplace_back(length);
  }

  // The length of the segment that starts at frame `first`.
  int length_at(int first, int horizon) const {
    return first ? std::min(spacing, horizon - first) : 1;
  }
  int final_frames(int closed) const { return closed ? closed - (closed - 1) % spacing : 0; }

  // By time, how far along a segment of this length it is.
  const double* shares(int length) const { return shapes_[length].shares.data(); }

  // How far the corrections move each time off the straight line. cell(index) gives each.
  template <class Cells>
  void bends(int length, Cells&& cell, Points& bend) const {
    bend[0] = bend[length] = {};
    int index = 0;
    for (const auto [low, middle, high, share] : shapes_[length].halvings) {
      const Point correction = cell(++index);
      for (size_t axis = 0; axis < kAxes; ++axis) {
        bend[middle][axis] =
            bend[low][axis] + (bend[high][axis] - bend[low][axis]) * share + correction[axis];
      }
    }
  }

  // What it costs to get from one knot to the next. The cells go to `cells`, unless that is null.
  std::int64_t bend(const Point& before, const Point& after, const Target& target,
                    Point* cells) const {
    const int last = target.length - 1;
    const Point gap = minus(target.points[last], after), move = minus(after, before);
    if (cells) {
      std::fill_n(cells, target.length, Point{});
      cells[0] = move;
    }
    const std::int64_t cost = price(move, 0) + error(gap);
    const bool misses = so3::dot(gap, gap) > target.radii[last] * target.radii[last];
    if (misses && !cells) return kNever;
    return cost + line(before, after, 0, target.length, target, cells);
  }

 private:
  struct Halving {
    int low, middle, high;
    double share;
  };

  // What all segments of one length share.
  struct Shape {
    std::vector<Halving> halvings;
    // By time: the cell that corrects it, and how far along the segment it is.
    std::array<int, kLongest + 1> cell_at{};
    std::array<double, kLongest + 1> shares{};

    explicit Shape(int length) {
      std::vector<std::pair<int, int>> lines{{0, length}};
      for (size_t next = 0; next < lines.size(); ++next) {
        const auto [low, high] = lines[next];
        if (high - low <= 1) continue;
        const int middle = (low + high) / 2;
        halvings.push_back({low, middle, high, double(middle - low) / (high - low)});
        cell_at[middle] = count(halvings);
        lines.push_back({low, middle});
        lines.push_back({middle, high});
      }
      for (int time = 1; time <= length; ++time) shares[time] = double(time) / length;
    }
  };

  static Point minus(Point from, const Point& other) {
    for (size_t axis = 0; axis < kAxes; ++axis) from[axis] -= other[axis];
    return from;
  }

  std::int64_t error(const Point& gap) const {
    return int(std::min(so3::dot(gap, gap) * weight_, 1024.0));
  }

  // `which` is 0 for a knot and 2 for a correction.
  std::int64_t price(const Point& cell, int which) const {
    std::int64_t total = 0;
    for (const double value : cell) {
      const auto size = Word(std::int64_t(std::abs(value)));
      total += size ? prices_[which] + prices_[which + 1] * (63 - __builtin_clzll(size)) : 0;
    }
    return total;
  }

  // The cost of the frames strictly between two times.
  std::int64_t line(const Point& from, const Point& to, int low, int high, const Target& target,
                    Point* cells) const {
    const double* shares = shapes_[high - low].shares.data();
    const auto at = [&](int time) {
      Point point;
      for (size_t axis = 0; axis < kAxes; ++axis)
        point[axis] = from[axis] + (to[axis] - from[axis]) * shares[time - low];
      return point;
    };
    std::int64_t cost = 0;
    bool misses = false;
    for (int time = low + 1; time < high; ++time) {
      const Point gap = minus(target.points[time - 1], at(time));
      misses |= so3::dot(gap, gap) > target.radii[time - 1] * target.radii[time - 1];
      cost += error(gap);
    }
    if (!misses) return cost;
    const int middle = (low + high) / 2;
    Point bent = at(middle), correction = minus(target.points[middle - 1], bent);
    for (size_t axis = 0; axis < kAxes; ++axis)
      bent[axis] += correction[axis] = round_even(correction[axis]);
    if (cells) cells[shapes_[target.length].cell_at[middle]] = correction;
    return price(correction, 2) + error(minus(target.points[middle - 1], bent)) +
           line(from, bent, low, middle, target, cells) +
           line(bent, to, middle, high, target, cells);
  }

  double weight_;
  std::vector<int> prices_;
  std::vector<Shape> shapes_;
};

}  // namespace actioncodec2
