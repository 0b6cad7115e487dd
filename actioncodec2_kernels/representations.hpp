// The ways in which a rotation is written in columns, as in representations.py.
#pragma once

#include <limits>

#include "so3.hpp"

namespace actioncodec2::so3 {

enum class Representation { kRotvec, kEuler, kQuatWxyz, kQuatXyzw, kSixD };
// A rotation's columns; shorter representations use the first few.
using Written = std::array<double, 6>;

constexpr double kTurn = 2 * kPi;
constexpr double kSingular = 1e-9;

inline int width_of(Representation form) {
  return form == Representation::kSixD ? 6 : form >= Representation::kQuatWxyz ? 4 : 3;
}

template <std::size_t N>
std::array<double, N> unit(std::array<double, N> vector) {
  const double length = norm(vector);
  for (double& part : vector)
    part /= length < 1e-6 ? std::numeric_limits<double>::quiet_NaN() : length;
  return vector;
}

inline Quaternion read_six(const Written& values) {
  const Vector a = unit(Vector{values[0], values[1], values[2]});
  const Vector second{values[3], values[4], values[5]};
  const auto [ax, ay, az] = a;
  const auto [bx, by, bz] = unit(minus(second, scaled(a, dot(a, second))));
  const double cx = ay * bz - az * by, cy = az * bx - ax * bz, cz = ax * by - ay * bx;
  const Quaternion rows[] = {{1 + ax + by + cz, bz - cy, cx - az, ay - bx},
                             {bz - cy, 1 + ax - by - cz, ay + bx, cx + az},
                             {cx - az, ay + bx, 1 - ax + by - cz, bz + cy},
                             {ay - bx, cx + az, bz + cy, 1 - ax - by + cz}};
  int best = 0;
  for (int part = 1; part < 4; ++part) best = rows[part][part] > rows[best][best] ? part : best;
  return unit(rows[best]);
}

// NaN for values that name no rotation.
inline Quaternion read(Representation form, const Written& v) {
  switch (form) {
    case Representation::kRotvec:
      return exp({v[0], v[1], v[2]});
    case Representation::kEuler:
      return multiply(exp({0, 0, v[2]}), multiply(exp({0, v[1], 0}), exp({v[0], 0, 0})));
    case Representation::kQuatWxyz:
      return unit(Quaternion{v[0], v[1], v[2], v[3]});
    case Representation::kQuatXyzw:
      return unit(Quaternion{v[3], v[0], v[1], v[2]});
    default:
      return read_six(v);
  }
}

// The nearest whole number of turns, in radians. It is nearly always none.
inline double whole_turns(double angle) {
  return std::abs(angle) < 3 ? 0 : kTurn * std::nearbyint(angle / kTurn);
}

inline Written write_rotvec(const Quaternion& rotation, const Vector& near) {
  const Vector vector = log(rotation);
  // Together they are under a half turn. Adding zero turns -0 into 0.
  if (dot(vector, vector) + dot(near, near) < 4)
    return {vector[0] + 0, vector[1] + 0, vector[2] + 0};
  const double angle = norm(vector);
  Vector axis = angle < kSingular ? near : vector;
  const double length = std::max(norm(axis), kSingular);
  for (double& part : axis) part /= length;
  const double extra = whole_turns(dot(near, axis) - angle);
  return {vector[0] + axis[0] * extra, vector[1] + axis[1] * extra, vector[2] + axis[2] * extra};
}

inline Written write_euler(const Quaternion& rotation, const Vector& near) {
  const auto [w, x, y, z] = rotation;
  const double up = std::hypot(w + y, x - z), down = std::hypot(w - y, x + z);
  const double pitch = 2 * std::atan2(up, down) - kPi / 2;
  const double half_sum = down < kSingular ? (near[0] + near[2]) / 2 : std::atan2(x + z, w - y);
  const double half_gap = up < kSingular ? (near[0] - near[2]) / 2 : std::atan2(x - z, w + y);
  const double roll = half_sum + half_gap, yaw = half_sum - half_gap;
  Vector both[] = {{roll, pitch, yaw}, {roll + kPi, kPi - pitch, yaw + kPi}};
  for (Vector& angles : both) {
    for (int axis = 0; axis < 3; ++axis) angles[axis] += whole_turns(near[axis] - angles[axis]);
    // The other is a half turn from this one in both roll and yaw.
    const Vector gap = minus(angles, near);
    if (dot(gap, gap) < 1) return {angles[0], angles[1], angles[2]};
  }
  const Vector& best = both[norm(minus(both[1], near)) < norm(minus(both[0], near)) - kSingular];
  return {best[0], best[1], best[2]};
}

inline Written write_quaternion(const Quaternion& parts, const Written& near) {
  const double sign = dot(parts, {near[0], near[1], near[2], near[3]}) < 0 ? -1 : 1;
  return {sign * parts[0], sign * parts[1], sign * parts[2], sign * parts[3]};
}

// Of the ways to write the rotation, the one nearest `near`.
inline Written write(Representation form, const Quaternion& rotation, const Written& near) {
  const auto [w, x, y, z] = rotation;
  switch (form) {
    case Representation::kRotvec:
      return write_rotvec(rotation, {near[0], near[1], near[2]});
    case Representation::kEuler:
      return write_euler(rotation, {near[0], near[1], near[2]});
    case Representation::kQuatWxyz:
      return write_quaternion(rotation, near);
    case Representation::kQuatXyzw:
      return write_quaternion({x, y, z, w}, near);
    default:
      return {1 - 2 * (y * y + z * z), 2 * (x * y + w * z),     2 * (x * z - w * y),
              2 * (x * y - w * z),     1 - 2 * (x * x + z * z), 2 * (y * z + w * x)};
  }
}

}  // namespace actioncodec2::so3
