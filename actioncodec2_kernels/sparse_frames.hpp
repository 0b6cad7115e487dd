// One chunk of one track as atoms, indexed both by frame and by atom.
#pragma once

#include "vocabulary.hpp"

namespace actioncodec2 {

struct Instance {
  int root;
  Token token;
};

// Calls found(frame, slot, atom) for each atom but the ends of frame. Cells are `stride` apart
// from frame to frame.
template <class Found>
void for_each_atom(const Vocabulary& vocabulary, const Cell* cells, size_t stride, int horizon,
                   Found&& found) {
  for (int slot = 0; slot < vocabulary.slots; ++slot) {
    if (cells[slot] < 0) continue;
    const int zero = vocabulary.zero[slot], first = vocabulary.first_atom[slot];
    const bool absolute = zero == kAbsolute;
    int idle = zero;
    for (int frame = 0; frame < horizon; ++frame) {
      const int cell = cells[frame * stride + slot];
      if (cell == idle) continue;
      require(cell >= 0 && cell < vocabulary.bins[slot], "a cell is outside its slot");
      found(frame, slot, Token(first + cell - (!absolute && cell > zero)));
      if (absolute) idle = cell;
    }
  }
}

struct SparseFrames {
  int horizon = 0, words = 0;
  // The last frame with an atom, or -1.
  int last = -1;
  // By frame, the slots with an atom; padded so that any window can be read whole.
  std::vector<Slots> needed;
  // By (frame, slot), the atom; only meaningful where `needed` says so.
  std::vector<Token> grid;
  // By (atom, word), a bit for each frame that holds the atom.
  std::vector<Word> roots;

  void read(const Vocabulary& vocabulary, const Cell* cells, size_t stride, int frames) {
    const size_t lanes = vocabulary.slots + 1;
    horizon = frames;
    words = (frames + 63) / 64;
    needed.assign(frames + kBlock + 1, 0);
    roots.assign(size_t(vocabulary.atom_count) * words, 0);
    if (grid.size() < frames * lanes) grid.resize(frames * lanes);
    const auto put = [&](int frame, int slot, Token atom) {
      needed[frame] |= Slots{1} << slot;
      grid[frame * lanes + slot] = atom;
      roots[size_t(atom) * words + (frame >> 6)] |= Word{1} << (frame & 63);
    };
    for_each_atom(vocabulary, cells, stride, frames, put);
    for (last = frames - 1; last >= 0 && !needed[last];) --last;
    for (int frame = 0; frame < last; ++frame) put(frame, vocabulary.slots, vocabulary.end_atom());
  }
};

// The 64 frames from `first` on, of a bit set that has `words` words.
inline Word frames_from(const Word* bits, int words, int first) {
  const int word = first >> 6, shift = first & 63;
  const Word low = word < words ? bits[word] >> shift : 0;
  return shift && word + 1 < words ? low | bits[word + 1] << (64 - shift) : low;
}

// Instances arrive by (root, lead slot); in a row, the token that closes a root comes last there.
inline void put_closers_last(const Vocabulary& vocabulary, std::vector<Instance>& row) {
  for (size_t at = 1; at < row.size(); ++at) {
    if (row[at].root == row[at - 1].root && vocabulary.shapes[row[at - 1].token].closes) {
      std::swap(row[at], row[at - 1]);
    }
  }
}

// Whether an instance rooted after `root` touches a frame that the merge's right part closes,
// which is the one thing that makes a placeable merge invalid (see merge_order.py).
// `touches_at(frame)` has a bit for each frame from there on that the instances rooted there touch.
template <class Touches>
bool is_blocked(const Shape& shape, const Slots* leads, size_t root, int offset,
                Touches&& touches_at) {
  if (!shape.closes || !offset) return false;
  // The right part closes its own first frame, which whatever else is rooted there touches.
  if (leads[root + offset] != Slots{1} << shape.lead) return true;
  std::uint32_t touched = 0;
  for (int later = 1; later < offset; ++later) touched = (touched | touches_at(root + later)) >> 1;
  return touched & shape.closes;
}

}  // namespace actioncodec2
