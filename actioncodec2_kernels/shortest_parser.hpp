// The beam search for a short row, parser version 1. shortest.py is the readable statement.
#pragma once

#include "matches.hpp"

namespace actioncodec2 {

constexpr int kMaxBeamWidth = 64;

class ShortestParser {
  struct Path {
    Window covered;
    std::int64_t gain;
    int front, step;
    // Bit i is set if frame front + i is closed.
    std::uint32_t closed;
    bool in_debt;
  };

  struct Step {
    int parent;
    Instance instance;
  };

  // A token that a path may take, with a key that orders all children: by gain, then by parent.
  struct Offer {
    std::int64_t key;
    std::uint32_t rank;
  };

 public:
  struct Scratch {
    Matches matches;
    std::vector<Step> steps;
    std::vector<Offer> offers;
  };

  ShortestParser(const Vocabulary& vocabulary, const std::vector<int>& weights, int beam_width)
      : vocabulary_(vocabulary), index_(vocabulary, weights), width_(beam_width) {
    require(vocabulary.lookahead <= kBlock, "the search needs a lookahead of at most 8");
    require(beam_width >= 1 && beam_width <= kMaxBeamWidth, "bad beam width");
  }

  // The chunk must have an atom.
  void parse(const SparseFrames& frames, Scratch& scratch, std::vector<Instance>& row) const {
    row.clear();
    for (int step = search(frames, scratch); step >= 0; step = scratch.steps[step].parent) {
      row.push_back(scratch.steps[step].instance);
    }
    std::reverse(row.begin(), row.end());
    put_closers_last(vocabulary_, row);
  }

 private:
  static constexpr int kParentBits = 7, kLastParent = (1 << kParentBits) - 1;
  static constexpr std::int64_t kNoOffer = -1;

  int search(const SparseFrames& frames, Scratch& scratch) const {
#ifdef ACTIONCODEC2_AVX2
    if (has_avx2_) return search_with_avx2(frames, scratch);
#endif
    return search_with<PortableLanes>(frames, scratch);
  }

#ifdef ACTIONCODEC2_AVX2
  ACTIONCODEC2_AVX2 __attribute__((flatten)) int search_with_avx2(const SparseFrames& frames,
                                                                  Scratch& scratch) const {
    return search_with<Avx2Lanes>(frames, scratch);
  }
#endif

  // The last step of the first path to cover every atom. Each path's offers come sorted, so they
  // are merged, and only the children that get as far as the beam are made.
  template <class Lanes>
  int search_with(const SparseFrames& frames, Scratch& scratch) const {
    scratch.matches.find(vocabulary_, index_, frames);
    Path paths[2][kMaxBeamWidth + 1];
    Path *beam = paths[0], *next = paths[1];
    beam[0] = {{}, 0, 0, -1, 0, false};
    int steps = 0, heads[kMaxBeamWidth + 1];
    std::int64_t keys[kMaxBeamWidth + 1];
    for (int size = 1;; std::swap(beam, next)) {
      grow(scratch.steps, steps + width_ + 1);
      for (int parent = 0, offered = 0; parent < size; ++parent) {
        heads[parent] = offered;
        offered = make_offers<Lanes>(beam[parent], parent, frames, scratch, offered);
        keys[parent] = scratch.offers[heads[parent]].key;
      }
      int kept = 0;
      // A debt may prove unpayable, whereas single atoms always finish a path without one.
      for (bool solvent = false; kept < width_ || !solvent;) {
        std::int64_t best = kNoOffer;
        for (int parent = 0; parent < size; ++parent) best = std::max(best, keys[parent]);
        if (best == kNoOffer) break;
        const int parent = kLastParent - int(best & kLastParent);
        const std::uint32_t rank = scratch.offers[heads[parent]].rank;
        keys[parent] = scratch.offers[++heads[parent]].key;
        Path& child = next[kept];
        if (!extend<Lanes>(beam[parent], rank, frames, scratch.matches, child)) continue;
        if ((kept == width_ && child.in_debt) || has_twin<Lanes>(next, kept)) continue;
        scratch.steps[steps] = {beam[parent].step,
                                {beam[parent].front, index_.candidates[rank].token}};
        child.step = steps++;
        if (child.front > frames.last) return child.step;
        solvent |= !child.in_debt;
        ++kept;
      }
      require(kept > 0, "the search has no way on");
      size = kept;
    }
  }

  // Appends the tokens that neither clash nor run up a debt that nothing could pay, and an end
  // mark.
  template <class Lanes>
  int make_offers(const Path& path, int parent, const SparseFrames& frames, Scratch& scratch,
                  int offered) const {
    const Window left = Lanes::without(Window::at(&frames.needed[path.front]), path.covered);
    const Slots open = frames.needed[path.front] & ~path.covered.frames[0];
    const Window unpayable =
        Lanes::without(left, scratch.matches.within_reach<Lanes>(path.front, open & (open - 1)));
    const Matches::Place& place = scratch.matches.at<Lanes>(path.front, lowest_bit(open));
    grow(scratch.offers, offered + place.last - place.first + 1);
    Offer* offers = scratch.offers.data();
    const SearchIndex::Candidate* candidates = index_.candidates.data();
    const SearchIndex::Cover* covers = index_.covers.data();
    const Window covered = path.covered;
    const std::int64_t key = path.gain << kParentBits | (kLastParent - parent);
    const std::uint32_t* ranks = scratch.matches.lists();
    for (int at = place.first, last = place.last; at < last; ++at) {
      const std::uint32_t rank = ranks[at];
      offers[offered] = {key + (std::int64_t{candidates[rank].gain} << kParentBits), rank};
      offered += Lanes::both_miss(covers[rank].window, covered, covers[rank].owed, unpayable);
    }
    offers[offered] = {kNoOffer, 0};
    return offered + 1;
  }

  template <class Lanes>
  bool extend(const Path& parent, std::uint32_t rank, const SparseFrames& frames, Matches& matches,
              Path& child) const {
    const SearchIndex::Candidate candidate = index_.candidates[rank];
    const Window covered = Lanes::joined(parent.covered, index_.covers[rank].window);
    const Window left = Lanes::without(Window::at(&frames.needed[parent.front]), covered);
    const std::uint32_t closed = parent.closed | candidate.closes;
    const std::uint32_t unfinished = Lanes::occupied(left), debts = unfinished & closed & ~1u;
    if (debts) {
      const Window reach = matches.within_reach<Lanes>(parent.front, left.frames[0]);
      if (Lanes::occupied(Lanes::without(left, reach)) & debts) return false;
    }
    const int passed =
        std::min(lowest_bit(unfinished | 1u << kBlock), frames.last + 1 - parent.front);
    child.covered = Lanes::advanced(covered, passed);
    child.gain = parent.gain + candidate.gain;
    child.front = parent.front + passed;
    child.closed = closed >> passed;
    child.in_debt = debts != 0;
    return true;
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

  const Vocabulary& vocabulary_;
  SearchIndex index_;
  int width_;
#ifdef ACTIONCODEC2_AVX2
  bool has_avx2_ = Avx2Lanes::available();
#endif
};

}  // namespace actioncodec2
