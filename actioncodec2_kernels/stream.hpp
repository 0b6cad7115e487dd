// Decoding a row id by id, at a cost that does not grow with the row, as in engine/decoders.py.
#pragma once

#include <functional>

#include "codec.hpp"

namespace actioncodec2 {

// The codec and the chunk's actions must outlive it.
class Codec::Stream {
 public:
  Stream(const Codec& codec, const Output& chunk);
  Stream(const Stream&) = delete;

  // Takes an id that the grammar allows, writes the frames that it makes final, and counts all.
  int push(int id);

 private:
  const Codec& codec_;
  int horizon_, final_ = 0;
  Cursor cursor_;
  std::vector<double> steps_;
  std::vector<std::function<bool(Frames)>> writers_;
};

}  // namespace actioncodec2
