// Which tokens fit each place of a chunk, best first.
#pragma once

#include "search_index.hpp"
#include "sparse_frames.hpp"

namespace actioncodec2 {

class Matches {
 public:
  // The tokens with one lead slot that fit anywhere in a stretch, as places in `keys`.
  struct Range {
    std::uint32_t first, last;
  };

  // What `find` found. The search copies it, so that the compiler knows that no store changes it.
  // A long chunk has several stretches of roots.
  template <class Lanes, bool kIsLong>
  struct View {
    const std::int64_t* keys;
    const Range* ranges;
    const std::uint8_t* planes;
    size_t plane_size;
    const Slots* spanning;
    const Window* payable;
    size_t lanes;

    static size_t stretch_of(size_t root) { return kIsLong ? root / kStretch : 0; }
    Range led_by(size_t root, int lead) const {
      return ranges[stretch_of(root) * kSlotsAndEnd + lead];
    }

    // A bit for each of the range's first kColumn tokens that fits at `root`.
    Word fit_at(size_t root, Range range) const {
      const size_t bit = root - stretch_of(root) * kStretch;
      return Lanes::column(planes + bit / 8 * plane_size + range.first,
                           std::min<std::uint32_t>(kColumn, range.last - range.first), bit % 8);
    }

    // What of `left` no token could cover that closes nothing, stands at `root` and is led by one
    // of these slots. Its first frame means nothing.
    Window unpayable(Window left, size_t root, Slots leads) const {
      for (leads &= spanning[root]; leads; leads &= leads - 1) {
        left = Lanes::without(left, payable[root * lanes + lowest_bit(leads)]);
      }
      return left;
    }
  };

  // A bit for each token that fits anywhere.
  std::vector<Word> fitting;

  template <class Lanes>
  void find(const Vocabulary& vocabulary, const SearchIndex& index, const SparseFrames& frames) {
    const int tokens = vocabulary.size(), words = (tokens + 63) / 64;
    lanes_ = vocabulary.slots + 1;
    is_long_ = frames.horizon > 64;
    const int stretches = is_long_ ? frames.last / kStretch + 1 : 1;
    grow(roots_, tokens);
    grow(found_, tokens + kSpareBits);
    grow(trials_, tokens + SearchIndex::kMergesAtOnce);
    grow(ranked_, words);
    grow(ranges_, size_t(stretches) * kSlotsAndEnd);
    fitting.assign(words, 0);
    spanning_.assign(frames.last + 1, 0);
    grow(payable_, spanning_.size() * lanes_);
    present_ = most_ = 0;
    for (int stretch = 0; stretch < stretches; ++stretch) {
      // Nothing may throw while `roots_` holds anything.
      grow(keys_, present_ + tokens);
      grow(present_roots_, present_ + tokens + kColumn);
      collect(index, match<Lanes>(vocabulary, index, frames, stretch * kStretch), stretch);
    }
    plane_size_ = (present_ + 2 * kColumn) / kColumn * kColumn;
    grow(planes_, 8 * plane_size_);
    Lanes::spread(present_roots_.data(), present_, planes_.data(), plane_size_);
  }

  // No root has more tokens than this.
  int most() const { return most_; }
  bool is_long() const { return is_long_; }

  template <class Lanes, bool kIsLong>
  View<Lanes, kIsLong> view() const {
    return {keys_.data(),     ranges_.data(),  planes_.data(), plane_size_,
            spanning_.data(), payable_.data(), size_t(lanes_)};
  }

 private:
  // The roots in one word whose whole window lies in that word.
  static constexpr int kStretch = 64 - kBlock;
  static constexpr int kSlotsAndEnd = kMaxSlots + 1;

