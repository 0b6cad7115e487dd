// The kernels' objects, from the dictionaries that Python describes them with.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "codec.hpp"

namespace actioncodec2 {

namespace py = pybind11;

template <class Value>
Value field(const py::handle& spec, const char* name) {
  return spec[name].cast<Value>();
}

inline std::vector<Track> read_tracks(const py::list& specs, int beam_width) {
  using Limit = std::tuple<std::vector<std::vector<int>>, double, double>;
  std::vector<Track> tracks;
  for (const py::handle spec : specs) {
    std::vector<SpeedLimit> limits;
    for (const auto& [channels, first, later] : field<std::vector<Limit>>(spec, "limits")) {
      limits.push_back({channels, first, later});
    }
    tracks.emplace_back(field<std::shared_ptr<Vocabulary>>(spec, "vocabulary"),
                        field<int>(spec, "first_id"), field<Slots>(spec, "absolute"),
                        field<std::vector<double>>(spec, "sizes"), limits,
                        field<std::vector<int>>(spec, "weights"), beam_width);
  }
  return tracks;
}

inline Channel read_channel(const py::handle& spec) {
  using Digit = std::tuple<std::vector<double>, int, int, int>;
  std::vector<Channel::Digit> digits;
  for (const auto& [entries, slot, first_cell, zero] : field<std::vector<Digit>>(spec, "digits")) {
    digits.push_back({entries, slot, first_cell, zero});
  }
  return {digits, field<bool>(spec, "even"), field<double>(spec, "margin")};
}

inline std::vector<LinearColumn> read_lines(const py::handle& specs) {
  std::vector<LinearColumn> lines;
  for (const py::handle at : specs) {
    lines.push_back({read_channel(at["channel"]), field<int>(at, "column"),
                     Mode(field<int>(at, "mode")), field<int>(at, "order") == 2,
                     field<bool>(at, "smooth"), field<double>(at, "tolerance"),
                     field<double>(at, "scale"), field<std::optional<double>>(at, "anchor"),
                     field<bool>(at, "limited"), field<double>(at, "low"),
                     field<double>(at, "high"), field<double>(at, "inset"),
                     field<double>(at, "first_cap"), field<double>(at, "later_cap")});
  }
  return lines;
}

inline Codec read_codec(std::shared_ptr<const RowFormat> format, const py::dict& spec) {
  using Numbers = std::vector<double>;
  std::vector<WaypointColumns> waypoints;
  for (const py::handle at : spec["waypoints"]) {
    std::vector<PointBounds> bounds;
    for (const Numbers& three : field<std::vector<Numbers>>(at, "bounds")) {
      bounds.push_back({three.at(0), three.at(1), three.at(2)});
    }
    waypoints.push_back({read_lines(at["lines"]), bounds, field<int>(at, "longest"),
                         field<int>(at, "passes"), field<std::vector<int>>(at, "prices")});
  }
  std::vector<RotationColumns> rotations;
  for (const py::handle at : spec["rotations"]) {
    std::vector<Channel> channels;
    for (const py::handle channel : at["channels"]) channels.push_back(read_channel(channel));
    rotations.push_back(
        {channels, field<std::vector<int>>(at, "columns"), Mode(field<int>(at, "mode")),
         so3::Representation(field<int>(at, "representation")), field<bool>(at, "left"),
         field<int>(at, "order") == 2, field<bool>(at, "smooth"), field<double>(at, "tolerance"),
         field<double>(at, "scale"), field<std::optional<Numbers>>(at, "anchor"),
         field<double>(at, "first_cap"), field<double>(at, "later_cap")});
  }
  std::vector<LevelsColumn> levels;
  for (const py::handle at : spec["levels"]) {
    levels.push_back({read_channel(at["channel"]), field<int>(at, "column"),
                      field<double>(at, "near"), field<bool>(at, "strict"),
                      field<std::optional<double>>(at, "anchor")});
  }
  Watch watch{field<Numbers>(spec, "low"), field<Numbers>(spec, "high"),
              field<Numbers>(spec, "small")};
  return Codec(std::move(format), read_lines(spec["lines"]), waypoints, rotations, levels, watch,
               field<bool>(spec, "single_precision"));
}

}  // namespace actioncodec2
