// A vocabulary, arranged for the search. Made once, and shared by threads.
#pragma once

#include <numeric>

#include "window.hpp"

namespace actioncodec2 {

// It names tokens by rank. The placeable ones come first: by lead slot, and within one by falling
// gain and then by id.
struct SearchIndex {
  struct Candidate {
    std::int64_t key;
    Token token;
    std::uint8_t closes, lead;
    // It has several frames and closes none, so it can pay a debt.
    bool spans;
  };

  // Its atoms, and what it leaves uncovered in the later frames that it closes: one cache line.
  struct alignas(64) Cover {
    Window window, owed;
  };

  // A key holds a gain, a path's place in the beam and a rank. The largest key is the best.
  static constexpr int kRankBits = 16, kGainShift = kRankBits + 7;
  static size_t rank_in(std::int64_t key) { return size_t{0xFFFF} - Token(key); }

  // A cache line of merges can be read from any start.
  static constexpr int kMergesAtOnce = 64 / sizeof(Merge);

  std::vector<Candidate> candidates;
  std::vector<Cover> covers;
  std::uint32_t placeable = 0;
  // By token.
  std::vector<Token> ranks;
  // The merges by their key part, which is the deeper one, or else the rarer. Taking tokens by
  // depth, a merge need only be tried if its key part was found. Tokens that only close frames fit
  // nearly everywhere, so they are all found first, and count as less deep than any other.
  std::vector<Merge> merges;
  std::vector<std::uint32_t> merge_starts;

  SearchIndex(const Vocabulary& vocabulary, const std::vector<int>& weights) {
    rank(vocabulary, vocabulary.summed(weights));
    index_merges(vocabulary, weights);
  }

 private:
  void rank(const Vocabulary& vocabulary, const std::vector<int>& gains) {
    std::vector<Word> order;
    for (int token = 0; token < vocabulary.size(); ++token) {
      const Shape& shape = vocabulary.shapes[token];
      const Word group = shape.placeable() ? shape.lead : kMaxSlots + 1;
      order.push_back(group << 48 | Word(~std::uint32_t(gains[token])) << 16 | token);
      placeable += shape.placeable();
    }
    std::sort(order.begin(), order.end());
    ranks.resize(order.size());
    covers.reserve(order.size());
    for (const Token token : order) {
      const Shape& shape = vocabulary.shapes[token];
      ranks[token] = Token(candidates.size());
      const Window window = Window::at(vocabulary.window(token));
      Window owed{};
      for (int frame = 1; frame < kBlock; ++frame)
        owed.frames[frame] =
            claim_of(window.frames[frame], vocabulary.slots) ^ window.frames[frame];
      const bool spans = !shape.closes && shape.span > 1;
      const std::int64_t key = std::int64_t{gains[token]} << kGainShift | Token(~ranks[token]);
      candidates.push_back({key, token, std::uint8_t(shape.closes), shape.lead, spans});
      covers.push_back({window, owed});
    }
  }

  void index_merges(const Vocabulary& vocabulary, const std::vector<int>& weights) {
    std::vector<int> depths(vocabulary.size(), 0);
    depths[vocabulary.end_atom()] = -kMaxVocabulary;
    // An atom with a large weight is rare, and so is a late merge.
    const auto order = [&](Token token) {
      return std::pair{depths[token], token < vocabulary.atom_count ? weights[token] : token};
    };
    const auto key_part = [&](const Merge& merge) {
      return order(merge.left) < order(merge.right) ? merge.right : merge.left;
    };
    merge_starts.assign(vocabulary.size() + 1, 0);
    for (const Merge& merge : vocabulary.merges) {
      depths[merge.token] = depths[key_part(merge)] + 1;
      ++merge_starts[ranks[key_part(merge)] + 1];
    }
    std::partial_sum(merge_starts.begin(), merge_starts.end(), merge_starts.begin());
    std::vector<std::uint32_t> next = merge_starts;
    merges.resize(vocabulary.merges.size() + kMergesAtOnce);
    for (const Merge& merge : vocabulary.merges) {
      merges[next[ranks[key_part(merge)]]++] = {ranks[merge.token], ranks[merge.left],
                                                ranks[merge.right], merge.offset};
    }
  }
};

}  // namespace actioncodec2
