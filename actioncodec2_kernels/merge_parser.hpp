// Encoding in merge order: one pass over the rules, with a token's instances as bits over time.
#pragma once

#include "sparse_frames.hpp"

namespace actioncodec2 {

class MergeParser {
 public:
  struct Scratch {
    // By (token, word). It is all zero between chunks.
    std::vector<Word> live;
    // For long chunks: by token, the frames at which it ever stood, modulo 64.
    std::vector<Word> folded;
    std::vector<Slots> leads;
    std::vector<std::uint32_t> tokens;
    std::vector<Word> wanted;
    std::vector<Instance> row;
  };

  explicit MergeParser(const Vocabulary& vocabulary)
      : vocabulary_(vocabulary), usable_((vocabulary.size() + 63) / 64) {
    for (const Merge& merge : vocabulary.merges) {
      const auto& shapes = vocabulary.shapes;
      const bool ordered = merge.offset || shapes[merge.left].lead < shapes[merge.right].lead;
      if (!ordered || !shapes[merge.token].placeable()) continue;
      merges_.push_back(merge);
      usable_[merge.token / 64] |= Word{1} << merge.token % 64;
    }
  }

  // Gives the instances by (root, lead slot), and overwrites frames.grid. `fitting`, if given, has
  // a bit for each token that fits anywhere in the chunk; the other rules are then skipped.
  void parse(SparseFrames& frames, const Word* fitting, Scratch& scratch,
             std::vector<Instance>& row) const {
    const int words = frames.words;
    scratch.leads = frames.needed;
    std::vector<Word>& folded = scratch.folded;
    if (words > 1) folded.assign(vocabulary_.size(), 0);
    // Nothing may throw while `live` holds anything.
    const size_t lanes = vocabulary_.slots + 1;
    grow(scratch.live, size_t(vocabulary_.size()) * words);
    grow(scratch.tokens, vocabulary_.size() + kSpareBits);
    grow(scratch.wanted, usable_.size());
    grow(scratch.row, (frames.last + 1) * lanes);
    Word* live = scratch.live.data();
    std::copy_n(frames.roots_of(0), size_t(vocabulary_.atom_count) * words, live);
    const auto try_merge = [&](const Merge& merge) {
      const Word later = folded[merge.right];
      if (!(folded[merge.left] & (later >> merge.offset | later << (-merge.offset & 63)))) return;
      const Word* left = live + size_t(merge.left) * words;
      const Word* right = live + size_t(merge.right) * words;
      for (int word = 0; word < words; ++word) {
        const Word found = left[word] & frames_from(right, words, word * 64 + merge.offset);
        if (!found) continue;
        folded[merge.token] |= found;
        apply(merge, found, word * 64, frames, scratch);
      }
    };
    const auto try_in_one_word = [&](const Merge& merge) {
      const Word found = live[merge.left] & live[merge.right] >> merge.offset;
      if (__builtin_expect(found != 0, 0)) apply(merge, found, 0, frames, scratch);
    };
    if (words == 1) {
      for_each_merge(fitting, scratch, try_in_one_word);
    } else {
      for (int atom = 0; atom < vocabulary_.atom_count; ++atom) {
        for (int word = 0; word < words; ++word) folded[atom] |= live[size_t(atom) * words + word];
      }
      for_each_merge(fitting, scratch, try_merge);
    }
    Instance* next = scratch.row.data();
    for (int root = 0; root <= frames.last; ++root) {
      for (Slots leads = scratch.leads[root]; leads; leads &= leads - 1) {
        const Token token = frames.grid[root * lanes + lowest_bit(leads)];
        live[size_t(token) * words + (root >> 6)] = 0;
        *next++ = {root, token};
      }
    }
    row.assign(scratch.row.data(), next);
  }

 private:
  template <class Visit>
  void for_each_merge(const Word* fitting, Scratch& scratch, Visit&& visit) const {
    if (!fitting) {
#pragma GCC unroll 4
      for (const Merge& merge : merges_) visit(merge);
      return;
    }
    for (size_t at = 0; at < usable_.size(); ++at) scratch.wanted[at] = fitting[at] & usable_[at];
    const std::uint32_t* tokens = scratch.tokens.data();
    const size_t size = list_bits(scratch.wanted.data(), count(usable_), scratch.tokens.data());
    const Merge* merges = vocabulary_.merges.data();
    for (size_t at = 0, atoms = vocabulary_.atom_count; at < size; ++at)
      visit(merges[tokens[at] - atoms]);
  }

  void apply(const Merge& merge, Word found, int first, SparseFrames& frames,
             Scratch& scratch) const {
    const auto word = [&](Token token, int frame) -> Word& {
      return scratch.live[size_t(token) * frames.words + (frame >> 6)];
    };
    const size_t lanes = vocabulary_.slots + 1;
    const auto touches_at = [&](size_t frame) {
      std::uint32_t touches = 0;
      for (Slots leads = scratch.leads[frame]; leads; leads &= leads - 1) {
        touches |= vocabulary_.shapes[frames.grid[frame * lanes + lowest_bit(leads)]].touches;
      }
      return touches;
    };
    for (; found; found &= found - 1) {
      const int root = first + lowest_bit(found), other = root + merge.offset;
      const Word bit = Word{1} << (root & 63);
      // In a run of one token, the previous merge may have taken this instance.
      if (!(word(merge.left, root) & bit) ||
          is_blocked(vocabulary_.shapes[merge.right], scratch.leads.data(), root, merge.offset,
                     touches_at)) {
        continue;
      }
      word(merge.left, root) ^= bit;
      word(merge.right, other) ^= Word{1} << (other & 63);
      word(merge.token, root) |= bit;
      scratch.leads[other] ^= Slots{1} << vocabulary_.shapes[merge.right].lead;
      frames.grid[root * lanes + vocabulary_.shapes[merge.left].lead] = merge.token;
    }
  }

  const Vocabulary& vocabulary_;
  // The rules that can apply, as a bit for each token and as a list.
  std::vector<Word> usable_;
  std::vector<Merge> merges_;
};

}  // namespace actioncodec2
