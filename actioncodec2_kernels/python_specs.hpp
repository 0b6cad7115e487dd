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

inline std::vector<Spec> read_specs(const py::list& given) {
  using Digit = std::tuple<std::vector<double>, int, int, int>;
  using Table = std::tuple<std::vector<Digit>, bool, double>;
  using Entry = std::tuple<std::string, std::vector<Table>, decltype(Spec::numbers)>;
  std::vector<Spec> specs;
  for (const auto& [kind, tables, numbers] : given.cast<std::vector<Entry>>()) {
    specs.push_back({kind, {}, numbers});
    for (const auto& [own, even, margin] : tables) {
      std::vector<Channel::Digit> digits;
      for (const auto& [entries, slot, first, zero] : own)
        digits.push_back({entries, slot, first, zero});
      specs.back().channels.emplace_back(digits, even, margin);
    }
  }
  return specs;
}

}  // namespace actioncodec2
