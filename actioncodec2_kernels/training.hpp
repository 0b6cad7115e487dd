// What goes into the trainer, and what comes out.
#pragma once

#include <functional>

#include "vocabulary.hpp"

namespace actioncodec2 {

struct CellBatch {
  const Cell* cells;
  size_t chunks;
  int horizon;
};

// The merges of both stages, and how often each id was used in the end.
struct Learnt {
  std::vector<std::array<int, 3>> spatial, temporal;
  std::vector<size_t> uses;
};

Learnt learn(const Vocabulary& atoms, const std::vector<CellBatch>& batches, int spatial_size,
             int size, int threads, const std::function<void(int)>& progress);

}  // namespace actioncodec2
