// Learning merges. It makes the choices that trainer.py describes, but keeps the plain counts of
// all pairs up to date rather than counting them again.
#pragma once

#include <functional>
#include <numeric>
#include <optional>
#include <queue>
#include <unordered_set>
#include <utility>

#include "corpus.hpp"

namespace actioncodec2 {

class Trainer {
 public:
  using Progress = std::function<void(int)>;

  // The spatial stage has a lookahead of 1, and names pairs by (low id, high id).
  Trainer(Corpus& corpus, bool spatial, int threads)
      : corpus_(corpus),
        spatial_(spatial),
        lookahead_(spatial ? 1 : corpus.vocabulary.lookahead),
        tallies_(std::clamp(threads, 1, kMaxWorkers)) {}

  std::vector<std::array<int, 3>> learn(int size, const Progress& progress) {
    std::vector<std::array<int, 3>> merges;
    const auto has_room = [&] { return corpus_.vocabulary.size() < size; };
    const std::vector<size_t>& uses = corpus_.uses;
    bar_ = std::max<Word>(kMinOccurrences + 1, *std::max_element(uses.begin(), uses.end()));
    // Rare pairs are most of the table and are seldom chosen, so they are left out until the bar
    // comes down to them.
    const Word instances = std::accumulate(uses.begin(), uses.end(), Word{0});
    floor_ = std::max<Word>(kMinOccurrences, instances / (Word(size) * 128));
    if (has_room()) count_all();
    int unreported = 0;
    while (bar_ > kMinOccurrences && has_room()) {
      start_round();
      while (!heap_.empty() && has_room()) {
        const Entry top = heap_.top();
        heap_.pop();
        if (!try_merge(top, corpus_.vocabulary.size() + 1 < size)) continue;
        const Pair named = Pair::of(top.tie);
        merges.push_back({named.left, named.right, named.offset});
        if (++unreported == kReportEvery) progress(std::exchange(unreported, 0));
      }
    }
    progress(unreported);
    return merges;
  }

 private:
  static constexpr Word kMinOccurrences = 2;
  static constexpr int kReportEvery = 16;
  static constexpr int kMaxWorkers = 16;
  static constexpr size_t kRootsPerTask = 4096;

  struct Entry {
    Word bound, tie, key;
    bool operator<(const Entry& other) const {
      return bound != other.bound ? bound < other.bound : tie > other.tie;
    }
  };

  // One worker's count of neighbours by (token, shift), and the places that it has touched.
  struct alignas(64) Tally {
    std::vector<std::uint32_t> counts, touched;
    size_t used = 0;
    void add(std::uint32_t place, std::uint32_t times) {
      touched[used] = place;
      used += !counts[place];
      counts[place] += times;
    }
  };

  void start_round() {
    bar_ = std::max(kMinOccurrences, bar_ * 3 / 4);
    if (bar_ < floor_) {
      floor_ = std::max(kMinOccurrences, bar_ / 4);
      count_all();
    }
    counts_.for_each([&](Word key, Word occurrences) { offer(key, occurrences); });
  }

  void offer(Word key, Word bound) {
    if (bound < bar_) return;
    const Pair pair = Pair::of(key);
    const bool swapped = spatial_ && pair.left > pair.right;
    heap_.push({bound, swapped ? Pair{pair.right, pair.left, 0}.key() : key, key});
  }

  bool try_merge(const Entry& entry, bool more_to_come) {
    Word bound = counts_.get(entry.key);
    if (bound >= entry.bound) {
      const Pair pair = Pair::of(entry.key);
      const Corpus::Roots& roots = corpus_.valid_occurrences(pair);
      bound = roots.size();
      if (bound >= entry.bound) {
        corpus_.merge(pair, roots);
        used_.insert(entry.key);
        counts_.subtract(entry.key, PairCounts::kMaxCount);
        if (more_to_come) recount_around(pair);
        return true;
      }
    }
    offer(entry.key, bound);
    return false;
  }

