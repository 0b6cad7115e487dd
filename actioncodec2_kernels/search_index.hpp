// A vocabulary, arranged for the search. Made once, and shared by threads.
#pragma once

#include <numeric>

#include "window.hpp"

namespace actioncodec2 {

struct SearchIndex {
  // A placeable token.
  struct Candidate {
    std::int32_t gain;
    Token token;
    std::uint16_t closes;
  };

  // Its atoms, and what it leaves uncovered in the later frames that it closes: one cache line.
  struct alignas(64) Cover {
    Window window, owed;
  };

  // By lead slot, and within one by falling gain and then by id.
  std::vector<Candidate> candidates;
  // By rank, and then an empty one.
  std::vector<Cover> covers;
  std::vector<int> starts;
  // By token, its place among the candidates; one past them if it is not placeable.
  std::vector<std::uint32_t> ranks;
  // The merges by their key part, which is the deeper one, or else the later and so the rarer.
  // Taking tokens by depth, a merge need only be tried if its key part was found.
  std::vector<Merge> merges;
  std::vector<std::uint32_t> merge_starts;

  SearchIndex(const Vocabulary& vocabulary, const std::vector<int>& weights) {
    rank(vocabulary, vocabulary.summed(weights));
    index_merges(vocabulary);
  }

 private:
  void rank(const Vocabulary& vocabulary, const std::vector<int>& gains) {
    const std::vector<Shape>& shapes = vocabulary.shapes;
    std::vector<int> order;
    starts.assign(vocabulary.slots + 2, 0);
    for (int token = 0; token < vocabulary.size(); ++token) {
      if (!shapes[token].placeable()) continue;
      order.push_back(token);
      ++starts[shapes[token].lead + 1];
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) {
      return std::pair{shapes[a].lead, -gains[a]} < std::pair{shapes[b].lead, -gains[b]};
    });
    ranks.assign(vocabulary.size(), std::uint32_t(order.size()));
    candidates.reserve(order.size());
    for (const int token : order) {
      ranks[token] = std::uint32_t(candidates.size());
      const Window window = Window::at(vocabulary.window(token));
      Window owed = PortableLanes::without(Window::at(vocabulary.claim(token)), window);
      owed.frames[0] = 0;
      candidates.push_back({gains[token], Token(token), std::uint16_t(shapes[token].closes)});
      covers.push_back({window, owed});
    }
    covers.emplace_back();
  }

  void index_merges(const Vocabulary& vocabulary) {
    std::vector<int> depths(vocabulary.size(), 0);
    const auto key = [&](const Merge& merge) {
      const std::pair left{depths[merge.left], merge.left}, right{depths[merge.right], merge.right};
      return std::max(left, right).second;
    };
    merge_starts.assign(vocabulary.size() + 1, 0);
    for (const Merge& merge : vocabulary.merges) {
      depths[merge.token] = depths[key(merge)] + 1;
      ++merge_starts[key(merge) + 1];
    }
    std::partial_sum(merge_starts.begin(), merge_starts.end(), merge_starts.begin());
    std::vector<std::uint32_t> next = merge_starts;
    merges.resize(vocabulary.merges.size());
    for (const Merge& merge : vocabulary.merges) merges[next[key(merge)]++] = merge;
  }
};

}  // namespace actioncodec2
