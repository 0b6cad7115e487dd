// Which ids may come next.
#pragma once

#include "cursor.hpp"

namespace actioncodec2 {

class TrackMasks;

// Makes each track's sets on first use, so calls must not overlap.
class Masks {
 public:
  explicit Masks(const RowFormat& format);
  ~Masks();

  // A bit for each id, valid until the next call.
  const std::vector<Word>& allowed(const Cursor& cursor, bool closing);

 private:
  const RowFormat& format_;
  std::vector<std::unique_ptr<TrackMasks>> tracks_;
  std::vector<Word> allowed_;
};

// The first `size` bits, as a byte each.
void unpack(const Word* bits, size_t size, char* flags);
// The bits as `size` words, with zeros after them.
void pack(const std::vector<Word>& bits, size_t size, std::int32_t* words);

}  // namespace actioncodec2