  // The pair of `a` and of `b` rooted `shift` frames later, unless no token could be made of it.
  std::optional<Word> key_of(int a, int b, int shift) const {
    const std::vector<Shape>& shapes = corpus_.vocabulary.shapes;
    const bool in_order = shift ? shift > 0 : shapes[a].lead < shapes[b].lead;
    const Pair pair = in_order ? Pair{a, b, shift} : Pair{b, a, -shift};
    const Shape &left = shapes[pair.left], &right = shapes[pair.right];
    if (pair.offset + right.span > lookahead_) return {};
    if (pair.offset && right.closes && !left.closes) return {};
    return pair.key();
  }

  // Calls visit(other, shift, times) for what stands from `first` to `last` frames after `token`.
  template <class Visit>
  void survey(int token, int first, int last, Visit&& visit) {
    const Corpus::Roots& roots = corpus_.roots(token);
    const std::uint32_t shifts = last - first + 1;
    const size_t places = size_t(corpus_.vocabulary.size()) * shifts;
    const size_t tasks = (roots.size() + kRootsPerTask - 1) / kRootsPerTask;
    for (Tally& tally : tallies_) {
      if (tally.counts.size() > places) continue;
      tally.counts.resize(2 * places);
      tally.touched.resize(2 * places);
    }
    parallel_for(tasks, count(tallies_), [&](int worker, size_t task) {
      Tally& tally = tallies_[worker];
      const size_t end = std::min(roots.size(), (task + 1) * kRootsPerTask);
      for (size_t at = task * kRootsPerTask; at < end; ++at) {
        for (std::uint32_t shift = 0; shift < shifts; ++shift) {
          corpus_.for_each_at(size_t(std::int64_t{roots[at]} + first) + shift,
                              [&](Token other) { tally.add(other * shifts + shift, 1); });
        }
      }
    });
    for (auto tally = tallies_.rbegin(); tally != tallies_.rend(); ++tally) {
      for (size_t at = 0; at < tally->used; ++at) {
        const std::uint32_t place = tally->touched[at];
        const std::uint32_t times = std::exchange(tally->counts[place], 0);
        if (&*tally == &tallies_[0]) {
          visit(int(place / shifts), int(place % shifts) + first, times);
        } else {
          tallies_[0].add(place, times);
        }
      }
      tally->used = 0;
    }
  }

  void count_all() {
    counts_.clear();
    const std::vector<Shape>& shapes = corpus_.vocabulary.shapes;
    for (int token = 0; token < corpus_.vocabulary.size(); ++token) {
      survey(token, 0, lookahead_ - 1, [&](int other, int shift, Word times) {
        if (times < floor_ || (!shift && shapes[token].lead >= shapes[other].lead)) return;
        const std::optional<Word> key = key_of(token, other, shift);
        if (key && !used_.count(*key)) counts_.insert(*key, times);
      });
    }
  }

  // The new token's neighbours are those that its two parts have lost.
  void recount_around(const Pair& pair) {
    const int token = corpus_.vocabulary.size() - 1;
    const auto lose = [&](int a, int b, int shift, Word times) {
      if (const std::optional<Word> key = key_of(a, b, shift)) counts_.subtract(*key, times);
    };
    const auto lose_both = [&](int other, int shift, Word times) {
      lose(pair.left, other, shift, times);
      lose(pair.right, other, shift - pair.offset, times);
    };
    survey(token, 1 - lookahead_, pair.offset + lookahead_ - 1,
           [&](int other, int shift, Word times) {
             if (other != token) {
               lose_both(other, shift, times);
             } else if (shift > 0) {
               lose_both(pair.left, shift, times);
               lose_both(pair.right, shift + pair.offset, times);
             } else {
               return;
             }
             const std::optional<Word> key =
                 times >= floor_ ? key_of(token, other, shift) : std::nullopt;
             if (!key) return;
             counts_.insert(*key, times);
             offer(*key, times);
           });
  }

  Corpus& corpus_;
  bool spatial_;
  int lookahead_;
  std::vector<Tally> tallies_;
  Word bar_ = 0, floor_ = 0;
  PairCounts counts_;
  std::priority_queue<Entry> heap_;
  std::unordered_set<Word> used_;
};

}  // namespace actioncodec2
