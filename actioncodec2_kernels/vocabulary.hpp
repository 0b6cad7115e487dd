// A layout and its merges, with each token as a window of one 32-bit word per frame.
#pragma once

#include <array>

#include "common.hpp"

namespace actioncodec2 {

// Windows are stored in blocks of this many frames, which fill whole vector registers.
constexpr int kBlock = 8;
constexpr int kAbsolute = -1;

struct Merge {
  Token token, left, right;
  std::uint16_t offset;
};

struct Shape {
  // Bit i is set if the token closes, or has an atom on, frame i.
  std::uint32_t closes, touches;
  std::uint8_t lead, span;
  // The frames needed before the horizon; the last frame is never closed.
  std::uint8_t extent;

  // An encoder uses a token that closes any frame only if it closes its first.
  bool placeable() const { return closes == 0 || (closes & 1); }
};

// One frame of a window, with every slot set if the frame is closed.
inline Slots claim_of(Slots frame, int end_slot) { return frame | -(frame >> end_slot & 1); }

struct PlacedAtom {
  std::uint16_t offset;
  Token atom;
};

struct Vocabulary {
  std::vector<int> bins, zero, first_atom;
  int slots, lookahead, width, atom_count = 0;
  std::vector<int> atom_slots, atom_cells;
  std::vector<Merge> merges;
  std::vector<Shape> shapes;
  std::vector<Slots> windows;
  // Each token's atoms but the end of frame: atoms[atom_starts[token] .. atom_starts[token + 1]).
  std::vector<std::uint32_t> atom_starts{0};
  std::vector<PlacedAtom> atoms;

  Vocabulary(std::vector<int> bins_, std::vector<int> zero_, int lookahead_,
             const std::vector<std::array<int, 3>>& rules)
      : bins(std::move(bins_)), zero(std::move(zero_)), slots(count(bins)), lookahead(lookahead_) {
    require(slots >= 1 && slots <= kMaxSlots && count(zero) == slots, "bad layout");
    require(lookahead >= 1 && lookahead <= kMaxLookahead, "bad lookahead");
    width = (lookahead + kBlock - 1) / kBlock * kBlock;
    for (int slot = 0; slot < slots; ++slot) {
      require(bins[slot] >= 1 && bins[slot] < 32768, "bad bins");
      require(zero[slot] >= kAbsolute && zero[slot] < bins[slot], "bad zero");
      first_atom.push_back(atom_count);
      for (int cell = 0; cell < bins[slot]; ++cell) {
        if (cell != zero[slot]) add_atom(slot, cell);
      }
    }
    add_atom(slots, 0);
    for (const auto& [left, right, offset] : rules) add_merge(left, right, offset);
  }

  int size() const { return count(shapes); }
  Token end_atom() const { return static_cast<Token>(atom_count - 1); }
  const Slots* window(int token) const { return &windows[size_t(token) * width]; }

  // A value per atom, summed over the atoms of each token.
  std::vector<int> summed(std::vector<int> values) const {
    for (const Merge& merge : merges) values.push_back(values[merge.left] + values[merge.right]);
    return values;
  }

  void add_merge(int left, int right, int offset) {
    require(left >= 0 && left < size() && right >= 0 && right < size(), "bad merge");
    require(offset >= 0 && offset <= lookahead - shapes[right].span, "bad offset");
    std::array<Slots, kMaxLookahead> joined{};
    std::copy_n(window(left), width, joined.begin());
    for (int frame = 0; frame < shapes[right].span; ++frame) {
      require(!(joined[frame + offset] & window(right)[frame]), "a merge clashes");
      joined[frame + offset] |= window(right)[frame];
    }
    merges.push_back({Token(size()), Token(left), Token(right), std::uint16_t(offset)});
    for (const auto& [part, shift] : {std::pair{left, 0}, std::pair{right, offset}}) {
      for (std::uint32_t at = atom_starts[part]; at < atom_starts[part + 1]; ++at) {
        atoms.push_back({std::uint16_t(atoms[at].offset + shift), atoms[at].atom});
      }
    }
    add_token(joined);
  }

 private:
  void add_atom(int slot, int cell) {
    if (slot < slots) atoms.push_back({0, Token(atom_count)});
    atom_slots.push_back(slot);
    atom_cells.push_back(cell);
    ++atom_count;
    add_token({Slots{1} << slot});
  }

  void add_token(const std::array<Slots, kMaxLookahead>& frames) {
    require(size() < kMaxVocabulary, "too many tokens");
    Shape shape{0, 0, std::uint8_t(lowest_bit(frames[0])), 0, 0};
    for (int frame = 0; frame < width; ++frame) {
      const bool closed = frames[frame] >> slots & 1;
      if (frames[frame]) {
        shape.touches |= std::uint32_t{1} << frame;
        shape.span = std::uint8_t(frame + 1);
        shape.extent = std::uint8_t(frame + 1 + closed);
      }
      shape.closes |= std::uint32_t{closed} << frame;
      windows.push_back(frames[frame]);
    }
    shapes.push_back(shape);
    atom_starts.push_back(static_cast<std::uint32_t>(atoms.size()));
  }
};

}  // namespace actioncodec2
