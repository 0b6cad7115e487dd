// Straight lines between knots at fixed frames, for a few columns of one component, as in
// quantize/ramps.py. Each column is followed in a lane of its own.
#pragma once

#include <memory>

#include "ramp_column.hpp"

namespace actioncodec2 {

class Ramps : public Primitive {
 public:
  static constexpr const char* kName = "ramp";
  static constexpr int kMostColumns = 4;

  explicit Ramps(const Spec& spec) {
    const int size = count(spec.list("columns"));
    require(size >= 1 && size <= kMostColumns, "bad ramps");
    for (int at = 0; at < size; ++at) columns_.emplace_back(spec, at);
    for (int lane = 0; lane < kMostColumns; ++lane) {
      // Spare lanes repeat the last column.
      const Steps& own = columns_[channels_[lane] = std::min(lane, size - 1)].line;
      places_[lane] = own.column;
      grids_[lane] = own.channel.spacing;
      per_step_[lane] = 1 / own.channel.spacing;
      first_caps_[lane] = own.first_cap;
      later_caps_[lane] = own.later_cap;
      is_free_ &= own.is_free();
    }
  }

  bool needs_state() const {
    const auto needs = [](const RampColumn& column) { return column.line.needs_state(); };
    return std::any_of(columns_.begin(), columns_.end(), needs);
  }
  int final_frames(const double*, int closed, int) const { return segments().final_frames(closed); }

  bool encode(const Input& chunk, Encoding& out) const {
#ifdef ACTIONCODEC2_AVX2
    if (has_avx2_) return encode_with_avx2(chunk, out);
#endif
    return encode_with<PortablePacks>(chunk, out);
  }

  // The way along the lines.
  class Walk {
   public:
    Steps::Start starts[kMostColumns];

    Walk(const Ramps& ramps, const Setting& chunk) : ramps_(ramps), horizon_(chunk.horizon) {
      for (int lane = 0; lane < kMostColumns; ++lane)
        starts[lane] = ramps.line(lane).start_of(chunk);
    }

    // Calls visit(frame, positions) for the pack of lanes from `lane` on. `cells` is (columns,
    // horizon), and a cell times `per_step` counts the steps of the grid.
    template <class P, class Visit>
    ACTIONCODEC2_INLINE void follow(int lane, Frames frames, const double* cells,
                                    const double* per_step, Visit&& visit) {
      using Reals = typename P::Reals;
      const Segments<1>& segments = ramps_.segments();
      const bool is_velocity = ramps_.line(0).mode == Mode::kVelocity, is_free = ramps_.is_free_;
      const double least = is_velocity ? ramps_.columns_[0].standstill : 0;
      const Reals grid = P::load(ramps_.grids_ + lane), scale = P::load(per_step + lane);
      const Reals later_cap = P::load(ramps_.later_caps_ + lane);
      Reals knot = P::load(knots_ + lane), position = P::load(positions_ + lane), low{}, high{};
      const double* own[P::kLanes];
      for (int at = 0; at < P::kLanes; ++at) {
        own[at] = cells + size_t(ramps_.channels_[lane + at]) * horizon_;
        low[at] = starts[lane + at].low;
        high[at] = starts[lane + at].high;
      }
      // A stream may have paused within a segment, for the sake of another column.
      int frame = frames.first, first = segments.final_frames(frame);
      for (const int stop = std::min(frames.stop, frames.final); frame < stop;) {
        const int length = segments.length_at(first, horizon_), end = first + length;
        Reals steps[Segments<1>::kLongest], bend[Segments<1>::kLongest + 1];
        for (int at = 0; at < length; ++at)
          steps[at] = P::rounded(P::gather(own, first + at) * scale);
        segments.bends(length, steps, bend);
        const double* shares = segments.shares(length);
        for (const int last = std::min(end, stop); frame < last; ++frame) {
          const int time = frame - first + 1;
          const Reals along = knot + steps[0] * shares[time] + bend[time];
          Reals next = along * grid;
          if (!is_free) {
            // As in Steps::towards.
            const Reals most = frame ? later_cap : P::load(ramps_.first_caps_ + lane);
            next = P::where(~typename P::Mask(P::max(along, -along) < least), next);
            const Reals capped = position + P::clip(next - position, -most, most);
            next = P::clip(later_cap < kInfinity ? capped : next, low, high);
          }
          visit(frame, position = next);
        }
        if (frame == end) knot += steps[0];
        first = end;
      }
      const Reals held = is_velocity ? Reals{} : P::clip(position, low, high);
      for (; frame < frames.stop; ++frame) visit(frame, held);
      P::store(knot, knots_ + lane);
      P::store(position, positions_ + lane);
    }

   private:
    const Ramps& ramps_;
    int horizon_;
    // By lane: the knot before the present segment, and the last position.
    double knots_[kMostColumns] = {}, positions_[kMostColumns] = {};
  };

  class Decoding {
   public:
    Decoding(const Ramps& kind, const Setting& chunk)
        : ramps_(kind), walk_(kind, chunk), writers_{writer(0), writer(1), writer(2), writer(3)} {}

