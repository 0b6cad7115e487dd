// Small helpers that every kernel uses.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace actioncodec2 {

using std::size_t;
using Cell = std::int16_t;
using Token = std::uint16_t;
using Slots = std::uint32_t;
using Word = std::uint64_t;

constexpr int kMaxSlots = 31;
constexpr int kMaxLookahead = 32;
constexpr int kMaxVocabulary = 65536;
constexpr int kMaxHorizon = 100000;

// Python checks all input and words the errors. This only keeps a bug there from corrupting memory.
inline void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(what);
}

inline int lowest_bit(Word bits) { return __builtin_ctzll(bits); }

template <class Container>
int count(const Container& items) {
  return static_cast<int>(items.size());
}

// Calls work(worker, item) for each item. Threads are made per call, because a pool would hang
// in a forked child.
template <class Work>
void parallel_for(size_t items, int threads, Work&& work) {
  const int workers = static_cast<int>(std::min<size_t>(std::max(threads, 1), items));
  if (workers <= 1) {
    for (size_t item = 0; item < items; ++item) work(0, item);
    return;
  }
  std::atomic<size_t> next{0};
  std::vector<std::exception_ptr> failures(workers);
  const auto run = [&](int worker) {
    try {
      for (size_t item = next++; item < items; item = next++) work(worker, item);
    } catch (...) {
      failures[worker] = std::current_exception();
      next = items;
    }
  };
  std::vector<std::thread> helpers;
  helpers.reserve(workers);
  try {
    for (int worker = 1; worker < workers; ++worker) helpers.emplace_back(run, worker);
  } catch (const std::system_error&) {
    // The system has no more threads to give; those that started share the work.
  }
  run(0);
  for (std::thread& helper : helpers) helper.join();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

// Rows as one list of ids; row i runs from offsets[i] to offsets[i + 1].
struct FlatRows {
  std::vector<std::int32_t> ids;
  std::vector<std::int64_t> offsets{0};

  size_t size() const { return offsets.size() - 1; }
  void end_row() { offsets.push_back(static_cast<std::int64_t>(ids.size())); }
};

constexpr size_t kChunksPerBlock = 32;

// Calls work(block, first, last) for runs of chunks.
template <class Work>
void for_blocks(size_t chunks, int threads, Work&& work) {
  parallel_for((chunks + kChunksPerBlock - 1) / kChunksPerBlock, threads, [&](int, size_t block) {
    work(block, block * kChunksPerBlock, std::min(chunks, (block + 1) * kChunksPerBlock));
  });
}

// Collects, in order, the rows that fill(first, last, rows) appends for each run of chunks.
template <class Fill>
FlatRows gather_rows(size_t chunks, int threads, Fill&& fill) {
  FlatRows all;
  if (threads <= 1 || chunks <= kChunksPerBlock) {
    fill(size_t{0}, chunks, all);
    return all;
  }
  std::vector<FlatRows> blocks((chunks + kChunksPerBlock - 1) / kChunksPerBlock);
  for_blocks(chunks, threads, [&](size_t block, size_t first, size_t last) {
    // Filled apart from its neighbours, whose headers share a cache line with it.
    FlatRows rows;
    fill(first, last, rows);
    blocks[block] = std::move(rows);
  });
  for (const FlatRows& block : blocks) {
    const std::int64_t base = all.offsets.back();
    all.ids.insert(all.ids.end(), block.ids.begin(), block.ids.end());
    for (size_t row = 1; row <= block.size(); ++row)
      all.offsets.push_back(base + block.offsets[row]);
  }
  return all;
}

}  // namespace actioncodec2
