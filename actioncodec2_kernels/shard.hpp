// Some of the training chunks on one time axis, with the live token at each (root frame, lead
// slot).
#pragma once

#include <unordered_map>

#include "pair_counts.hpp"
#include "sparse_frames.hpp"
#include "training.hpp"

namespace actioncodec2 {

class alignas(64) Shard {
 public:
  using Roots = std::vector<std::uint32_t>;

  const Vocabulary& vocabulary;
  std::vector<size_t> uses;

  // Empty frames between chunks keep pairs from spanning two, and scans within bounds.
  static size_t frames_for(const std::vector<CellBatch>& batches, size_t gap) {
    size_t frames = 2 * gap;
    for (const CellBatch& batch : batches) frames += batch.chunks * (batch.horizon + gap);
    return frames;
  }

  Shard(const Vocabulary& atoms, const std::vector<CellBatch>& batches)
      : vocabulary(atoms), roots_(vocabulary.size()) {
    const size_t gap = vocabulary.lookahead, frames = frames_for(batches, gap);
    room_ = 2 * frames;
    leads_.assign(frames, 0);
    touches_.assign(frames, 0);
    grid_.assign(frames * (vocabulary.slots + 1), kNone);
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
      visit(token_at(frame, lowest_bit(leads)));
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

  // Counts the occurrences that may merge and do not overlap an earlier one.
  size_t valid_occurrences(const Pair& pair) {
    find_occurrences(pair);
    const Shape right = vocabulary.shapes[pair.right];
    if (right.closes && pair.offset) {
      const auto touches_at = [&](size_t frame) { return touches_[frame]; };
      keep_if([&](size_t root, size_t) {
        return !is_blocked(right, leads_.data(), root, pair.offset, touches_at);
      });
    }
    if (pair.left == pair.right) {
      size_t earlier = 0;
      keep_if([&](size_t root, size_t before) {
        while (earlier < before && valid_[earlier] + pair.offset < root) ++earlier;
        return earlier == before || valid_[earlier] + pair.offset != root;
      });
    }
    return valid_.size();
  }

  // Makes the occurrences that were last counted into the vocabulary's last token.
  void merge(const Pair& pair) {
    forget(pair);
    Roots occurrences = valid_;
    const Token token = Token(vocabulary.size() - 1);
    const int left = vocabulary.shapes[pair.left].lead, right = vocabulary.shapes[pair.right].lead;
    for (const size_t root : occurrences) {
      token_at(root, left) = token;
      token_at(root + pair.offset, right) = kNone;
      const size_t other = root + pair.offset;
      leads_[other] ^= Slots{1} << right;
      touches_[root] |= vocabulary.shapes[token].touches;
      touches_[other] = 0;
      for_each_at(other, [&](Token rest) { touches_[other] |= vocabulary.shapes[rest].touches; });
    }
    uses[pair.left] -= occurrences.size();
    uses[pair.right] -= occurrences.size();
    uses.push_back(occurrences.size());
    roots_.push_back(std::move(occurrences));
  }

 private:
  // Also the last possible id, which no further merge can use.
  static constexpr Token kNone = 0xFFFF;

  // Slot by slot, so that looking for one token reads memory in order.
  Token& token_at(size_t root, int lead) { return grid_[lead * leads_.size() + root]; }
  Token token_at(size_t root, int lead) const { return grid_[lead * leads_.size() + root]; }

  bool stands(int token, size_t root) const {
    return token_at(root, vocabulary.shapes[token].lead) == token;
  }

  // A pair that falls short is asked for again in each round. Its occurrences can only dwindle, so
  // they are remembered, as far as there is room.
  void find_occurrences(const Pair& pair) {
    const auto known = remembered_.find(pair.key());
    const bool is_known = known != remembered_.end();
    const bool from_left = is_known || uses[pair.left] <= uses[pair.right];
    const int rarer = from_left ? pair.left : pair.right;
    // A few merged instances cost less to skip than to drop.
    const bool is_stale = roots_[rarer].size() > uses[rarer] * 9 / 8;
    const Roots& all = is_known ? known->second : is_stale ? roots(rarer) : roots_[rarer];
    const size_t back = from_left ? 0 : pair.offset;
    const Token* lefts = &token_at(0, vocabulary.shapes[pair.left].lead);
    const Token* rights = &token_at(pair.offset, vocabulary.shapes[pair.right].lead);
    valid_.resize(all.size());
    size_t kept = 0;
    for (const size_t at : all) {
      const size_t root = valid_[kept] = std::uint32_t(at - back);
      kept += (lefts[root] == pair.left) & (rights[root] == pair.right);
    }
    valid_.resize(kept);
    forget(pair);
    if (kept > room_) return;
    room_ -= kept;
    remembered_.emplace(pair.key(), valid_);
  }

  void forget(const Pair& pair) {
    if (const auto node = remembered_.extract(pair.key())) room_ += node.mapped().size();
  }

  // `keeps` takes a root, and how many have been kept before it.
  template <class Keeps>
  void keep_if(Keeps&& keeps) {
    size_t kept = 0;
    for (const std::uint32_t root : valid_) {
      const bool stays = keeps(root, kept);
      valid_[kept] = root;
      kept += stays;
    }
    valid_.resize(kept);
  }

  void add_chunk(const Cell* cells, int horizon, size_t first) {
    int last = 0;
    const auto put = [&](int frame, int slot, Token atom) {
      leads_[first + frame] |= Slots{1} << slot;
      touches_[first + frame] = 1;
      token_at(first + frame, slot) = atom;
      ++uses[atom];
      last = std::max(last, frame);
    };
    for_each_atom<PortableLanes>(vocabulary, cells, vocabulary.slots, horizon, put);
    for (int frame = 0; frame < last; ++frame) put(frame, vocabulary.slots, vocabulary.end_atom());
  }

  std::vector<Slots> leads_;
  // By frame, a bit for each frame from there on that the instances rooted there touch.
  std::vector<std::uint32_t> touches_;
  std::vector<Token> grid_;
  std::vector<Roots> roots_;
  Roots valid_;
  std::unordered_map<Word, Roots> remembered_;
  size_t room_ = 0;
};

}  // namespace actioncodec2
