// One chunk of one track as atoms, indexed both by frame and by atom.
#pragma once

#include "window.hpp"

namespace actioncodec2 {

struct Instance {
  int root;
  Token token;
};

// Calls found(frame, slot, atom) for each atom but the ends of frame. Cells are `stride` apart
// from frame to frame.
template <class Lanes, class Found>
void for_each_atom(const Vocabulary& vocabulary, const Cell* cells, size_t stride, int horizon,
                   Found&& found) {
  const int slots = vocabulary.slots;
  const size_t readable = (horizon - 1) * stride + slots;
  Cell idle[kCellsAtOnce] = {}, last_cells[2 * kCellsAtOnce] = {};
  Slots active = 0;
  for (int slot = 0; slot < slots; ++slot) {
    idle[slot] = Cell(vocabulary.zero[slot]);
    active |= Slots{cells[slot] >= 0} << slot;
  }
  // The last frames are read from a copy, since a comparison reads past their end.
  const size_t copied_from = readable - std::min<size_t>(readable, kCellsAtOnce);
  std::copy(cells + copied_from, cells + readable, last_cells);
  for (int frame = 0; frame < horizon; ++frame) {
    const size_t first = frame * stride;
    const Cell* own = first < copied_from ? cells + first : last_cells + (first - copied_from);
    for (Slots moved = Lanes::differing(own, idle, slots) & active; moved; moved &= moved - 1) {
      const int slot = lowest_bit(moved), cell = own[slot], zero = vocabulary.zero[slot];
      require(cell >= 0 && cell < vocabulary.bins[slot], "a cell is outside its slot");
      // An absolute slot's zero is past any cell, when it is read without its sign.
      found(frame, slot,
            Token(vocabulary.first_atom[slot] + cell - (unsigned(cell) > unsigned(zero))));
      if (zero == kAbsolute) idle[slot] = Cell(cell);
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
  // The first `kinds` are the atoms that occur, without the end of frame.
  std::vector<Token> atoms;
  int kinds = 0;

  // A bit for each frame that holds the atom, in `words` words.
  const Word* roots_of(Token atom) const { return &roots_[size_t(atom) * words]; }

  template <class Lanes>
  void read(const Vocabulary& vocabulary, const Cell* cells, size_t stride, int frames) {
    const size_t lanes = vocabulary.slots + 1, row = (frames + 63) / 64;
    horizon = frames;
    words = int(row);
    needed.assign(frames + kBlock + 1, 0);
    roots_.assign(vocabulary.atom_count * row, 0);
    is_listed_.assign(vocabulary.atom_count, false);
    grow(grid, frames * lanes);
    grow(atoms, vocabulary.atom_count);
    const auto put = [&, needed = needed.data(), grid = grid.data(), roots = roots_.data()](
                         int frame, int slot, Token atom) {
      needed[frame] |= Slots{1} << slot;
      grid[frame * lanes + slot] = atom;
      roots[atom * row + (frame >> 6)] |= Word{1} << (frame & 63);
    };
    int listed = 0, latest = -1;
    for_each_atom<Lanes>(vocabulary, cells, stride, frames, [&](int frame, int slot, Token atom) {
      put(latest = frame, slot, atom);
      atoms[listed] = atom;
      listed += !std::exchange(is_listed_[atom], true);
    });
    kinds = listed;
    last = latest;
    const int end_slot = vocabulary.slots;
    const Token end_atom = vocabulary.end_atom();
    for (int frame = 0; frame < latest; ++frame) put(frame, end_slot, end_atom);
  }

 private:
  std::vector<Word> roots_;
  // Not bytes, since a store through one could change anything as far as the compiler knows.
  std::vector<std::uint16_t> is_listed_;
};

// The 64 frames from `first` on, of a bit set that has `words` words.
inline Word frames_from(const Word* bits, int words, int first) {
  const int word = first >> 6, shift = first & 63;
  const Word low = word < words ? bits[word] >> shift : 0;
  return shift && word + 1 < words ? low | bits[word + 1] << (64 - shift) : low;
}

// Instances arrive by (root, lead slot); in a row, the token that closes a root comes last there.
inline void put_closers_last(const Vocabulary& vocabulary, std::vector<Instance>& row) {
  if (row.empty()) return;
  Instance held = row[0];
  for (size_t at = 1; at < row.size(); ++at) {
    const Instance next = row[at];
    // All ones if the held token moves past the next. A branch would often be mispredicted.
    const int passes = -((next.root == held.root) & (vocabulary.shapes[held.token].closes != 0));
    const Token swap = Token((held.token ^ next.token) & passes);
    row[at - 1].token = held.token ^ swap;
    held = {next.root, Token(next.token ^ swap)};
  }
  row.back().token = held.token;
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
