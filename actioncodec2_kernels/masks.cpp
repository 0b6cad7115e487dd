// Which ids may come next. Every reason to refuse a token has a ready-made set of the ids that it
// bans, so a mask is the union of a few sets, and a new state costs no more than a known one.
#include "masks.hpp"

namespace actioncodec2 {

class TrackMasks {
 public:
  TrackMasks(const Track& track, int vocab_size)
      : track_(track),
        vocabulary_(*track.vocabulary),
        words_((vocab_size + 63) / 64),
        lanes_(vocabulary_.slots + 1 + count(track.limits)),
        sets_(size_t(set_for(vocabulary_.lookahead, 0)) * words_) {
    std::vector<Move> moves;
    for (int token = 0; token < vocabulary_.size(); ++token) {
      const int id = track.first_id + token;
      const auto add = [&](int set) { sets_[set * words_ + id / 64] |= Word{1} << id % 64; };
      const Shape& shape = vocabulary_.shapes[token];
      for (const int front : {0, 1}) {
        moves.clear();
        if (track.usable[token] && add_moves(track, token, front, moves)) add(kUsable + front);
      }
      if (shape.closes & 1) add(kClosesFirst);
      if (shape.closes) add(kClosesAny);
      for (int room = 1; room < shape.extent; ++room) add(kTooLong + room);
      for (int offset = 0; offset < shape.span; ++offset) {
        if (vocabulary_.window(token)[offset]) add(kTouches + offset);
        for (Slots slots = vocabulary_.window(token)[offset]; slots; slots &= slots - 1) {
          add(set_for(offset, lowest_bit(slots)));
          const int axis = track.axes[lowest_bit(slots)];
          if (axis != Track::kUnlimited) add(limited(offset, axis));
        }
      }
    }
  }

  // With `closing`, only the ids that state a missing level and close no frame.
  void fill(const Cursor::Place& place, int horizon, bool closing, Word* allowed) const {
    std::copy_n(set(kUsable + (place.front > 0)), words_, allowed);
    const auto ban = [&](int index) {
      const Word* banned = set(index);
      for (size_t word = 0, words = words_; word < words; ++word) allowed[word] &= ~banned[word];
    };
    if (horizon - place.front <= vocabulary_.lookahead) ban(kTooLong + horizon - place.front);
    for (int offset = 0; offset < vocabulary_.lookahead; ++offset) {
      if (place.taken[offset] >> vocabulary_.slots & 1) {
        ban(kTouches + offset);
        continue;
      }
      for (Slots slots = place.taken[offset]; slots; slots &= slots - 1) {
        ban(set_for(offset, lowest_bit(slots)));
      }
    }
    if (place.unstated || closing) ban_for_levels(place.unstated, closing, allowed);
    if (!place.moves.empty()) ban_for_speed(place, allowed);
  }

 private:
  enum : int {
    kUsable = 0,  // Two sets: at frame 0, and later.
    kClosesFirst = 2,
    kClosesAny,
    kTooLong,  // By the frames left.
    kTouches = kTooLong + kMaxLookahead + 1,
    kHolds = kTouches + kMaxLookahead,
  };

  int set_for(int offset, int lane) const { return kHolds + offset * lanes_ + lane; }
  int limited(int offset, int axis) const {
    return set_for(offset, vocabulary_.slots + 1 + axis / Track::kAxes);
  }
  const Word* set(int index) const { return &sets_[index * words_]; }

  void ban_for_levels(Slots unstated, bool closing, Word* allowed) const {
    for (size_t word = 0; word < words_; ++word) {
      Word states_all = ~Word{0}, states_any = 0;
      for (Slots slots = unstated; slots; slots &= slots - 1) {
        states_all &= set(set_for(0, lowest_bit(slots)))[word];
        states_any |= set(set_for(0, lowest_bit(slots)))[word];
      }
      allowed[word] &= states_all | ~set(kClosesFirst)[word];
      if (closing) allowed[word] &= states_any & ~set(kClosesAny)[word];
    }
  }

  // A token that is slow enough alone can only fail where it adds to a step already placed.
  void ban_for_speed(const Cursor::Place& place, Word* allowed) const {
    std::vector<Move> moves = place.moves;
    for (size_t word = 0; word < words_; ++word) {
      Word suspects = 0;
      for (const Move& move : place.moves) {
        suspects |= set(limited(move.frame - place.front, move.axis))[word];
      }
      for (suspects &= allowed[word]; suspects; suspects &= suspects - 1) {
        const int bit = lowest_bit(suspects), token = int(word) * 64 + bit - track_.first_id;
        if (!add_moves(track_, token, place.front, moves)) allowed[word] ^= Word{1} << bit;
        moves.resize(place.moves.size());
      }
    }
  }

  const Track& track_;
  const Vocabulary& vocabulary_;
  size_t words_;
  int lanes_;
  std::vector<Word> sets_;
};

Masks::Masks(const RowFormat& format)
    : format_(format), tracks_(format.tracks.size()), allowed_((format.vocab_size + 63) / 64) {}

Masks::~Masks() = default;

const std::vector<Word>& Masks::allowed(const Cursor& cursor, bool closing) {
  if (cursor.has_ended()) {
    std::fill(allowed_.begin(), allowed_.end(), 0);
    return allowed_;
  }
  std::unique_ptr<TrackMasks>& track = tracks_[cursor.turn];
  if (!track) track = std::make_unique<TrackMasks>(format_.tracks[cursor.turn], format_.vocab_size);
  track->fill(cursor.places[cursor.turn], cursor.horizon, closing, allowed_.data());
  const auto allow = [&](int id) { allowed_[id / 64] |= Word{1} << id % 64; };
  if (cursor.may_end_track()) allow(format_.end_id);
  if (format_.row_end && !closing && !cursor.owed()) allow(*format_.row_end);
  return allowed_;
}

void unpack(const Word* bits, size_t size, char* flags) {
  static const auto kSpread = [] {
    std::array<std::array<bool, 8>, 256> table{};
    for (int bit = 0; bit < 256 * 8; ++bit) table[bit / 8][bit % 8] = bit / 8 >> bit % 8 & 1;
    return table;
  }();
  size_t at = 0;
  for (; at + 64 <= size; at += 64) {
    const Word word = bits[at / 64];
    for (int bit = 0; bit < 64; bit += 8)
      std::memcpy(flags + at + bit, &kSpread[word >> bit & 255], 8);
  }
  for (; at < size; ++at) flags[at] = bits[at / 64] >> at % 64 & 1;
}

void pack(const std::vector<Word>& bits, size_t size, std::int32_t* words) {
  const size_t filled = std::min(size, 2 * bits.size());
  for (size_t word = 0; word < filled; ++word)
    words[word] = std::int32_t(bits[word / 2] >> word % 2 * 32);
  std::fill(words + filled, words + size, 0);
}

}  // namespace actioncodec2
