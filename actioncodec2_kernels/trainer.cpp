// Learning merges. It makes the choices that trainer.py describes, but keeps the plain counts of
// all pairs up to date rather than counting them again.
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
  Trainer(Corpus& corpus, bool spatial)
      : corpus_(corpus), spatial_(spatial), lookahead_(spatial ? 1 : corpus.vocabulary.lookahead) {}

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
        if (!try_merge(top)) continue;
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

  struct Entry {
    Word bound, tie, key;
    bool operator<(const Entry& other) const {
      return bound != other.bound ? bound < other.bound : tie > other.tie;
    }
  };

  void start_round() {
    bar_ = std::max(kMinOccurrences, bar_ * 3 / 4);
    if (bar_ < floor_) {
      floor_ = std::max(kMinOccurrences, bar_ / 4);
      count_all();
    }
    counts_.for_each(bar_, [&](Word key, Word occurrences) { offer(key, occurrences); });
  }

  void offer(Word key, Word bound) {
    if (bound < bar_) return;
    const Pair pair = Pair::of(key);
    const bool swapped = spatial_ && pair.left > pair.right;
    heap_.push({bound, swapped ? Pair{pair.right, pair.left, 0}.key() : key, key});
  }

  bool try_merge(const Entry& entry) {
    Word bound = counts_.get(entry.key);
    if (bound >= entry.bound) {
      const Pair pair = Pair::of(entry.key);
      bound = corpus_.valid_occurrences(pair);
      if (bound >= entry.bound) {
        used_.insert(entry.key);
        counts_.subtract(entry.key, PairCounts::kMaxCount);
        merge(pair);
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

  void count_all() {
    counts_.clear();
    const std::vector<Shape>& shapes = corpus_.vocabulary.shapes;
    const auto wanted = [&](int token, int other, int shift, Word times) -> std::optional<Word> {
      if (times < floor_ || (!shift && shapes[token].lead >= shapes[other].lead)) return {};
      const std::optional<Word> key = key_of(token, other, shift);
      return key && used_.count(*key) ? std::nullopt : key;
    };
    corpus_.count_pairs(lookahead_ - 1, wanted, counts_);
  }

  // The new token's neighbours are those that its two parts have lost.
  void merge(const Pair& pair) {
    const int token = corpus_.vocabulary.size();
    const auto lose = [&](int a, int b, int shift, Word times) {
      if (const std::optional<Word> key = key_of(a, b, shift)) losses_.push_back({*key, times});
    };
    const auto lose_both = [&](int other, int shift, Word times) {
      lose(pair.left, other, shift, times);
      lose(pair.right, other, shift - pair.offset, times);
    };
    corpus_.merge(pair, 1 - lookahead_, pair.offset + lookahead_ - 1,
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
    counts_.subtract(losses_);
    losses_.clear();
  }

  Corpus& corpus_;
  bool spatial_;
  int lookahead_;
  Word bar_ = 0, floor_ = 0;
  PairCounts counts_;
  std::vector<PairCounts::Change> losses_;
  std::priority_queue<Entry> heap_;
  std::unordered_set<Word> used_;
};

Learnt learn(const Vocabulary& atoms, const std::vector<CellBatch>& batches, int spatial_size,
             int size, int threads, const std::function<void(int)>& progress) {
  Corpus corpus(atoms, batches, threads);
  auto spatial = Trainer(corpus, true).learn(spatial_size, progress);
  auto temporal = Trainer(corpus, false).learn(size, progress);
  return {std::move(spatial), std::move(temporal), std::move(corpus.uses)};
}

}  // namespace actioncodec2
