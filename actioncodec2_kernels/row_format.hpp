// The tracks of a row.
#pragma once

#include <memory>
#include <optional>
#include <tuple>

#include "merge_parser.hpp"
#include "processor.hpp"
#include "search_index.hpp"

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
  // For the search, which a vocabulary without weights does not have.
  std::optional<SearchIndex> index;
  int beam_width;
  size_t first_slot = 0;

  Track(std::shared_ptr<const Vocabulary> words, int first, Slots levels, std::vector<double> steps,
        std::vector<SpeedLimit> speeds, const std::vector<int>& weights, int beam)
      : vocabulary(std::move(words)),
        first_id(first),
        absolute(levels),
        sizes(std::move(steps)),
        limits(std::move(speeds)),
        axes(vocabulary->slots + 1, kUnlimited),
        merger(*vocabulary),
        beam_width(beam) {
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
    require(vocabulary->lookahead <= kBlock, "the search needs a lookahead of at most 8");
    require(beam_width >= 1 && beam_width <= kMaxBeamWidth, "bad beam width");
    index.emplace(*vocabulary, weights);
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
  bool has_avx2 = uses_avx2();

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

// Adds a row for cells of shape (horizon, format.slots).
void encode_cells(const RowFormat& format, const Cell* cells, int horizon, bool shortest,
                  FlatRows& rows);

}  // namespace actioncodec2
