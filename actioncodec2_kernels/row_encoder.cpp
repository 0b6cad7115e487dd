// Parsing each track of a chunk, and interleaving them into a row.
#include "avx2_lanes.hpp"
#include "row_format.hpp"
#include "shortest_parser.hpp"

namespace actioncodec2 {
namespace {

// Holds the buffers that encoding reuses from chunk to chunk; one per thread.
class RowEncoder {
 public:
  // Appends the ids for cells of shape (horizon, format.slots).
  void encode(const RowFormat& format, const Cell* cells, int horizon, bool shortest,
              std::vector<std::int32_t>& ids) {
    turns_.clear();
    for (const Track& track : format.tracks) {
      const Instances& row = parse(format, track, cells + track.first_slot, horizon, shortest);
      if (format.tracks.size() == 1) {
        for (const Instance& instance : row) ids.push_back(track.first_id + instance.token);
        return;
      }
      int front = 0;
      Word closed = 0;
      for (const Instance& instance : row) {
        turns_.emplace_back(front, track.first_id + instance.token);
        closed |= track.vocabulary->shapes[instance.token].closes;
        const int passed = lowest_bit(~closed);
        front += passed;
        closed >>= passed;
      }
      turns_.emplace_back(front, format.end_id);
    }
    interleave(horizon, ids);
  }

 private:
  using Instances = std::vector<Instance>;

  const Instances& parse(const RowFormat& format, const Track& track, const Cell* cells,
                         int horizon, bool shortest) {
#ifdef ACTIONCODEC2_AVX2
    if (format.has_avx2) return parse_with_avx2(track, cells, format.slots, horizon, shortest);
#endif
    return parse_with<PortableLanes>(track, cells, format.slots, horizon, shortest);
  }

#ifdef ACTIONCODEC2_AVX2
  ACTIONCODEC2_AVX2 __attribute__((flatten))
  const Instances& parse_with_avx2(const Track& track, const Cell* cells, size_t stride,
                                   int horizon, bool shortest) {
    return parse_with<Avx2Lanes>(track, cells, stride, horizon, shortest);
  }
#endif

  template <class Lanes>
  const Instances& parse_with(const Track& track, const Cell* cells, size_t stride, int horizon,
                              bool shortest) {
    const Vocabulary& vocabulary = *track.vocabulary;
    frames_.read<Lanes>(vocabulary, cells, stride, horizon);
    const bool search = shortest && track.index && frames_.last >= 0;
    if (search) {
      searcher_.parse<Lanes>(vocabulary, *track.index, track.beam_width, frames_, searched_);
    }
    track.merger.parse(frames_, search ? searcher_.fitting() : nullptr, merge_scratch_, merged_);
    Instances& row = search && searched_.size() <= merged_.size() ? searched_ : merged_;
    put_closers_last(vocabulary, row);
    return row;
  }

  // A counting sort by front keeps the tracks in order on a tie. The last track needs no end.
  void interleave(int horizon, std::vector<std::int32_t>& ids) {
    starts_.assign(horizon + 1, 0);
    for (const auto& turn : turns_) ++starts_[turn.first + 1];
    starts_[0] = ids.size();
    for (int front = 1; front <= horizon; ++front) starts_[front] += starts_[front - 1];
    ids.resize(ids.size() + turns_.size());
    for (const auto& [front, id] : turns_) ids[starts_[front]++] = id;
    ids.pop_back();
  }

  SparseFrames frames_;
  MergeParser::Scratch merge_scratch_;
  ShortestParser searcher_;
  Instances merged_, searched_;
  std::vector<std::pair<int, std::int32_t>> turns_;
  std::vector<size_t> starts_;
};

}  // namespace

void encode_cells(const RowFormat& format, const Cell* cells, int horizon, bool shortest,
                  FlatRows& rows) {
  // On the heap, or else its address would be looked up again at each use.
  thread_local const auto encoder = std::make_unique<RowEncoder>();
  encoder->encode(format, cells, horizon, shortest, rows.ids);
  if (format.row_end) rows.ids.push_back(*format.row_end);
  rows.end_row();
}

}  // namespace actioncodec2
