// What every kind of primitive can do, as in quantize/primitive.py.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "channel.hpp"

namespace actioncodec2 {

// What a Python primitive's `kernel_specs` gives: its channels, and lists of numbers by name.
struct Spec {
  std::string kind;
  std::vector<Channel> channels;
  std::map<std::string, std::vector<double>> numbers;

  const std::vector<double>& list(const char* name) const {
    require(numbers.count(name), name);
    return numbers.at(name);
  }
  double number(const char* name, size_t at = 0) const { return list(name).at(at); }
  int integer(const char* name, size_t at = 0) const {
    require(std::abs(number(name, at)) < 1e9, name);
    return int(number(name, at));
  }
  std::vector<int> integers(const char* name) const {
    std::vector<int> all;
    for (size_t at = 0; at < list(name).size(); ++at) all.push_back(integer(name, at));
    return all;
  }
  std::optional<double> maybe(const char* name, size_t at = 0) const {
    return numbers.count(name) ? std::optional(number(name, at)) : std::nullopt;
  }
};

// Where an encoder writes, and what it reports beside.
struct Encoding {
  CellRows rows;
  // Whether decoded values are returned as float32.
  bool single_precision;
  // Set for a value that can be coded, but deserves a warning.
  bool unusual;
};

// The frames from `first` to before `stop`. From frame `final` on, they hold.
struct Frames {
  int first, stop, final;
};

// A kind derives from this, hides what does not suit it, and adds:
//
//   static constexpr const char* kName;
//   explicit Kind(const Spec&);
//   // False if the chunk cannot be coded within its tolerance.
//   bool encode(const Input&, Encoding&) const;
//
// and a class that decodes one chunk, in one go or a few frames at a time:
//
//   struct Decoding {
//     Decoding(const Kind&, const Setting&);
//     // Writes `frames`, which follow those written before. `steps` is (channels, horizon). False
//     // if the chunk cannot be decoded from its start.
//     bool write(const double* steps, Frames frames, const Output&);
//   };
struct Primitive {
  // An absolute kind's step is one more than the index of the entry that starts at that frame, or
  // zero. Any other's is the sum of its digits' entries.
  static constexpr bool kAbsolute = false;

  bool needs_state() const { return false; }
  // How many frames no later token can change.
  int final_frames(const double* /*steps*/, int closed, int /*horizon*/) const { return closed; }
};

}  // namespace actioncodec2
