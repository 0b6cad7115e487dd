// Actions <-> ids for a whole batch, without leaving C++ in between.
#pragma once

#include <atomic>
#include <utility>

#include "cursor.hpp"
#include "kinds.hpp"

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
    return {first.actions + index * first.horizon * first.width, row(first.state),
            row(first.velocity), first.horizon, first.width};
  }
};

class Codec {
 public:
  Codec(std::shared_ptr<const RowFormat> format, const std::vector<Spec>& specs, Watch watch,
        bool single_precision);

  class Stream;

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

  // A primitive, and where its channels start among a chunk's steps.
  struct Seated {
    Kinds::Any primitive;
    size_t first_channel;
  };

  // Calls visit(primitive, first channel) for each, as its own kind.
  template <class Visit>
  void for_primitives(Visit&& visit) const {
    for (const Seated& seated : primitives_) {
      std::visit([&](const auto& kind) { visit(kind, seated.first_channel); }, seated.primitive);
    }
  }

  void add_atom(int track, int frame, Token atom, double* steps, size_t horizon) const {
    const Effect& effect = effects_[track][atom];
    steps[effect.channel * horizon + frame] += effect.value;
  }

  void add_channel(const Channel& channel, bool is_absolute) {
    for (const Channel::Digit& digit : channel.digits) {
      require(size_t(digit.slot) < format_->slots && idle_[digit.slot] < 0, "bad slot");
      size_t track = format_->tracks.size() - 1;
      while (format_->tracks[track].first_slot > size_t(digit.slot)) --track;
      const Vocabulary& vocabulary = *format_->tracks[track].vocabulary;
      const int slot = digit.slot - int(format_->tracks[track].first_slot);
      require(
          digit.first_cell >= 0 && digit.first_cell + count(digit.entries) <= vocabulary.bins[slot],
          "a table does not fit its slot");
      idle_[digit.slot] = Cell(is_absolute ? digit.first_cell : digit.first_cell + digit.zero);
      for (int atom = 0; atom < vocabulary.atom_count; ++atom) {
        const int index = vocabulary.atom_cells[atom] - digit.first_cell;
        if (vocabulary.atom_slots[atom] != slot || index < 0 || index >= count(digit.entries))
          continue;
        effects_[track][atom] = {is_absolute ? index + 1.0 : digit.entries[index], channels_};
      }
    }
    ++channels_;
  }

  template <class Real>
  bool has_valid_start(const Chunk<Real>& chunk) const {
    bool valid = chunk.state || !needs_state_;
    for (const double* row : {chunk.state, chunk.velocity}) {
      for (size_t at = 0; row && at < width(); ++at) valid &= std::abs(row[at]) <= kLargestStart;
    }
    return valid;
  }

  template <class Real>
  bool is_unusual(const Chunk<const Real>& chunk) const {
    bool outside = false;
    int watched = 0, large = 0, small = 0, strays = 0;
    for (int column = 0; column < int(width()); ++column) {
      Real least = chunk.at(0, column), most = least;
      watched += watch_.small[column] > 0;
      large += watch_.small[column] > 0 && std::abs(least) >= watch_.small[column];
      small += least != 0 && std::abs(least) < watch_.small[column];
      for (int frame = 1; frame < chunk.horizon; ++frame) {
        least = std::min(least, chunk.at(frame, column));
        most = std::max(most, chunk.at(frame, column));
      }
      outside |= least < watch_.low[column] || most > watch_.high[column];
      strays += least < watch_.near_low[column] || most > watch_.near_high[column];
    }
    return outside || strays >= watch_.strays || (small && large <= (watched >= 4));
  }

  template <class Real>
  bool quantize(const Chunk<const Real>& chunk, Cell* cells, Outcome& outcome) const {
    if (!has_valid_start(chunk)) return false;
    const CellRows rows{cells, format_->slots};
    for (int frame = 0; frame < chunk.horizon; ++frame) {
      std::copy(idle_.begin(), idle_.end(), rows.frame(frame));
    }
    Encoding out{rows, single_precision_, is_unusual(chunk)};
    bool coded = true;
    for_primitives([&](const auto& kind, size_t) { coded &= kind.encode(chunk, out); });
    // Read first, so that threads do not pass its cache line to and fro.
    if (out.unusual && !outcome.unusual) outcome.unusual = true;
    return coded;
  }

  // Every column holds from the first frame that any primitive leaves open.
  int final_frames(const double* steps, int closed, int horizon) const {
    if (closed == horizon) return horizon;
    int final = closed;
    for_primitives([&](const auto& kind, size_t first) {
      final = std::min(final, kind.final_frames(steps + first * horizon, closed, horizon));
    });
    return final;
  }

  template <class Real>
  bool reconstruct(const double* steps, int final, const Chunk<Real>& chunk) const {
    if (!has_valid_start(chunk)) return false;
    bool valid = true;
    for_primitives([&](const auto& kind, size_t first) {
      typename std::decay_t<decltype(kind)>::Decoding decoding(kind, chunk);
      valid &= decoding.write(steps + first * chunk.horizon, {0, chunk.horizon, final}, chunk);
    });
    return valid;
  }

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
