// The beam search for a short row, parser version 1. shortest.py is the readable statement.
#pragma once

#include "matches.hpp"

namespace actioncodec2 {

// It keeps its buffers from chunk to chunk.
class ShortestParser {
 public:
  // The instances by (root, lead slot). The chunk must have an atom.
  template <class Lanes>
  void parse(const Vocabulary& vocabulary, const SearchIndex& index, int width,
             const SparseFrames& frames, std::vector<Instance>& row) {
    matches_.find<Lanes>(vocabulary, index, frames);
    int length = 0;
    int step = matches_.is_long()
                   ? search(matches_.view<Lanes, true>(), index, width, frames, length)
                   : search(matches_.view<Lanes, false>(), index, width, frames, length);
    row.resize(length);
    for (; length--; step = steps_[step].parent) row[length] = steps_[step].instance;
  }

  // A bit for each token that fits anywhere in the last chunk.
  const Word* fitting() const { return matches_.fitting.data(); }

 private:
  struct alignas(64) Path {
    Window covered;
    std::int64_t gain;
    int front, step;
    // Bit i is set if frame front + i is closed.
    std::uint32_t closed;
  };

  struct Step {
    int parent;
    Instance instance;
  };

  // An offer is the key of a token that a path may take, and orders all children.
  using Offer = std::int64_t;
  static constexpr Offer kNoOffer = -1;
  // So many offers are compared without a loop.
  static constexpr int kUsualWidth = 4;
  static constexpr int kLastParent = (1 << (SearchIndex::kGainShift - SearchIndex::kRankBits)) - 1;

  // The last step of the first path to cover every atom. Each path's offers come sorted, so they
  // are merged, and only the children that get as far as the beam are made.
  template <class Lanes, bool kIsLong>
  int search(const Matches::View<Lanes, kIsLong> matches, const SearchIndex& index, int width,
             const SparseFrames& frames, int& length) {
    const SearchIndex::Cover* covers = index.covers.data();
    const SearchIndex::Candidate* candidates = index.candidates.data();
    grow(offers_, size_t(width + 1) * (matches_.most() + 1));
    const Slots* needed = frames.needed.data();
    const int end = frames.last + 1;
    Path paths[2][kMaxBeamWidth + 1];
    Path *beam = paths[0], *next = paths[1];
    beam[0] = {{}, 0, 0, -1, 0};
    const Offer* heads[kMaxBeamWidth + 1];
    Offer firsts[kMaxBeamWidth + 1];
    for (int size = 1, steps = 0;; std::swap(beam, next)) {
      ++length;
      grow(steps_, steps + width + 1);
      Step* taken = steps_.data();
      Offer* offers = offers_.data();
      std::fill_n(firsts, kUsualWidth, kNoOffer);
      for (int parent = 0; parent < size; ++parent) {
        heads[parent] = offers;
        offers = make_offers(matches, covers, beam[parent], parent, needed, offers);
        firsts[parent] = *heads[parent];
      }
      int kept = 0;
      // A debt may prove unpayable, whereas single atoms always finish a path without one.
      for (bool solvent = false; kept < width || !solvent;) {
        Offer best = std::max(std::max(firsts[0], firsts[1]), std::max(firsts[2], firsts[3]));
        for (int parent = kUsualWidth; parent < size; ++parent) {
          best = std::max(best, firsts[parent]);
          keep_scalar(best);
        }
        if (best == kNoOffer) break;
        const int chosen = ~best >> SearchIndex::kRankBits & kLastParent;
        firsts[chosen] = *++heads[chosen];

        const Path& parent = beam[chosen];
        const size_t rank = SearchIndex::rank_in(best);
        const SearchIndex::Candidate& candidate = candidates[rank];
        const Window covered = Lanes::joined(parent.covered, covers[rank].window);
        const Window left = Lanes::without(Window::at(needed + parent.front), covered);
        const std::uint32_t closed = parent.closed | candidate.closes;
        const std::uint32_t unfinished = Lanes::occupied(left), debts = unfinished & closed & ~1u;
        if (debts) {
          const Slots open = needed[parent.front] & ~Lanes::first(covered);
          const Window unpayable = matches.unpayable(left, parent.front, open);
          if (kept == width || Lanes::occupied(unpayable) & debts) continue;
        }
        const int passed = std::min(lowest_bit(unfinished | 1u << kBlock), end - parent.front);
        Path& child = next[kept];
        Lanes::advance(covered, passed, child.covered);
        child.gain = best >> SearchIndex::kGainShift;
        child.front = parent.front + passed;
        child.closed = closed >> passed;
        if (has_twin<Lanes>(next, kept)) continue;
        taken[steps] = {parent.step, {parent.front, candidate.token}};
        child.step = steps++;
        if (child.front == end) return child.step;
        solvent |= !debts;
        ++kept;
      }
      require(kept > 0, "the search has no way on");
      size = kept;
    }
  }

  // Appends the tokens that neither clash nor run up a debt that nothing could pay, and an end
  // mark.
  template <class Lanes, bool kIsLong>
  static Offer* make_offers(const Matches::View<Lanes, kIsLong>& matches,
                            const SearchIndex::Cover* covers, const Path& path, int parent,
                            const Slots* needed, Offer* offers) {
    const size_t root = path.front;
    const Window covered = path.covered;
    const Window left = Lanes::without(Window::at(needed + root), covered);
    const Slots open = needed[root] & ~path.covered.frames[0];
    const Window unpayable = matches.unpayable(left, root, open & (open - 1));
    const Offer base = path.gain << SearchIndex::kGainShift | (kLastParent - parent)
                                                                  << SearchIndex::kRankBits;
    Matches::Range range = matches.led_by(root, lowest_bit(open));
    do {
      const std::int64_t* keys = matches.keys + range.first;
      for (Word fits = matches.fit_at(root, range); fits; fits &= fits - 1) {
        const std::int64_t key = keys[unsigned(lowest_bit(fits))];
        const SearchIndex::Cover& cover = covers[SearchIndex::rank_in(key)];
        *offers = base + key;
        offers += Lanes::both_miss(cover.window, covered, cover.owed, unpayable);
      }
    } while ((range.first += kColumn) < range.last);
    *offers = kNoOffer;
    return offers + 1;
  }

  // Twins have the same gain, so they can only be adjacent.
  template <class Lanes>
  static bool has_twin(const Path* paths, int last) {
    const Path& path = paths[last];
    for (int at = last - 1; at >= 0 && paths[at].gain == path.gain; --at) {
      if (paths[at].front == path.front && Lanes::equal(paths[at].covered, path.covered))
        return true;
    }
    return false;
  }

  Matches matches_;
  std::vector<Step> steps_;
  std::vector<Offer> offers_;
};

}  // namespace actioncodec2
