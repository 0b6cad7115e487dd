#include "kinds.hpp"
#include "stream.hpp"

namespace actioncodec2 {
namespace {

Input in_doubles(const Input& chunk, std::vector<double>&) { return chunk; }

Input in_doubles(const Chunk<const float>& chunk, std::vector<double>& copy) {
  copy.assign(chunk.actions, chunk.actions + chunk.horizon * chunk.width);
  return {chunk, copy.data()};
}

}  // namespace

struct Codec::Seated {
  Kinds::Any primitive;
  // Where its channels start among a chunk's steps.
  size_t first_channel;
};

template <class Visit>
void Codec::for_primitives(Visit&& visit) const {
  for (const Seated& seated : primitives_) {
    std::visit([&](const auto& kind) { visit(kind, seated.first_channel); }, seated.primitive);
  }
}

std::vector<std::string> Codec::kinds() { return Kinds::names(); }

Codec::Codec(std::shared_ptr<const RowFormat> format, const std::vector<Spec>& specs, Watch watch,
             bool single_precision)
    : format_(std::move(format)),
      watch_(std::move(watch)),
      single_precision_(single_precision),
      idle_(format_->slots, -1) {
  for (const auto* each : {&watch_.high, &watch_.small, &watch_.near_low, &watch_.near_high}) {
    require(each->size() == width(), "bad watch");
  }
  for (const Track& track : format_->tracks) effects_.emplace_back(track.vocabulary->atom_count);
  for (const Spec& spec : specs) {
    for (const int column : spec.integers("columns"))
      require(size_t(column) < width(), "bad column");
    primitives_.push_back({Kinds::make(spec), channels_});
    const auto seat = [&](const auto& kind) {
      for (const Channel& channel : spec.channels) add_channel(channel, kind.kAbsolute);
      needs_state_ |= kind.needs_state();
    };
    std::visit(seat, primitives_.back().primitive);
  }
}

Codec::Codec(Codec&&) = default;
Codec::~Codec() = default;

void Codec::add_channel(const Channel& channel, bool is_absolute) {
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

bool Codec::has_valid_start(const Setting& chunk) const {
  bool valid = chunk.state || !needs_state_;
  for (const double* row : {chunk.state, chunk.velocity}) {
    for (size_t at = 0; row && at < width(); ++at) valid &= std::abs(row[at]) <= kLargestStart;
  }
  return valid;
}

bool Codec::is_unusual(const Input& chunk) const {
  bool outside = false;
  int watched = 0, large = 0, small = 0, strays = 0;
  for (int column = 0; column < int(width()); ++column) {
    double least = chunk.at(0, column), most = least;
    watched += watch_.small[column] > 0;
    large += watch_.small[column] > 0 && std::abs(least) >= watch_.small[column];
    small += least != 0 && std::abs(least) < watch_.small[column];
#pragma GCC unroll 4
    for (int frame = 1; frame < chunk.horizon; ++frame) {
      least = std::min(least, chunk.at(frame, column));
      most = std::max(most, chunk.at(frame, column));
    }
    outside |= least < watch_.low[column] || most > watch_.high[column];
    strays += least < watch_.near_low[column] || most > watch_.near_high[column];
  }
  return outside || strays >= watch_.strays || (small && large <= (watched >= 4));
}

bool Codec::quantize(const Input& chunk, Cell* cells, Outcome& outcome) const {
  if (!has_valid_start(chunk)) return false;
  const CellRows rows{cells, format_->slots};
  std::copy(idle_.begin(), idle_.end(), cells);
  for (int done = 1; done < chunk.horizon; done *= 2) {
    std::copy(cells, rows.frame(std::min(done, chunk.horizon - done)), rows.frame(done));
  }
  Encoding out{rows, single_precision_, is_unusual(chunk)};
  bool coded = true;
  for_primitives([&](const auto& kind, size_t) { coded &= kind.encode(chunk, out); });
  // Read first, so that threads do not pass its cache line to and fro.
  if (out.unusual && !outcome.unusual) outcome.unusual = true;
  return coded;
}

int Codec::final_frames(const double* steps, int closed, int horizon) const {
  if (closed == horizon) return horizon;
  int final = closed;
  for_primitives([&](const auto& kind, size_t first) {
    final = std::min(final, kind.final_frames(steps + first * horizon, closed, horizon));
  });
  return final;
}

bool Codec::reconstruct(const double* steps, int final, const Output& chunk) const {
  if (!has_valid_start(chunk)) return false;
  bool valid = true;
  for_primitives([&](const auto& kind, size_t first) {
    typename std::decay_t<decltype(kind)>::Decoding decoding(kind, chunk);
    valid &= decoding.write(steps + first * chunk.horizon, {0, chunk.horizon, final}, chunk);
  });
  return valid;
}

template <class Real>
void Codec::quantize(const Batch<const Real>& batch, size_t first, size_t last, Cell* cells,
                     Outcome& outcome) const {
  const size_t chunk_cells = batch.first.horizon * format_->slots;
  std::vector<double> copy;
  for (size_t at = first; at < last; ++at) {
    if (!quantize(in_doubles(batch[at], copy), cells + at * chunk_cells, outcome))
      return outcome.refuse(at);
  }
}

template <class Real>
void Codec::encode(const Batch<const Real>& batch, size_t first, size_t last, bool shortest,
                   FlatRows& rows, Outcome& outcome) const {
  std::vector<Cell> cells(batch.first.horizon * format_->slots);
  std::vector<double> copy;
  for (size_t at = first; at < last; ++at) {
    if (!quantize(in_doubles(batch[at], copy), cells.data(), outcome)) return outcome.refuse(at);
    encode_cells(*format_, cells.data(), batch.first.horizon, shortest, rows);
  }
}

template <class Real>
void Codec::decode(const FlatRows& rows, const bool* complete, const Batch<Real>& batch,
                   size_t first, size_t last, std::int64_t* final, Outcome& outcome) const {
  Cursor cursor;
  const size_t horizon = batch.first.horizon;
  std::vector<double> steps(channels_ * horizon), values(horizon * width());
  for (size_t at = first; at < last; ++at) {
    std::fill(steps.begin(), steps.end(), 0.0);
    const auto found = [&](int track, int frame, Token atom) {
      add_atom(track, frame, atom, steps.data(), horizon);
    };
    final[at] =
        read_row(*format_, rows, at, int(horizon), !complete || complete[at], cursor, found);
    if (final[at] != kRefused) {
      final[at] = final_frames(steps.data(), int(final[at]), int(horizon));
      if (reconstruct(steps.data(), int(final[at]), {batch[at], values.data()})) {
        std::copy(values.begin(), values.end(), batch[at].actions);
        continue;
      }
    }
    final[at] = kRefused;
    std::fill_n(batch[at].actions, horizon * width(), std::numeric_limits<Real>::quiet_NaN());
    outcome.refuse(at);
  }
}

template void Codec::quantize(const Batch<const float>&, size_t, size_t, Cell*, Outcome&) const;
template void Codec::encode(const Batch<const float>&, size_t, size_t, bool, FlatRows&,
                            Outcome&) const;
template void Codec::decode(const FlatRows&, const bool*, const Batch<float>&, size_t, size_t,
                            std::int64_t*, Outcome&) const;
template void Codec::quantize(const Batch<const double>&, size_t, size_t, Cell*, Outcome&) const;
template void Codec::encode(const Batch<const double>&, size_t, size_t, bool, FlatRows&,
                            Outcome&) const;
template void Codec::decode(const FlatRows&, const bool*, const Batch<double>&, size_t, size_t,
                            std::int64_t*, Outcome&) const;

Codec::Stream::Stream(const Codec& codec, const Output& chunk)
    : codec_(codec), horizon_(chunk.horizon), steps_(codec.channels_ * horizon_) {
  require(codec.has_valid_start(chunk), "bad start");
  cursor_.start(codec.format(), horizon_);
  codec.for_primitives([&](const auto& kind, size_t first) {
    typename std::decay_t<decltype(kind)>::Decoding decoding(kind, chunk);
    const double* steps = steps_.data() + first * horizon_;
    writers_.push_back([=](Frames frames) mutable { return decoding.write(steps, frames, chunk); });
  });
}

int Codec::Stream::push(int id) {
  const auto found = [&](int track, int frame, Token atom) {
    codec_.add_atom(track, frame, atom, steps_.data(), horizon_);
  };
  require(read_id(codec_.format(), id, cursor_, found), "bad id");
  const int final = codec_.final_frames(steps_.data(), cursor_.final, horizon_);
  if (final > final_) {
    for (auto& write : writers_) require(write({final_, final, final}), "bad start");
    final_ = final;
  }
  return final_;
}

}  // namespace actioncodec2
