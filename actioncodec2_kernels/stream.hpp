// Decoding a row id by id, at a cost that does not grow with the row, as in engine/decoders.py.
#pragma once

#include <functional>

#include "codec.hpp"

namespace actioncodec2 {

// The codec and the chunk's actions must outlive it.
class Codec::Stream {
 public:
  Stream(const Codec& codec, const Chunk<double>& chunk)
      : codec_(codec), horizon_(chunk.horizon), steps_(codec.channels_ * horizon_) {
    require(codec.has_valid_start(chunk), "bad start");
    cursor_.start(codec.format(), horizon_);
    codec.for_primitives([&](const auto& kind, size_t first) {
      typename std::decay_t<decltype(kind)>::Decoding decoding(kind, chunk);
      const double* steps = steps_.data() + first * horizon_;
      writers_.push_back(
          [=](Frames frames) mutable { return decoding.write(steps, frames, chunk); });
    });
  }
  Stream(const Stream&) = delete;

  // Takes an id that the grammar allows, writes the frames that it makes final, and counts all.
  int push(int id) {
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

 private:
  const Codec& codec_;
  int horizon_, final_ = 0;
  Cursor cursor_;
  std::vector<double> steps_;
  std::vector<std::function<bool(Frames)>> writers_;
};

}  // namespace actioncodec2
