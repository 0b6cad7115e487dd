// The beam search for a short row, parser version 1. shortest.py is the readable statement.
#pragma once

#include "matches.hpp"

namespace actioncodec2 {

constexpr int kMaxBeamWidth = 64;

class ShortestParser {
  struct Path {
    Window covered;
    std::int64_t gain;
    int front;
    // Where the path's history ends: its own last step, or its parent's while it is a child.
    int step;
    // Bit i is set if frame front + i is closed.
    std::uint32_t closed;
    Instance last;
    bool in_debt;
  };

  struct Step {
    int parent;
    Instance instance;
  };

 public:
  struct Scratch {
    Matches matches;
    std::vector<Step> steps;
  };

  ShortestParser(const Vocabulary& vocabulary, const std::vector<int>& weights, int beam_width)
      : vocabulary_(vocabulary), ranking_(vocabulary, weights), width_(beam_width) {
    require(vocabulary.lookahead <= kBlock, "the search needs a lookahead of at most 8");
    require(beam_width >= 1 && beam_width <= kMaxBeamWidth, "bad beam width");
  }

  void parse(const SparseFrames& frames, Scratch& scratch, std::vector<Instance>& row) const {
    row.clear();
    if (frames.last < 0) return;
    scratch.matches.find(vocabulary_, ranking_, frames);
    scratch.steps.clear();
    Path paths[2][kMaxBeamWidth + 1];
    Path *beam = paths[0], *next = paths[1];
    beam[0] = {{}, 0, 0, -1, 0, {}, false};
    for (int size = 1;; std::swap(beam, next)) {
      int kept = best_children(beam, size, frames, scratch.matches, true, width_, next);
      // A debt may prove unpayable, whereas single atoms always finish a path without one.
      if (std::all_of(next, next + kept, [](const Path& path) { return path.in_debt; })) {
        kept += best_children(beam, size, frames, scratch.matches, false, 1, next + kept);
      }
      size = kept;
      for (Path* path = next; path < next + size; ++path) {
        scratch.steps.push_back({path->step, path->last});
        path->step = count(scratch.steps) - 1;
        if (path->front <= frames.last) continue;
        for (int step = path->step; step >= 0; step = scratch.steps[step].parent) {
          row.push_back(scratch.steps[step].instance);
        }
        std::reverse(row.begin(), row.end());
        return put_closers_last(vocabulary_, row);
      }
    }
  }

 private:
  // Writes up to `most` distinct children by falling gain; earlier parents and ids win ties.
  int best_children(const Path* beam, int size, const SparseFrames& frames, Matches& matches,
                    bool allow_debt, int most, Path* best) const {
    int kept = 0;
    for (const Path* parent = beam; parent < beam + size; ++parent) {
      const int lead = lowest_bit(frames.needed[parent->front] & ~parent->covered.frame(0));
      const Matches::Place place = matches.at(parent->front, lead);
      for (int index = place.first; index < place.last; ++index) {
        const Candidate candidate = matches.candidate(index);
        const std::int64_t gain = parent->gain + candidate.gain;
        if (kept == most && gain <= best[most - 1].gain) break;
        Path child;
        if (!extend(*parent, candidate, frames, matches, child)) continue;
        if (child.in_debt && !allow_debt) continue;
        int rank = kept;
        while (rank > 0 && best[rank - 1].gain < gain) --rank;
        // Twins have the same gain, so they can only be adjacent.
        bool known = false;
        for (int twin = rank - 1; twin >= 0 && best[twin].gain == gain && !known; --twin) {
          known = best[twin].front == child.front && best[twin].covered == child.covered;
        }
        if (known) continue;
        kept += kept < most;
        for (int at = kept - 1; at > rank; --at) best[at] = best[at - 1];
        best[rank] = child;
      }
    }
    return kept;
  }

  bool extend(const Path& parent, const Candidate& candidate, const SparseFrames& frames,
              Matches& matches, Path& child) const {
    const Window window = Window::at(vocabulary_.window(candidate.token));
    if (window.meets(parent.covered)) return false;
    const Window covered = parent.covered | window;
    const Window left = Window::at(&frames.needed[parent.front]).without(covered);
    const std::uint32_t closed = parent.closed | candidate.closes;
    std::uint32_t unfinished = 0;
    for (int offset = 0; offset < kBlock; ++offset) {
      unfinished |= std::uint32_t{left.frame(offset) != 0} << offset;
    }
    const std::uint32_t debts = unfinished & closed & ~1u;
    if (debts) {
      const Window unpaid = left.without(matches.within_reach(parent.front, left.frame(0)));
      for (std::uint32_t rest = debts; rest; rest &= rest - 1) {
        if (unpaid.frame(lowest_bit(rest))) return false;
      }
    }
    const int passed =
        std::min(lowest_bit(unfinished | 1u << kBlock), frames.last + 1 - parent.front);
    child.covered = covered.advanced(passed);
    child.gain = parent.gain + candidate.gain;
    child.front = parent.front + passed;
    child.step = parent.step;
    child.closed = closed >> passed;
    child.last = {parent.front, candidate.token};
    child.in_debt = debts != 0;
    return true;
  }

  const Vocabulary& vocabulary_;
  Ranking ranking_;
  int width_;
};

}  // namespace actioncodec2
