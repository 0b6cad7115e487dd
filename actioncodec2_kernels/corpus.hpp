// The training chunks on one time axis, with the live token at each (root frame, lead slot).
#pragma once

#include "pair_counts.hpp"
#include "sparse_frames.hpp"

namespace actioncodec2 {

struct CellBatch {
  const Cell* cells;
  size_t chunks;
  int horizon;
};

class Corpus {
 public:
  using Roots = std::vector<std::uint32_t>;

  Vocabulary vocabulary;
  std::vector<size_t> uses;

  Corpus(Vocabulary atoms, const std::vector<CellBatch>& batches)
      : vocabulary(std::move(atoms)), lanes_(vocabulary.slots + 1), roots_(vocabulary.size()) {
    // Empty frames between chunks keep pairs from spanning two, and scans within bounds.
    const size_t gap = vocabulary.lookahead;
    size_t frames = 2 * gap;
    for (const CellBatch& batch : batches) frames += batch.chunks * (batch.horizon + gap);
    if (frames > PairCounts::kMaxCount) throw std::length_error("too many frames to train on");
    leads_.assign(frames, 0);
    grid_.assign(frames * lanes_, kNone);
    uses.assign(vocabulary.size(), 0);
    size_t first = gap;
    for (const CellBatch& batch : batches) {
      const size_t chunk_cells = size_t(batch.horizon) * vocabulary.slots;
      for (size_t chunk = 0; chunk < batch.chunks; ++chunk, first += batch.horizon + gap) {
        add_chunk(batch.cells + chunk * chunk_cells, batch.horizon, first);
      }
    }
    for (int atom = 0; atom < vocabulary.size(); ++atom) roots_[atom].reserve(uses[atom]);
    for (size_t frame = 0; frame < frames; ++frame) {
      for_each_at(frame, [&](Token atom) { roots_[atom].push_back(std::uint32_t(frame)); });
    }
  }

  template <class Visit>
  void for_each_at(size_t frame, Visit&& visit) const {
    for (Slots leads = leads_[frame]; leads; leads &= leads - 1) {
      visit(grid_[frame * lanes_ + lowest_bit(leads)]);
    }
  }

  // Ascending. Merged instances are dropped from a list only when it is next read.
  const Roots& roots(int token) {
    Roots& all = roots_[token];
    if (all.size() != uses[token]) {
      size_t kept = 0;
      for (const std::uint32_t root : all) {
        all[kept] = root;
        kept += stands(token, root);
      }
      all.resize(kept);
      if (2 * kept < all.capacity()) all.shrink_to_fit();
    }
    return all;
  }

  // The occurrences that may merge and do not overlap an earlier one.
  Roots valid_occurrences(const Pair& pair) {
    const bool from_left = uses[pair.left] <= uses[pair.right];
    Roots valid;
    size_t earlier = 0;
    for (const std::uint32_t at : roots(from_left ? pair.left : pair.right)) {
      const std::uint32_t root = from_left ? at : at - pair.offset;
      if (!(from_left ? stands(pair.right, root + pair.offset) : stands(pair.left, root))) continue;
      if (is_blocked(vocabulary, leads_.data(), grid_.data(), root, pair.right, pair.offset))
        continue;
      if (pair.left == pair.right) {
        while (earlier < valid.size() && valid[earlier] + pair.offset < root) ++earlier;
        if (earlier < valid.size() && valid[earlier] + pair.offset == root) continue;
      }
      valid.push_back(root);
    }
    return valid;
  }

  void merge(const Pair& pair, Roots occurrences) {
    const Token token = Token(vocabulary.size());
    vocabulary.add_merge(pair.left, pair.right, pair.offset);
    const int left = vocabulary.shapes[pair.left].lead, right = vocabulary.shapes[pair.right].lead;
    for (const size_t root : occurrences) {
      grid_[root * lanes_ + left] = token;
      grid_[(root + pair.offset) * lanes_ + right] = kNone;
      leads_[root + pair.offset] ^= Slots{1} << right;
    }
    uses[pair.left] -= occurrences.size();
    uses[pair.right] -= occurrences.size();
    uses.push_back(occurrences.size());
    roots_.push_back(std::move(occurrences));
  }

 private:
  // Also the last possible id, which no further merge can use.
  static constexpr Token kNone = 0xFFFF;

  bool stands(int token, size_t root) const {
    return grid_[root * lanes_ + vocabulary.shapes[token].lead] == token;
  }

  void add_chunk(const Cell* cells, int horizon, size_t first) {
    int last = 0;
    const auto put = [&](int frame, int slot, Token atom) {
      leads_[first + frame] |= Slots{1} << slot;
      grid_[(first + frame) * lanes_ + slot] = atom;
      ++uses[atom];
      last = std::max(last, frame);
    };
    for_each_atom(vocabulary, cells, vocabulary.slots, horizon, put);
    for (int frame = 0; frame < last; ++frame) put(frame, vocabulary.slots, vocabulary.end_atom());
  }

  size_t lanes_;
  std::vector<Slots> leads_;
  std::vector<Token> grid_;
  std::vector<Roots> roots_;
};

}  // namespace actioncodec2
