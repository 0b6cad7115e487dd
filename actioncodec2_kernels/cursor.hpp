// Reading a row token by token: the rules of cursor.py.
#pragma once

#include "row_format.hpp"

namespace actioncodec2 {

// The size of the steps placed so far on one channel under a speed limit.
struct Move {
  int frame, axis;
  double size;
};

// Adds a token's steps at `front`, and says whether they keep the track's speed limits.
inline bool add_moves(const Track& track, int token, int front, std::vector<Move>& moves) {
  const Vocabulary& vocabulary = *track.vocabulary;
  for (auto at = vocabulary.atom_starts[token]; at < vocabulary.atom_starts[token + 1]; ++at) {
    const PlacedAtom placed = vocabulary.atoms[at];
    const int axis = track.axes[vocabulary.atom_slots[placed.atom]], frame = front + placed.offset;
    if (axis == Track::kUnlimited) continue;
    moves.push_back({frame, axis, track.sizes[placed.atom]});
    const int limit = axis / Track::kAxes;
    double steps[Track::kAxes] = {};
    for (const Move& move : moves) {
      if (move.frame == frame && move.axis / Track::kAxes == limit) {
        steps[move.axis % Track::kAxes] += move.size;
      }
    }
    const double bound = frame ? track.limits[limit].later : track.limits[limit].first;
    if (steps[0] * steps[0] + steps[1] * steps[1] + steps[2] * steps[2] > bound * bound)
      return false;
  }
  return true;
}

struct Cursor {
  static constexpr int kEnded = 1 << 30;

  struct Place {
    int front;
    Slots unstated;
    // Bit i is set if frame front + i is closed.
    Word closed;
    // From the front on, the slots that no token may touch any more; the rest is zero padding.
    std::array<Slots, 2 * kMaxLookahead> taken;
    std::vector<Move> moves;
  };

  std::vector<Place> places;
  int horizon = 0, open_tracks = 0, turn = 0, final = 0;

  void start(const RowFormat& format, int frames) {
    require(frames >= 1 && frames <= kMaxHorizon, "bad horizon");
    horizon = frames;
    open_tracks = count(format.tracks);
    turn = final = 0;
    places.resize(open_tracks);
    for (int track = 0; track < open_tracks; ++track) {
      Place& place = places[track];
      place.front = 0;
      place.closed = 0;
      place.unstated = format.tracks[track].absolute;
      std::fill_n(place.taken.begin(), 2 * format.tracks[track].vocabulary->width, 0);
      place.moves.clear();
    }
  }

  // How many single atoms and track ends would make the row whole.
  int owed() const {
    int tokens = open_tracks - 1;
    for (const Place& place : places) tokens += __builtin_popcount(place.unstated);
    return tokens;
  }

  // No token closes the last frame, so only the row's end makes it final.
  bool has_ended() const { return final == horizon; }

  bool may_end_track() const { return open_tracks > 1 && !places[turn].unstated; }

  // Takes one id and calls placed(track, root, token). After a refusal the cursor is spoilt.
  template <class Placed>
  bool advance(const RowFormat& format, int id, Placed&& placed) {
    if (has_ended()) return false;
    if (id == format.row_end) {
      final = horizon;
      return !owed();
    }
    Place& place = places[turn];
    if (id == format.end_id) {
      if (!may_end_track()) return false;
      place.front = kEnded;
      --open_tracks;
      // `final` waits for the next token, in case a length limit forced this end.
      pass_turn();
      return true;
    }
    const Track& track = format.tracks[turn];
    const Vocabulary& vocabulary = *track.vocabulary;
    if (id < track.first_id || id - track.first_id >= vocabulary.size()) return false;
    const int token = id - track.first_id;
    const Shape shape = vocabulary.shapes[token];
    if (!track.usable[token] || place.front + shape.extent > horizon) return false;
    const Slots* window = vocabulary.window(token);
    place.unstated &= ~window[0];
    if (place.unstated && (shape.closes & 1)) return false;
    const int root = place.front;
    // The usual width is a constant here, so that its loops unroll.
    const int width = vocabulary.width, slots = vocabulary.slots;
    if (!(width == kBlock ? take(window, kBlock, slots, shape.closes, place)
                          : take(window, width, slots, shape.closes, place))) {
      return false;
    }
    if (!track.limits.empty() && !add_moves(track, token, root, place.moves)) return false;
    placed(turn, root, token);
    forget_past_moves(place);
    pass_turn();
    final = places[turn].front;
    return true;
  }

 private:
  // Adds a token's window and moves the front past the closed frames. False if it clashes.
  ACTIONCODEC2_INLINE static bool take(const Slots* window, int width, int slots, Word closes,
                                       Place& place) {
    place.closed |= closes;
    const int passed = lowest_bit(~place.closed);
    place.closed >>= passed;
    place.front += passed;
    Slots* taken = place.taken.data();
    Slots clashes = 0;
    for (int block = 0; block < width; block += kBlock) {
      Slots joined[kBlock];
      for (int at = 0; at < kBlock; ++at) {
        clashes |= taken[block + at] & window[block + at];
        joined[at] = taken[block + at] | claim_of(window[block + at], slots);
      }
      std::memcpy(taken + block, joined, sizeof joined);
    }
    for (int block = 0; block < width; block += kBlock) {
      Slots moved[kBlock];
      std::memcpy(moved, taken + block + passed, sizeof moved);
      std::memcpy(taken + block, moved, sizeof moved);
    }
    return !clashes;
  }

  static void forget_past_moves(Place& place) {
    if (place.moves.empty()) return;
    const auto is_past = [&](const Move& move) { return move.frame < place.front; };
    place.moves.erase(std::remove_if(place.moves.begin(), place.moves.end(), is_past),
                      place.moves.end());
  }

  void pass_turn() {
    // The track rides in the low bits, so that no branch is needed to find the earliest.
    Word earliest = ~Word{0}, track = 0;
    for (const Place& place : places)
      earliest = std::min(earliest, Word(place.front) << 32 | track++);
    turn = int(std::uint32_t(earliest));
  }
};

constexpr int kRefused = -1;

// Takes one id, and calls found(track, frame, atom) for each of its atoms. False if it is refused.
template <class Found>
bool read_id(const RowFormat& format, int id, Cursor& cursor, Found&& found) {
  return cursor.advance(format, id, [&](int track, int root, int token) {
    const Vocabulary& vocabulary = *format.tracks[track].vocabulary;
    const PlacedAtom* atoms = vocabulary.atoms.data();
    for (auto at = vocabulary.atom_starts[token], end = vocabulary.atom_starts[token + 1]; at < end;
         ++at) {
      found(track, root + atoms[at].offset, atoms[at].atom);
    }
  });
}

// Reads each id, and returns the number of final frames, or kRefused.
template <class Found>
int read_row(const RowFormat& format, const FlatRows& rows, size_t row, int horizon, bool complete,
             Cursor& cursor, Found&& found) {
  cursor.start(format, horizon);
  for (auto at = rows.offsets[row]; at < rows.offsets[row + 1]; ++at) {
    if (!read_id(format, rows.ids[at], cursor, found)) return kRefused;
  }
  if (!complete) return cursor.final;
  return cursor.owed() ? kRefused : horizon;
}

}  // namespace actioncodec2
