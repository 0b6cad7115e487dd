// Which tokens fit each place of a chunk, best first. The search asks for few places, so each
// list is made when it is first needed.
#pragma once

#include <cstring>

#include "sparse_frames.hpp"

namespace actioncodec2 {

// Eight frames of slots, two to a word; frame 0 is the low half of word 0 on little-endian CPUs,
// and `frame` hides the difference on others.
struct Window {
  std::array<Word, kBlock / 2> words;

  static Window at(const Slots* frames) {
    Window window;
    std::memcpy(&window, frames, sizeof window);
    return window;
  }
  Slots frame(int offset) const {
    Slots slots;
    std::memcpy(&slots, reinterpret_cast<const char*>(this) + offset * sizeof slots, sizeof slots);
    return slots;
  }
  bool meets(const Window& other) const {
    Word common = 0;
    for (size_t at = 0; at < words.size(); ++at) common |= words[at] & other.words[at];
    return common != 0;
  }
  bool operator==(const Window& other) const {
    Word differing = 0;
    for (size_t at = 0; at < words.size(); ++at) differing |= words[at] ^ other.words[at];
    return differing == 0;
  }
  Window operator|(Window other) const {
    for (size_t at = 0; at < words.size(); ++at) other.words[at] |= words[at];
    return other;
  }
  Window without(Window other) const {
    for (size_t at = 0; at < words.size(); ++at) other.words[at] = words[at] & ~other.words[at];
    return other;
  }
  Window advanced(int frames) const {
    Slots padded[2 * kBlock] = {};
    std::memcpy(padded, this, sizeof *this);
    return at(padded + frames);
  }
};

struct Candidate {
  std::int32_t gain;
  Token token;
  std::uint16_t closes;
};

// The placeable tokens by lead slot, and within one by falling gain and then by id.
struct Ranking {
  std::vector<Candidate> candidates;
  std::vector<int> starts;

  Ranking(const Vocabulary& vocabulary, const std::vector<int>& weights) {
    const std::vector<int> gains = vocabulary.summed(weights);
    for (int lead = 0; lead <= vocabulary.slots; ++lead) {
      starts.push_back(count(candidates));
      for (int token = 0; token < vocabulary.size(); ++token) {
        const Shape& shape = vocabulary.shapes[token];
        if (shape.lead == lead && shape.placeable()) {
          candidates.push_back({gains[token], Token(token), std::uint16_t(shape.closes)});
        }
      }
      std::stable_sort(candidates.begin() + starts.back(), candidates.end(),
                       [](const Candidate& a, const Candidate& b) { return a.gain > b.gain; });
    }
    starts.push_back(count(candidates));
  }
};

class Matches {
 public:
  struct Place {
    int first, last;
  };

  void find(const Vocabulary& vocabulary, const Ranking& ranking, const SparseFrames& frames) {
    vocabulary_ = &vocabulary;
    lanes_ = vocabulary.slots + 1;
    stretches_ = frames.horizon <= 64 ? 1 : std::max(frames.last, 0) / kStretch + 1;
    roots_.resize(vocabulary.size());
    known_.assign(frames.last + 1, 0);
    grow(places_, size_t(frames.last + 1) * lanes_);
    starts_.clear();
    listed_ = 0;
    size_t found = 0;
    for (int stretch = 0; stretch < stretches_; ++stretch) {
      match(frames, stretch * kStretch);
      grow(present_, found + ranking.candidates.size());
      for (int lead = 0; lead < lanes_; ++lead) {
        starts_.push_back(found);
        for (int at = ranking.starts[lead]; at < ranking.starts[lead + 1]; ++at) {
          const Word roots = roots_[ranking.candidates[at].token];
          present_[found] = {roots, ranking.candidates[at]};
          found += roots != 0;
        }
      }
    }
    starts_.push_back(found);
  }

  Place at(int root, int lead) {
    Place& place = places_[size_t(root) * lanes_ + lead];
    if (known_[root] >> lead & 1) return place;
    known_[root] |= Slots{1} << lead;
    const int stretch = std::min(root / kStretch, stretches_ - 1), bit = root - stretch * kStretch;
    const size_t first = starts_[stretch * lanes_ + lead],
                 last = starts_[stretch * lanes_ + lead + 1];
    grow(lists_, listed_ + last - first);
    int listed = listed_;
    for (size_t at = first; at < last; ++at) {
      lists_[listed] = present_[at].candidate;
      listed += present_[at].roots >> bit & 1;
    }
    place = {listed_, listed};
    listed_ = listed;
    return place;
  }

  Candidate candidate(int index) const { return lists_[index]; }

  // All that tokens which close nothing could still cover from `root`, led by these slots.
  Window within_reach(int root, Slots leads) {
    Window reach{};
    for (; leads; leads &= leads - 1) {
      const Place place = at(root, lowest_bit(leads));
      for (int index = place.first; index < place.last; ++index) {
        if (!lists_[index].closes)
          reach = reach | Window::at(vocabulary_->window(lists_[index].token));
      }
    }
    return reach;
  }

 private:
  // The roots in one word whose whole window lies in that word.
  static constexpr int kStretch = 64 - kBlock;

  struct Present {
    Word roots;
    Candidate candidate;
  };

  template <class Item>
  static void grow(std::vector<Item>& items, size_t size) {
    if (items.size() < size) items.resize(2 * size);
  }

  void match(const SparseFrames& frames, int first) {
    Word* roots = roots_.data();
    for (int atom = 0; atom < vocabulary_->atom_count; ++atom) {
      roots[atom] = frames_from(&frames.roots[size_t(atom) * frames.words], frames.words, first);
    }
    // Closing the idle frames at the end is legal, and lets more tokens fit there.
    const int closable = frames.horizon - 1 - first;
    roots[vocabulary_->end_atom()] = closable >= 64 ? ~Word{0} : (Word{1} << closable) - 1;
    for (const Merge merge : vocabulary_->merges) {
      roots[merge.token] = roots[merge.left] & roots[merge.right] >> merge.offset;
    }
  }

  const Vocabulary* vocabulary_ = nullptr;
  int lanes_ = 0, stretches_ = 0, listed_ = 0;
  std::vector<Word> roots_;
  std::vector<Present> present_;
  std::vector<size_t> starts_;
  std::vector<Slots> known_;
  std::vector<Place> places_;
  std::vector<Candidate> lists_;
};

}  // namespace actioncodec2
