// Actions <-> ids for a whole batch, without leaving C++ in between.
#pragma once

#include <atomic>
#include <utility>

#include "cursor.hpp"
#include "primitive.hpp"

namespace actioncodec2 {

// Values that deserve a closer look in Python: outside [low, high], or, on a chunk's first frame,
// nearly all smaller than `small`.
struct Watch {
  std::vector<double> low, high, small, near_low, near_high;
  int strays;
};

struct Outcome {
  static constexpr size_t kNone = ~size_t{0};

  std::atomic<size_t> first_bad{kNone};
  std::atomic<bool> unusual{false};

  void refuse(size_t chunk) {
    size_t seen = first_bad;
    while (chunk < seen && !first_bad.compare_exchange_weak(seen, chunk)) {
    }
  }
};

template <class Real>
struct Batch {
  Chunk<Real> first;
  size_t size;

  Chunk<Real> operator[](size_t index) const {
    const auto row = [&](const double* rows) {
      return rows ? rows + index * first.width : nullptr;
    };
    return {{row(first.state), row(first.velocity), first.horizon, first.width},
            first.actions + index * first.horizon * first.width};
  }
};

class Codec {
 public:
  Codec(std::shared_ptr<const RowFormat> format, const std::vector<Spec>& specs, Watch watch,
        bool single_precision);
  Codec(Codec&&);
  ~Codec();

  class Stream;

  // The names of the kinds of primitive.
  static std::vector<std::string> kinds();

  const RowFormat& format() const { return *format_; }
  size_t width() const { return watch_.low.size(); }

  // Each of these does the chunks from `first` to before `last`, so that threads can share a batch.
  // Cells are (size, horizon, format().slots).
  template <class Real>
  void quantize(const Batch<const Real>& batch, size_t first, size_t last, Cell* cells,
                Outcome& outcome) const;

  template <class Real>
  void encode(const Batch<const Real>& batch, size_t first, size_t last, bool shortest,
              FlatRows& rows, Outcome& outcome) const;

  // `complete` may be null, for whole rows. A refused row gets kRefused in `final`, and NaN.
  template <class Real>
  void decode(const FlatRows& rows, const bool* complete, const Batch<Real>& batch, size_t first,
              size_t last, std::int64_t* final, Outcome& outcome) const;

 private:
  // What an atom adds to its channel's step.
  struct Effect {
    double value = 0;
    size_t channel = 0;
  };

  // A primitive of any kind. Only codec.cpp knows the kinds, which spares bindings.cpp their code.
  struct Seated;

  // Calls visit(primitive, first channel) for each, as its own kind.
  template <class Visit>
  void for_primitives(Visit&& visit) const;

  void add_atom(int track, int frame, Token atom, double* steps, size_t horizon) const {
    const Effect& effect = effects_[track][atom];
    steps[effect.channel * horizon + frame] += effect.value;
  }

  void add_channel(const Channel& channel, bool is_absolute);
  bool has_valid_start(const Setting& chunk) const;
  bool is_unusual(const Input& chunk) const;
  bool quantize(const Input& chunk, Cell* cells, Outcome& outcome) const;
  // Every column holds from the first frame that any primitive leaves open.
  int final_frames(const double* steps, int closed, int horizon) const;
  bool reconstruct(const double* steps, int final, const Output& chunk) const;

  // Larger states could decode to infinity in float32.
  static constexpr double kLargestStart = 1e20;

  std::shared_ptr<const RowFormat> format_;
  std::vector<Seated> primitives_;
  Watch watch_;
  bool single_precision_, needs_state_ = false;
  // A frame in which nothing moves.
  std::vector<Cell> idle_;
  std::vector<std::vector<Effect>> effects_;
  size_t channels_ = 0;
};

}  // namespace actioncodec2
