// Which tokens fit each place of a chunk, best first. The search asks for few places, so each
// list is made when it is first needed.
#pragma once

#include "search_index.hpp"
#include "sparse_frames.hpp"

namespace actioncodec2 {

template <class Item>
void grow(std::vector<Item>& items, size_t size) {
  if (items.size() < size) items.resize(2 * size);
}

class Matches {
 public:
  struct Place {
    // All that its tokens which close nothing could cover.
    Window payable;
    int first, last;
  };

  // A bit for each token that fits anywhere.
  std::vector<Word> fitting;

  void find(const Vocabulary& vocabulary, const SearchIndex& index, const SparseFrames& frames) {
    index_ = &index;
    lanes_ = vocabulary.slots + 1;
    stretches_ = frames.horizon <= 64 ? 1 : std::max(frames.last, 0) / kStretch + 1;
    grow(roots_, vocabulary.size());
    grow(found_, vocabulary.size() + 1);
    grow(ranked_, index.candidates.size() / 64 + 1);
    grow(places_, size_t(frames.last + 1) * lanes_);
    grow(starts_, size_t(stretches_) * lanes_ + 1);
    fitting.assign((vocabulary.size() + 63) / 64, 0);
    known_.assign(frames.last + 1, 0);
    listed_ = present_ = 0;
    for (int stretch = 0; stretch < stretches_; ++stretch) {
      collect(match(vocabulary, frames, stretch * kStretch), &starts_[size_t(stretch) * lanes_]);
    }
  }

  template <class Lanes>
  const Place& at(int root, int lead) {
    Place& place = places_[size_t(root) * lanes_ + lead];
    if (known_[root] >> lead & 1) return place;
    known_[root] |= Slots{1} << lead;
    const int stretch = std::min(root / kStretch, stretches_ - 1), bit = root - stretch * kStretch;
    const int* starts = &starts_[size_t(stretch) * lanes_ + lead];
    const int last = starts[1];
    grow(lists_, listed_ + last - starts[0]);
    std::uint32_t* next = lists_.data() + listed_;
    const std::uint32_t* ranks = present_ranks_.data();
    const SearchIndex::Candidate* candidates = index_->candidates.data();
    const SearchIndex::Cover* covers = index_->covers.data();
    const std::uint32_t empty = std::uint32_t(index_->candidates.size());
    Window payable{};
    for (int first = starts[0]; first < last; first += 64) {
      Word fits = Lanes::column(&present_roots_[first], std::min(64, last - first), bit);
      for (; fits; fits &= fits - 1) {
        const std::uint32_t rank = *next++ = ranks[first + lowest_bit(fits)];
        payable = Lanes::joined(payable, covers[candidates[rank].closes ? empty : rank].window);
      }
    }
    place = {payable, listed_, int(next - lists_.data())};
    listed_ = place.last;
    return place;
  }

  // The ranks of the places' tokens; valid until the next call of `at`.
  const std::uint32_t* lists() const { return lists_.data(); }

  // All that tokens which close nothing could still cover from `root`, led by these slots.
  template <class Lanes>
  Window within_reach(int root, Slots leads) {
    Window reach{};
    for (; leads; leads &= leads - 1) {
      reach = Lanes::joined(reach, at<Lanes>(root, lowest_bit(leads)).payable);
    }
    return reach;
  }

 private:
  // The roots in one word whose whole window lies in that word.
  static constexpr int kStretch = 64 - kBlock;

  // Lists the tokens that fit in the 64 frames from `first` on, by depth, and returns how many.
  int match(const Vocabulary& vocabulary, const SparseFrames& frames, int first) {
    Word* roots = roots_.data();
    Token* found = found_.data();
    int size = 0;
    const auto note = [&](Token token, Word bits) {
      roots[token] = bits;
      found[size] = token;
      size += bits != 0;
    };
    const Word* atoms = frames.roots.data();
    const int words = frames.words;
    for (size_t atom = 0, end = vocabulary.end_atom(); atom < end; ++atom) {
      note(Token(atom), words == 1 ? atoms[atom] : frames_from(atoms + atom * words, words, first));
    }
    // Closing the idle frames at the end is legal, and lets more tokens fit there.
    const int closable = frames.horizon - 1 - first;
    note(vocabulary.end_atom(), closable >= 64 ? ~Word{0} : (Word{1} << closable) - 1);
    const Merge* merges = index_->merges.data();
    const std::uint32_t* starts = index_->merge_starts.data();
    for (int key = 0; key < size; ++key) {
      const Merge* end = merges + starts[found[key] + 1];
      for (const Merge* at = merges + starts[found[key]]; at < end; ++at) {
        const Merge merge = *at;
        note(merge.token, roots[merge.left] & roots[merge.right] >> merge.offset);
      }
    }
    return size;
  }

  // Sorts the found tokens by rank, and leaves `roots_` and `ranked_` all zero again.
  void collect(int size, int* starts) {
    const std::uint32_t ranks = std::uint32_t(index_->candidates.size());
    grow(present_roots_, present_ + size + kBlock);
    grow(present_ranks_, present_ + size);
    for (int at = 0; at < size; ++at) {
      const std::uint32_t token = found_[at], rank = index_->ranks[token];
      fitting[token / 64] |= Word{1} << token % 64;
      ranked_[rank / 64] |= Word{rank < ranks} << rank % 64;
    }
    const int before = present_;
    int present = present_;
    for (std::uint32_t word = 0; word <= ranks / 64; ++word) {
      for (Word bits = std::exchange(ranked_[word], 0); bits; bits &= bits - 1, ++present) {
        const std::uint32_t rank = present_ranks_[present] = word * 64 + lowest_bit(bits);
        present_roots_[present] = roots_[index_->candidates[rank].token];
      }
    }
    present_ = present;
    for (int lead = 0, at = before; lead <= lanes_; starts[lead++] = at) {
      while (at < present && int(present_ranks_[at]) < index_->starts[lead]) ++at;
    }
    for (int at = 0; at < size; ++at) roots_[found_[at]] = 0;
  }

  const SearchIndex* index_ = nullptr;
  int lanes_ = 0, stretches_ = 0, listed_ = 0, present_ = 0;
  std::vector<Word> roots_, ranked_;
  std::vector<Token> found_;
  // By stretch and then by rank, the tokens that fit there; `starts_` is by (stretch, lead slot).
  std::vector<Word> present_roots_;
  std::vector<std::uint32_t> present_ranks_;
  std::vector<int> starts_;
  std::vector<Slots> known_;
  std::vector<Place> places_;
  std::vector<std::uint32_t> lists_;
};

}  // namespace actioncodec2
