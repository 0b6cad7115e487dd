// The training chunks, in a shard for each thread. Counts are sums over the shards, so the merges
// do not depend on how many there are.
#pragma once

#include <memory>
#include <mutex>

#include "tally.hpp"
#include "threads.hpp"

namespace actioncodec2 {

class Corpus {
 public:
  Vocabulary vocabulary;
  std::vector<size_t> uses;

  Corpus(Vocabulary atoms, const std::vector<CellBatch>& batches, int threads)
      : vocabulary(std::move(atoms)),
        uses(vocabulary.size()),
        parts_(shards_for(Shard::frames_for(batches, vocabulary.lookahead), threads)),
        team_(parts_.size()) {
    team_.each([&](size_t at) {
      parts_[at].shard = std::make_unique<Shard>(vocabulary, share(batches, at));
    });
    for (const Part& part : parts_) {
      for (size_t atom = 0; atom < uses.size(); ++atom) uses[atom] += part.shard->uses[atom];
    }
  }

  size_t valid_occurrences(const Pair& pair) {
    team_.each(
        [this, pair](size_t at) { parts_[at].valid = parts_[at].shard->valid_occurrences(pair); });
    return valid();
  }

  // Makes the occurrences that were last counted into a new token. Then calls
  // visit(other, shift, times) for what stands from `first` to `last` frames after it.
  template <class Visit>
  void merge(const Pair& pair, int first, int last, Visit&& visit) {
    vocabulary.add_merge(pair.left, pair.right, pair.offset);
    uses.push_back(valid());
    uses[pair.left] -= uses.back();
    uses[pair.right] -= uses.back();
    team_.each([this, pair, first, last](size_t at) {
      Part& part = parts_[at];
      part.shard->merge(pair);
      part.tally.survey(*part.shard, vocabulary.size() - 1, first, last);
      if (at) part.tally.hand_over();
    });
    Tally& total = parts_[0].tally;
    for (size_t at = 1; at < parts_.size(); ++at) total.take(parts_[at].tally);
    total.drain(visit);
  }

  // Counts what stands up to `last` frames after each token. key_of(token, other, shift, times)
  // runs on any thread, and names the pair if it is to go into `counts`.
  template <class KeyOf>
  void count_pairs(int last, const KeyOf& key_of, PairCounts& counts) {
    std::atomic<int> next{0};
    std::mutex inserting;
    team_.each([&](size_t at) {
      std::vector<PairCounts::Change> kept;
      const auto insert_kept = [&] {
        const std::lock_guard<std::mutex> locked(inserting);
        for (const auto& [key, times] : kept) counts.insert(key, times);
        kept.clear();
      };
      Tally& tally = parts_[at].tally;
      for (int token = next++; token < vocabulary.size(); token = next++) {
        for (Part& part : parts_) tally.survey(*part.shard, token, 0, last);
        tally.drain([&](int other, int shift, Word times) {
          if (const auto key = key_of(token, other, shift, times)) kept.push_back({*key, times});
        });
        if (kept.size() >= kPairsAtOnce) insert_kept();
      }
      insert_kept();
    });
  }

 private:
  static constexpr size_t kMaxShards = 16, kLeastShardFrames = 8192, kChunksInTurn = 16;
  static constexpr size_t kPairsAtOnce = 4096;

  struct alignas(64) Part {
    std::unique_ptr<Shard> shard;
    size_t valid = 0;
    Tally tally;
  };

  static size_t shards_for(size_t frames, int threads) {
    if (frames > PairCounts::kMaxCount) throw std::length_error("too many frames to train on");
    return std::clamp<size_t>(frames / kLeastShardFrames, 1,
                              std::clamp<size_t>(threads, 1, kMaxShards));
  }

  // The shards take turns, so that each has a like share of every pair.
  std::vector<CellBatch> share(const std::vector<CellBatch>& batches, size_t shard) const {
    std::vector<CellBatch> own;
    size_t turn = 0;
    for (const CellBatch& batch : batches) {
      const size_t chunk_cells = size_t(batch.horizon) * vocabulary.slots;
      for (size_t first = 0; first < batch.chunks; first += kChunksInTurn) {
        if (turn++ % parts_.size() != shard) continue;
        own.push_back({batch.cells + first * chunk_cells,
                       std::min(kChunksInTurn, batch.chunks - first), batch.horizon});
      }
    }
    return own;
  }

  size_t valid() const {
    size_t total = 0;
    for (const Part& part : parts_) total += part.valid;
    return total;
  }

  std::vector<Part> parts_;
  Team team_;
};

}  // namespace actioncodec2