    bool write(const double* steps, Frames frames, const Output& chunk) {
#ifdef ACTIONCODEC2_AVX2
      if (ramps_.has_avx2_) return write_with_avx2(steps, frames, chunk);
#endif
      return write_with<PortablePacks>(steps, frames, chunk);
    }

   private:
    Steps::Writer writer(int lane) const { return {ramps_.line(lane), walk_.starts[lane]}; }

#ifdef ACTIONCODEC2_AVX2
    ACTIONCODEC2_AVX2 bool write_with_avx2(const double* steps, Frames frames,
                                           const Output& chunk) {
      return write_with<Avx2Packs>(steps, frames, chunk);
    }
#endif

    template <class P>
    ACTIONCODEC2_INLINE bool write_with(const double* steps, Frames frames, const Output& chunk) {
      const Mode mode = ramps_.line(0).mode;
      const bool is_position = mode == Mode::kAbsolute || mode == Mode::kOffset;
      bool lunges = false;
      for (int lane = 0; lane < count(ramps_.columns_); lane += P::kLanes) {
        double* out[P::kLanes];
        typename P::Reals base{};
        for (int at = 0; at < P::kLanes; ++at) {
          out[at] = &chunk.at(0, ramps_.places_[lane + at]);
          base[at] = walk_.starts[lane + at].base;
          lunges |= walk_.starts[lane + at].lunges;
        }
        const auto put = [&, width = chunk.width](int frame, const typename P::Reals& positions) {
          if (is_position) {
            const typename P::Reals actions = positions + base;
            for (int at = 0; at < P::kLanes; ++at) out[at][frame * width] = actions[at];
            return;
          }
          for (int at = 0; at < P::kLanes; ++at)
            out[at][frame * width] = writers_[lane + at].write(positions[at]);
        };
        walk_.follow<P>(lane, frames, steps, ramps_.per_step_, put);
      }
      return !lunges;
    }

    const Ramps& ramps_;
    Walk walk_;
    Steps::Writer writers_[kMostColumns];
  };

 private:
  struct Scratch {
    KnotSearch search;
    // By (column, frame).
    std::vector<double> cells, positions;
  };

  const Steps& line(int lane) const { return columns_[channels_[lane]].line; }
  const Segments<1>& segments() const { return columns_[0].segments; }

#ifdef ACTIONCODEC2_AVX2
  ACTIONCODEC2_AVX2 bool encode_with_avx2(const Input& chunk, Encoding& out) const {
    return encode_with<Avx2Packs>(chunk, out);
  }
#endif

  template <class P>
  ACTIONCODEC2_INLINE bool encode_with(const Input& chunk, Encoding& out) const {
    // On the heap, or else its address would be looked up again at each use.
    thread_local const auto kept_between_calls = std::make_unique<Scratch>();
    Scratch& scratch = *kept_between_calls;
    scratch.search.start(chunk.horizon);
    scratch.cells.assign(columns_.size() * chunk.horizon, 0);
    unsigned unsure = 0;
    for (size_t at = 0; at < columns_.size(); ++at) {
      const RampColumn::Verdict verdict =
          columns_[at].encode<P>(chunk, scratch.search, &scratch.cells[at * chunk.horizon], out);
      if (verdict == RampColumn::kRefused) return false;
      unsure |= unsigned{verdict == RampColumn::kUnsure} << at;
    }
    return !unsure || keep_tolerance(unsure, chunk, scratch, out.single_precision);
  }

  // Follows the lines, and checks the columns that have a bit in `unsure`.
  bool keep_tolerance(unsigned unsure, const Input& chunk, Scratch& scratch,
                      bool single_precision) const {
    using P = PortablePacks;
    static constexpr double kWhole[kMostColumns] = {1, 1, 1, 1};
    const int horizon = chunk.horizon;
    grow(scratch.positions, size_t(kMostColumns) * horizon);
    double* positions = scratch.positions.data();
    Walk walk(*this, chunk);
    for (int lane = 0; lane < count(columns_); lane += P::kLanes) {
      const auto put = [=](int frame, const P::Reals& pack) {
        for (int at = 0; at < P::kLanes; ++at) positions[(lane + at) * horizon + frame] = pack[at];
      };
      walk.follow<P>(lane, {0, horizon, horizon}, scratch.cells.data(), kWhole, put);
    }
    bool kept = true;
    for (; unsure; unsure &= unsure - 1) {
      const int lane = lowest_bit(unsure);
      Steps::Checker checker(line(lane), walk.starts[lane], single_precision);
      for (int frame = 0; frame < horizon; ++frame) {
        const double action = chunk.at(frame, places_[lane]);
        kept &=
            checker.keeps(action, checker.wanted.read(action), positions[lane * horizon + frame]);
      }
    }
    return kept;
  }

  std::vector<RampColumn> columns_;
  // By lane. `channels_` indexes `columns_`, and `places_` are the chunk's columns.
  int channels_[kMostColumns], places_[kMostColumns];
  double grids_[kMostColumns], per_step_[kMostColumns];
  double first_caps_[kMostColumns], later_caps_[kMostColumns];
  bool is_free_ = true, has_avx2_ = uses_avx2();
};

}  // namespace actioncodec2
