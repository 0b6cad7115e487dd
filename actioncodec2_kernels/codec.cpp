// The work that knows nothing of Python. It is compiled beside bindings.cpp, at the same time.
#include "stream.hpp"
#include "trainer.hpp"

namespace actioncodec2 {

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

template <class Real>
void Codec::quantize(const Batch<const Real>& batch, size_t first, size_t last, Cell* cells,
                     Outcome& outcome) const {
  const size_t chunk_cells = batch.first.horizon * format_->slots;
  for (size_t at = first; at < last; ++at) {
    if (!quantize(batch[at], cells + at * chunk_cells, outcome)) return outcome.refuse(at);
  }
}

template <class Real>
void Codec::encode(const Batch<const Real>& batch, size_t first, size_t last, bool shortest,
                   FlatRows& rows, Outcome& outcome) const {
  std::vector<Cell> cells(batch.first.horizon * format_->slots);
  for (size_t at = first; at < last; ++at) {
    if (!quantize(batch[at], cells.data(), outcome)) return outcome.refuse(at);
    encode_cells(*format_, cells.data(), batch.first.horizon, shortest, rows);
  }
}

template <class Real>
void Codec::decode(const FlatRows& rows, const bool* complete, const Batch<Real>& batch,
                   size_t first, size_t last, std::int64_t* final, Outcome& outcome) const {
  Cursor cursor;
  const size_t horizon = batch.first.horizon;
  std::vector<double> steps(channels_ * horizon);
  for (size_t at = first; at < last; ++at) {
    std::fill(steps.begin(), steps.end(), 0.0);
    const auto found = [&](int track, int frame, Token atom) {
      add_atom(track, frame, atom, steps.data(), horizon);
    };
    final[at] =
        read_row(*format_, rows, at, int(horizon), !complete || complete[at], cursor, found);
    if (final[at] != kRefused) {
      final[at] = final_frames(steps.data(), int(final[at]), int(horizon));
      if (reconstruct(steps.data(), int(final[at]), batch[at])) continue;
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

Codec::Stream::Stream(const Codec& codec, const Chunk<double>& chunk)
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

void encode_cells(const RowFormat& format, const Cell* cells, int horizon, bool shortest,
                  FlatRows& rows) {
  this_thread_encoder().encode(format, cells, horizon, shortest, rows.ids);
  if (format.row_end) rows.ids.push_back(*format.row_end);
  rows.end_row();
}

Learnt learn(const Vocabulary& atoms, const std::vector<CellBatch>& batches, int spatial_size,
             int size, int threads, const std::function<void(int)>& progress) {
  Corpus corpus(atoms, batches, threads);
  auto spatial = Trainer(corpus, true).learn(spatial_size, progress);
  auto temporal = Trainer(corpus, false).learn(size, progress);
  return {std::move(spatial), std::move(temporal), std::move(corpus.uses)};
}

}  // namespace actioncodec2