  // Lists the ranks that fit in the 64 frames from `first` on, and returns how many. The merges of
  // one depth are gathered before any is tried, which leaves few branches to mispredict.
  template <class Lanes>
  int match(const Vocabulary& vocabulary, const SearchIndex& index, const SparseFrames& frames,
            int first) {
    Word* roots = roots_.data();
    std::uint32_t* found = found_.data();
    size_t size = 0, done = 0;
    const auto note = [&](std::uint32_t rank, Word bits) {
      roots[rank] = bits;
      found[size] = rank;
      size += bits != 0;
    };
    const Merge* merges = index.merges.data();
    const std::uint32_t* starts = index.merge_starts.data();
    const auto follow_up = [&] {
      while (done < size) {
        Merge *const trials = trials_.data(), *end = trials;
        for (; done < size; ++done) {
          const std::uint32_t* start = starts + found[done];
          const Merge* own = merges + start[0];
          Merge* copy = std::exchange(end, end + (start[1] - start[0]));
          do {
            Lanes::copy_line(own, copy);
            own += SearchIndex::kMergesAtOnce;
          } while ((copy += SearchIndex::kMergesAtOnce) < end);
        }
#pragma GCC unroll 2
        for (const Merge* at = trials; at < end; ++at)
          note(at->token, roots[at->left] & roots[at->right] >> at->offset);
      }
    };
    // Closing the idle frames at the end is legal, and lets more tokens fit there.
    const int closable = frames.horizon - 1 - first;
    note(index.ranks[vocabulary.end_atom()], closable >= 64 ? ~Word{0} : (Word{1} << closable) - 1);
    follow_up();
    for (int at = 0; at < frames.kinds; ++at) {
      const Token atom = frames.atoms[at];
      note(index.ranks[atom], frames_from(frames.roots_of(atom), frames.words, first));
    }
    follow_up();
    return int(size);
  }

  // Sorts the found tokens by rank, and leaves `roots_` and `ranked_` all zero again.
  void collect(const SearchIndex& index, int size, int stretch) {
    const SearchIndex::Candidate* candidates = index.candidates.data();
    Word *ranked = ranked_.data(), *roots = roots_.data(), *tokens = fitting.data();
    std::uint32_t* found = found_.data();
    for (int at = 0; at < size; ++at) {
      const std::uint32_t rank = found[at], token = candidates[rank].token;
      tokens[token / 64] |= Word{1} << token % 64;
      ranked[rank / 64] |= Word{1} << rank % 64;
    }
    list_bits(ranked, count(fitting), found);
    std::fill_n(ranked, fitting.size(), 0);
    for (; size && found[size - 1] >= index.placeable; --size) roots[found[size - 1]] = 0;
    Range* ranges = &ranges_[stretch * kSlotsAndEnd];
    std::fill_n(ranges, kSlotsAndEnd, Range{});
    std::int64_t* keys = keys_.data();
    Word* present_roots = present_roots_.data();
    const size_t first = present_, end = first + size;
    for (size_t at = first; at < end; ++at) {
      const size_t rank = *found++;
      const SearchIndex::Candidate& candidate = candidates[rank];
      keys[at] = candidate.key;
      present_roots[at] = std::exchange(roots[rank], 0);
      ranges[candidate.lead].last = std::uint32_t(at + 1);
      if (__builtin_expect(candidate.spans, 0))
        note_payable(index.covers[rank].window, candidate.lead, present_roots[at], stretch);
    }
    for (std::uint32_t lead = 0, at = std::uint32_t(first); lead < unsigned(lanes_); ++lead) {
      ranges[lead].first = at;
      at = std::max(at, ranges[lead].last);
    }
    present_ += size;
    most_ = std::max(most_, size);
  }

  void note_payable(const Window& window, int lead, Word roots, int stretch) {
    if (is_long_) roots &= (Word{1} << kStretch) - 1;
    for (; roots; roots &= roots - 1) {
      const size_t root = stretch * kStretch + lowest_bit(roots);
      Window& payable = payable_[root * lanes_ + lead];
      payable = spanning_[root] >> lead & 1 ? PortableLanes::joined(payable, window) : window;
      spanning_[root] |= Slots{1} << lead;
    }
  }

  bool is_long_ = false;
  int lanes_ = 0, present_ = 0, most_ = 0;
  // By rank.
  std::vector<Word> roots_, ranked_;
  std::vector<std::uint32_t> found_;
  std::vector<Merge> trials_;
  // By stretch and then by rank, the tokens that fit there; `ranges_` is by (stretch, lead slot).
  std::vector<Word> present_roots_;
  std::vector<std::int64_t> keys_;
  std::vector<Range> ranges_;
  // Plane p has byte p of each of `present_roots_`, so one load asks many tokens about a root.
  std::vector<std::uint8_t> planes_;
  size_t plane_size_ = 0;
  // By root, the lead slots that have anything in `payable_`, which is by (root, lead slot).
  std::vector<Slots> spanning_;
  std::vector<Window> payable_;
};

}  // namespace actioncodec2
