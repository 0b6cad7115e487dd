// Rotations as unit quaternions, with the arithmetic of so3.py in the same order.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

namespace actioncodec2::so3 {

using Vector = std::array<double, 3>;
// The scalar comes first.
using Quaternion = std::array<double, 4>;

constexpr Quaternion kIdentity{1, 0, 0, 0};
constexpr double kPi = 3.141592653589793;
constexpr double kTiny = 1e-12;
// A half turn has two logarithms. This bias keeps rounding from choosing between them.
constexpr double kHalfTurnBias = 1e-9;

template <std::size_t N>
double dot(const std::array<double, N>& a, const std::array<double, N>& b) {
  double total = a[0] * b[0];
  for (std::size_t axis = 1; axis < N; ++axis) total += a[axis] * b[axis];
  return total;
}

template <std::size_t N>
double norm(const std::array<double, N>& vector) {
  return std::sqrt(dot(vector, vector));
}

template <std::size_t N>
std::array<double, N> scaled(std::array<double, N> vector, double factor) {
  for (double& part : vector) part *= factor;
  return vector;
}

inline Vector minus(const Vector& a, const Vector& b) {
  return {a[0] - b[0], a[1] - b[1], a[2] - b[2]};
}

inline Quaternion multiply(const Quaternion& a, const Quaternion& b) {
  const auto [aw, ax, ay, az] = a;
  const auto [bw, bx, by, bz] = b;
  return {aw * bw - ax * bx - ay * by - az * bz, (aw * bx + ax * bw) + (ay * bz - az * by),
          (aw * by + ay * bw) + (az * bx - ax * bz), (aw * bz + az * bw) + (ax * by - ay * bx)};
}

inline Quaternion compose(const Quaternion& base, const Quaternion& step, bool left) {
  return left ? multiply(step, base) : multiply(base, step);
}

// The step for which compose(base, step, left) is `target`.
inline Quaternion between(const Quaternion& base, const Quaternion& target, bool left) {
  return compose({base[0], -base[1], -base[2], -base[3]}, target, left);
}

inline Quaternion exp(const Vector& vector) {
  const double angle = norm(vector);
  if (angle == 0) return {1, vector[0] / 2, vector[1] / 2, vector[2] / 2};
  const double factor = angle < kTiny ? 0.5 : std::sin(angle / 2) / angle;
  return {std::cos(angle / 2), vector[0] * factor, vector[1] * factor, vector[2] * factor};
}

inline Vector log(const Quaternion& rotation) {
  const Quaternion near = rotation[0] < -kHalfTurnBias ? scaled(rotation, -1) : rotation;
  const Vector axis{near[1], near[2], near[3]};
  const double sine = norm(axis);
  return scaled(axis, sine < kTiny ? 2.0 : 2 * std::atan2(sine, near[0]) / sine);
}

// Quicker than a logarithm, since tan(x) >= x. It says no to some angles just under `angle`.
inline bool is_surely_within(const Quaternion& rotation, double angle) {
  const Vector axis{rotation[1], rotation[2], rotation[3]};
  const double most = 0.499999 * angle * std::abs(rotation[0]);
  return most > kTiny && dot(axis, axis) < most * most;
}

inline double distance(const Quaternion& a, const Quaternion& b) {
  return norm(log(between(a, b, false)));
}

inline Vector shortened(const Vector& vector, double longest) {
  const double length = norm(vector);
  return length > longest ? scaled(vector, longest / std::max(length, kTiny)) : vector;
}

}  // namespace actioncodec2::so3
