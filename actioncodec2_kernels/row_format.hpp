// The tracks of a row, and the encoder that parses and interleaves them.
#pragma once

#include <memory>
#include <optional>
#include <tuple>

#include "merge_parser.hpp"
#include "shortest_parser.hpp"

namespace actioncodec2 {

struct SpeedLimit {
  // The slots of each channel; a rotation has three channels.
  std::vector<std::vector<int>> channels;
  double first, later;
};

struct Track {
  static constexpr int kAxes = 3;
  static constexpr int kUnlimited = -1;

  std::shared_ptr<const Vocabulary> vocabulary;
  int first_id;
  // The slots that frame 0 must state.
  Slots absolute;
  // By atom, the size of its step; negative where the track has no use for the atom.
  std::vector<double> sizes;
  std::vector<SpeedLimit> limits;
  // By slot, kAxes * limit + channel, or kUnlimited.
  std::vector<int> axes;
  std::vector<std::uint8_t> usable;
  MergeParser merger;
  std::optional<ShortestParser> searcher;
  size_t first_slot = 0;

  Track(std::shared_ptr<const Vocabulary> words, int first, Slots levels, std::vector<double> steps,
        std::vector<SpeedLimit> speeds, const std::vector<int>& weights, int beam_width)
      : vocabulary(std::move(words)),
        first_id(first),
        absolute(levels),
        sizes(std::move(steps)),
        limits(std::move(speeds)),
        axes(vocabulary->slots + 1, kUnlimited),
        merger(*vocabulary) {
    require(first_id >= 0 && first_id <= kMaxVocabulary, "bad first id");
    require(count(sizes) == vocabulary->atom_count, "bad sizes");
    require(absolute >> vocabulary->slots == 0, "bad absolute slots");
    std::vector<int> unused;
    for (const double size : sizes) unused.push_back(size < 0);
    for (const int atoms : vocabulary->summed(unused)) usable.push_back(atoms == 0);
    for (int limit = 0; limit < count(limits); ++limit) {
      require(count(limits[limit].channels) <= kAxes, "too many channels in a speed limit");
      for (int channel = 0; channel < count(limits[limit].channels); ++channel) {
        for (const int slot : limits[limit].channels[channel])
          axes.at(slot) = kAxes * limit + channel;
      }
    }
    if (weights.empty()) return;
    require(count(weights) == vocabulary->atom_count, "bad weights");
    for (const int weight : weights) require(weight >= 0 && weight <= 65536, "bad weight");
    searcher.emplace(*vocabulary, weights, beam_width);
  }
};

struct RowFormat {
  std::vector<Track> tracks;
  size_t slots = 0;
  int vocab_size = 0;
  // No id equals this in a row of one track.
  int end_id = kMaxVocabulary * 4;
  // The last id, if every whole row ends in it.
  std::optional<int> row_end;

  RowFormat(std::vector<Track> all, bool keeps_end_id, bool ends_rows) : tracks(std::move(all)) {
    require(!tracks.empty(), "no tracks");
    for (Track& track : tracks) {
      track.first_slot = slots;
      slots += track.vocabulary->slots;
      vocab_size = std::max(vocab_size, track.first_id + track.vocabulary->size());
    }
    if (tracks.size() > 1) end_id = vocab_size;
    vocab_size += tracks.size() > 1 || keeps_end_id;
    if (ends_rows) row_end = vocab_size++;
  }
};

// Holds the buffers that encoding reuses from chunk to chunk; one per thread.
class RowEncoder {
 public:
  // Appends the ids for cells of shape (horizon, format.slots).
  void encode(const RowFormat& format, const Cell* cells, int horizon, bool shortest,
              std::vector<std::int32_t>& ids) {
    turns_.clear();
    for (const Track& track : format.tracks) {
      frames_.read(*track.vocabulary, cells + track.first_slot, format.slots, horizon);
      const std::vector<Instance>& row = parse(track, shortest);
      if (format.tracks.size() == 1) {
        for (const Instance& instance : row) ids.push_back(track.first_id + instance.token);
        return;
      }
      int front = 0;
      Word closed = 0;
      for (const Instance& instance : row) {
        turns_.push_back({front, track.first_id + instance.token});
        closed |= track.vocabulary->shapes[instance.token].closes;
        const int passed = lowest_bit(~closed);
        front += passed;
        closed >>= passed;
      }
      turns_.push_back({front, format.end_id});
    }
    interleave(horizon, ids);
  }

 private:
  const std::vector<Instance>& parse(const Track& track, bool shortest) {
    const bool search = shortest && track.searcher && frames_.last >= 0;
    if (search) track.searcher->parse(frames_, search_scratch_, searched_);
    const Word* fitting = search ? search_scratch_.matches.fitting.data() : nullptr;
    track.merger.parse(frames_, fitting, merge_scratch_, merged_);
    return search && searched_.size() <= merged_.size() ? searched_ : merged_;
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
  ShortestParser::Scratch search_scratch_;
  std::vector<Instance> merged_, searched_;
  std::vector<std::pair<int, std::int32_t>> turns_;
  std::vector<size_t> starts_;
};

inline RowEncoder& this_thread_encoder() {
  thread_local RowEncoder encoder;
  return encoder;
}

// Adds a row for cells of shape (horizon, format.slots).
void encode_cells(const RowFormat& format, const Cell* cells, int horizon, bool shortest,
                  FlatRows& rows);

}  // namespace actioncodec2
