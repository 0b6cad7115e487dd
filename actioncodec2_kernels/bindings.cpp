// The only file that knows Python. Long work runs with the GIL released.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "codec.hpp"
#include "masks.hpp"
#include "trainer.hpp"

namespace py = pybind11;
using namespace actioncodec2;

namespace {

template <class Item>
using Array = py::array_t<Item, py::array::c_style | py::array::forcecast>;
using MaybeRows = std::optional<Array<double>>;

template <class Value>
Value field(const py::handle& spec, const char* name) {
  return spec[name].cast<Value>();
}

py::object index_or_none(size_t index) {
  return index == Outcome::kNone ? py::object(py::none()) : py::object(py::int_(index));
}

// False unless `lists` is a list of lists of ints. An id too large for 32 bits becomes -1.
bool read_lists(const py::handle& lists, FlatRows& rows) {
  if (!PyList_CheckExact(lists.ptr())) return false;
  const Py_ssize_t size = PyList_GET_SIZE(lists.ptr());
  rows.offsets.reserve(size + 1);
  for (Py_ssize_t index = 0; index < size; ++index) {
    PyObject* row = PyList_GET_ITEM(lists.ptr(), index);
    if (!PyList_CheckExact(row)) return false;
    rows.offsets.push_back(rows.offsets.back() + PyList_GET_SIZE(row));
  }
  rows.ids.resize(rows.offsets.back());
  std::int32_t* next = rows.ids.data();
  for (Py_ssize_t index = 0; index < size; ++index) {
    PyObject* row = PyList_GET_ITEM(lists.ptr(), index);
    for (Py_ssize_t at = 0; at < PyList_GET_SIZE(row); ++at) {
      PyObject* item = PyList_GET_ITEM(row, at);
      if (!PyLong_CheckExact(item)) return false;
      int overflow = 0;
      const long id = PyLong_AsLongAndOverflow(item, &overflow);
      *next++ = id >= 0 && id <= 2 * kMaxVocabulary ? std::int32_t(id) : -1;
    }
  }
  return true;
}

// A row format with what only Python needs beside it. The GIL guards `masks`.
struct BoundFormat {
  std::shared_ptr<const RowFormat> format;
  Masks masks;
  // Every id as a Python int, so that making a row allocates only its list.
  py::tuple ids;

  explicit BoundFormat(std::vector<Track> tracks)
      : format(std::make_shared<RowFormat>(std::move(tracks))),
        masks(*format),
        ids(format->vocab_size) {
    for (int id = 0; id < format->vocab_size; ++id) ids[id] = py::int_(id);
  }

  py::list lists(const FlatRows& rows) const {
    py::list all(rows.size());
    for (size_t index = 0; index < rows.size(); ++index) {
      const std::int64_t first = rows.offsets[index], size = rows.offsets[index + 1] - first;
      py::list row(size);
      for (std::int64_t at = 0; at < size; ++at) {
        PyObject* id = PyTuple_GET_ITEM(ids.ptr(), rows.ids[first + at]);
        Py_INCREF(id);
        PyList_SET_ITEM(row.ptr(), at, id);
      }
      PyList_SET_ITEM(all.ptr(), index, row.release().ptr());
    }
    return all;
  }
};

struct BoundCursor {
  std::shared_ptr<BoundFormat> bound;
  Cursor cursor;
};

struct BoundCodec {
  std::shared_ptr<BoundFormat> format;
  Codec codec;
};

std::shared_ptr<BoundFormat> make_format(const py::list& specs, int beam_width) {
  using Limit = std::tuple<std::vector<std::vector<int>>, double, double>;
  std::vector<Track> tracks;
  for (const py::handle spec : specs) {
    std::vector<SpeedLimit> limits;
    for (const auto& [channels, first, later] : field<std::vector<Limit>>(spec, "limits")) {
      limits.push_back({channels, first, later});
    }
    tracks.emplace_back(field<std::shared_ptr<Vocabulary>>(spec, "vocabulary"),
                        field<int>(spec, "first_id"), field<Slots>(spec, "absolute"),
                        field<std::vector<double>>(spec, "sizes"), limits,
                        field<std::vector<int>>(spec, "weights"), beam_width);
  }
  return std::make_shared<BoundFormat>(std::move(tracks));
}

CellBatch cell_batch(const Array<Cell>& cells, size_t slots) {
  require(cells.ndim() == 3 && size_t(cells.shape(2)) == slots, "bad cells");
  require(cells.shape(1) >= 1 && cells.shape(1) <= kMaxHorizon, "bad horizon");
  return {cells.data(), size_t(cells.shape(0)), int(cells.shape(1))};
}

py::list encode_cells(const BoundFormat& bound, const Array<Cell>& cells, bool shortest,
                      int threads) {
  const RowFormat& format = *bound.format;
  const CellBatch batch = cell_batch(cells, format.slots);
  FlatRows all;
  {
    py::gil_scoped_release unlocked;
    all = gather_rows(batch.chunks, threads, [&](size_t first, size_t last, FlatRows& rows) {
      for (size_t at = first; at < last; ++at) {
        const Cell* chunk = batch.cells + at * batch.horizon * format.slots;
        this_thread_encoder().encode(format, chunk, batch.horizon, shortest, rows.ids);
        rows.end_row();
      }
    });
  }
  return bound.lists(all);
}

// The cells that the rows state (-1 elsewhere), the final frames, and the first bad row.
py::tuple decode_cells(const BoundFormat& bound, const py::list& lists, int horizon,
                       const Array<bool>& complete) {
  const RowFormat& format = *bound.format;
  FlatRows rows;
  require(read_lists(lists, rows) && size_t(complete.size()) == rows.size(), "bad rows");
  require(horizon >= 1 && horizon <= kMaxHorizon, "bad horizon");
  Array<Cell> cells({rows.size(), size_t(horizon), format.slots});
  Array<std::int64_t> final(rows.size());
  Cell* chunk = cells.mutable_data();
  std::int64_t* finals = final.mutable_data();
  const bool* whole = complete.data();
  Outcome outcome;
  {
    py::gil_scoped_release unlocked;
    Cursor cursor;
    for (size_t at = 0; at < rows.size(); ++at, chunk += horizon * format.slots) {
      std::fill_n(chunk, horizon * format.slots, Cell{-1});
      finals[at] = read_row(
          format, rows, at, horizon, whole[at], cursor, [&](int index, int frame, Token atom) {
            const Track& track = format.tracks[index];
            chunk[frame * format.slots + track.first_slot + track.vocabulary->atom_slots[atom]] =
                Cell(track.vocabulary->atom_cells[atom]);
          });
      if (finals[at] == kRefused) outcome.refuse(at);
    }
  }
  return py::make_tuple(cells, final, index_or_none(outcome.first_bad));
}

py::object mask(const BoundCursor& at, bool closing) {
  static const auto kSpread = [] {
    std::array<std::array<bool, 8>, 256> table{};
    for (int bit = 0; bit < 256 * 8; ++bit) table[bit / 8][bit % 8] = bit / 8 >> bit % 8 & 1;
    return table;
  }();
  const auto& numpy = py::detail::npy_api::get();
  const Py_intptr_t size = at.bound->format->vocab_size;
  // Allocating may run other Python threads, so it comes before the shared buffer is filled.
  const auto flags = py::reinterpret_steal<py::object>(numpy.PyArray_NewFromDescr_(
      numpy.PyArray_Type_, numpy.PyArray_DescrFromType_(numpy.NPY_BOOL_), 1, &size, nullptr,
      nullptr, 0, nullptr));
  if (!flags) throw py::error_already_set();
  char* out = py::detail::array_proxy(flags.ptr())->data;
  const Word* allowed = at.bound->masks.allowed(at.cursor, closing).data();
  Py_intptr_t id = 0;
  for (; id + 64 <= size; id += 64) {
    const Word word = allowed[id / 64];
    for (int bit = 0; bit < 64; bit += 8)
      std::memcpy(out + id + bit, &kSpread[word >> bit & 255], 8);
  }
  for (; id < size; ++id) out[id] = allowed[id / 64] >> id % 64 & 1;
  return flags;
}

// False unless `buffer` is a writable, contiguous int32 vector with a bit for each id.
bool fill_bitmask(const BoundCursor& at, bool closing, py::handle buffer) {
  if (!py::isinstance<py::array_t<std::int32_t, py::array::c_style>>(buffer)) return false;
  auto out = py::reinterpret_borrow<py::array>(buffer);
  const bool usable =
      out.ndim() == 1 && out.writeable() && (out.flags() & py::detail::npy_api::NPY_ARRAY_ALIGNED_);
  if (!usable || out.shape(0) * 32 < at.bound->format->vocab_size) return false;
  const std::vector<Word>& allowed = at.bound->masks.allowed(at.cursor, closing);
  auto* words = static_cast<std::int32_t*>(out.mutable_data());
  const size_t size = out.shape(0), filled = std::min(size, 2 * allowed.size());
  for (size_t word = 0; word < filled; ++word)
    words[word] = std::int32_t(allowed[word / 2] >> word % 2 * 32);
  std::fill(words + filled, words + size, 0);
  return true;
}

// A mask is wanted for every token, and costs less than pybind11 takes to dispatch a call. So this
// is a plain CPython function, bound to its cursor: mask(closing) or mask(closing, buffer).
PyObject* call_mask(PyObject* capsule, PyObject* const* arguments, Py_ssize_t given) {
  try {
    require(given == 1 || given == 2, "bad arguments");
    const auto& at = *static_cast<const BoundCursor*>(PyCapsule_GetPointer(capsule, nullptr));
    const bool closing = arguments[0] == Py_True;
    if (given == 1) return mask(at, closing).release().ptr();
    return PyBool_FromLong(fill_bitmask(at, closing, arguments[1]));
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

// The cursor, its `owed` and `final`, and its mask function.
py::tuple as_place(BoundCursor cursor) {
  static PyMethodDef kMask = {"mask", PyCFunction(reinterpret_cast<void (*)()>(call_mask)),
                              METH_FASTCALL, nullptr};
  const int owed = cursor.cursor.owed(), final = cursor.cursor.final;
  const py::capsule held(new BoundCursor(std::move(cursor)),
                         [](void* at) { delete static_cast<BoundCursor*>(at); });
  const auto function = py::reinterpret_steal<py::object>(PyCFunction_New(&kMask, held.ptr()));
  if (!function) throw py::error_already_set();
  return py::make_tuple(held, owed, final, function);
}

py::tuple start(std::shared_ptr<BoundFormat> bound, int horizon) {
  BoundCursor first{bound, {}};
  first.cursor.start(*bound->format, horizon);
  return as_place(std::move(first));
}

py::object after(const py::capsule& before, int id) {
  BoundCursor next = *before.get_pointer<BoundCursor>();
  if (!next.cursor.advance(*next.bound->format, id, [](int, int, int) {})) return py::none();
  return as_place(std::move(next));
}

py::tuple train(const Vocabulary& atoms, const std::vector<Array<Cell>>& arrays, int spatial_size,
                int size, int threads, const py::function& advance) {
  std::vector<CellBatch> batches;
  for (const Array<Cell>& cells : arrays) batches.push_back(cell_batch(cells, atoms.slots));
  const Trainer::Progress progress = [&](int merges) {
    py::gil_scoped_acquire locked;
    if (PyErr_CheckSignals()) throw py::error_already_set();
    advance(merges);
  };
  std::vector<std::array<int, 3>> spatial, temporal;
  std::vector<size_t> uses;
  {
    py::gil_scoped_release unlocked;
    Corpus corpus(atoms, batches);
    spatial = Trainer(corpus, true, threads).learn(spatial_size, progress);
    temporal = Trainer(corpus, false, threads).learn(size, progress);
    uses = std::move(corpus.uses);
  }
  return py::make_tuple(spatial, temporal, uses);
}

Channel read_channel(const py::handle& spec) {
  using Digit = std::tuple<std::vector<double>, int, int, int>;
  std::vector<Channel::Digit> digits;
  for (const auto& [entries, slot, first_cell, zero] : field<std::vector<Digit>>(spec, "digits")) {
    digits.push_back({entries, slot, first_cell, zero});
  }
  return {digits, field<bool>(spec, "even"), field<double>(spec, "margin")};
}

std::vector<LinearColumn> read_lines(const py::handle& specs) {
  std::vector<LinearColumn> lines;
  for (const py::handle at : specs) {
    lines.push_back({read_channel(at["channel"]), field<int>(at, "column"),
                     Mode(field<int>(at, "mode")), field<int>(at, "order") == 2,
                     field<bool>(at, "smooth"), field<double>(at, "tolerance"),
                     field<double>(at, "scale"), field<std::optional<double>>(at, "anchor"),
                     field<bool>(at, "limited"), field<double>(at, "low"),
                     field<double>(at, "high"), field<double>(at, "inset"),
                     field<double>(at, "first_cap"), field<double>(at, "later_cap")});
  }
  return lines;
}

BoundCodec make_codec(std::shared_ptr<BoundFormat> format, const py::dict& spec) {
  using Numbers = std::vector<double>;
  std::vector<WaypointColumns> waypoints;
  for (const py::handle at : spec["waypoints"]) {
    std::vector<PointBounds> bounds;
    for (const Numbers& three : field<std::vector<Numbers>>(at, "bounds")) {
      bounds.push_back({three.at(0), three.at(1), three.at(2)});
    }
    waypoints.push_back({read_lines(at["lines"]), bounds, field<int>(at, "longest"),
                         field<int>(at, "passes"), field<std::vector<int>>(at, "prices")});
  }
  std::vector<RotationColumns> rotations;
  for (const py::handle at : spec["rotations"]) {
    std::vector<Channel> channels;
    for (const py::handle channel : at["channels"]) channels.push_back(read_channel(channel));
    rotations.push_back(
        {channels, field<std::vector<int>>(at, "columns"), Mode(field<int>(at, "mode")),
         so3::Representation(field<int>(at, "representation")), field<bool>(at, "left"),
         field<int>(at, "order") == 2, field<bool>(at, "smooth"), field<double>(at, "tolerance"),
         field<double>(at, "scale"), field<std::optional<Numbers>>(at, "anchor"),
         field<double>(at, "first_cap"), field<double>(at, "later_cap")});
  }
  std::vector<LevelsColumn> levels;
  for (const py::handle at : spec["levels"]) {
    levels.push_back({read_channel(at["channel"]), field<int>(at, "column"),
                      field<double>(at, "near"), field<bool>(at, "strict"),
                      field<std::optional<double>>(at, "anchor")});
  }
  Watch watch{field<Numbers>(spec, "low"), field<Numbers>(spec, "high"),
              field<Numbers>(spec, "small")};
  return {format, Codec(format->format, read_lines(spec["lines"]), waypoints, rotations, levels,
                        watch, field<bool>(spec, "single_precision"))};
}

template <class Real>
Batch<Real> batch_of(Real* actions, const py::array& shaped, size_t width, const MaybeRows& state,
                     const MaybeRows& velocity) {
  require(shaped.ndim() == 3 && size_t(shaped.shape(2)) == width, "bad actions");
  require(shaped.shape(1) >= 1 && shaped.shape(1) <= kMaxHorizon, "bad horizon");
  const size_t size = shaped.shape(0);
  const auto rows = [&](const MaybeRows& given) -> const double* {
    require(!given || size_t(given->size()) == size * width, "bad state");
    return given ? given->data() : nullptr;
  };
  return {{actions, rows(state), rows(velocity), int(shaped.shape(1)), width}, size};
}

// Calls work(batch) without the GIL, in the precision that the actions have.
template <class Work>
void with_actions(const Codec& codec, const py::array& actions, const MaybeRows& state,
                  const MaybeRows& velocity, Work&& work) {
  require(actions.dtype().kind() == 'f' && (actions.flags() & py::array::c_style), "bad actions");
  const auto run = [&](auto* values) {
    require(size_t(actions.itemsize()) == sizeof *values, "bad precision");
    const auto batch = batch_of(values, actions, codec.width(), state, velocity);
    py::gil_scoped_release unlocked;
    work(batch);
  };
  if (actions.itemsize() == sizeof(float)) return run(static_cast<const float*>(actions.data()));
  run(static_cast<const double*>(actions.data()));
}

// Each of these returns its result, the first bad chunk or None, and whether to look for warnings.
py::tuple quantize(const BoundCodec& bound, const py::array& actions, const MaybeRows& state,
                   const MaybeRows& velocity, int threads) {
  require(actions.ndim() == 3, "bad actions");
  Array<Cell> cells(
      {size_t(actions.shape(0)), size_t(actions.shape(1)), bound.codec.format().slots});
  Cell* out = cells.mutable_data();
  Outcome outcome;
  with_actions(bound.codec, actions, state, velocity,
               [&](const auto& batch) { bound.codec.quantize(batch, threads, out, outcome); });
  return py::make_tuple(cells, index_or_none(outcome.first_bad), outcome.unusual.load());
}

py::tuple encode(const BoundCodec& bound, const py::array& actions, const MaybeRows& state,
                 const MaybeRows& velocity, bool shortest, int threads) {
  FlatRows rows;
  Outcome outcome;
  with_actions(bound.codec, actions, state, velocity, [&](const auto& batch) {
    rows = bound.codec.encode(batch, shortest, threads, outcome);
  });
  return py::make_tuple(bound.format->lists(rows), index_or_none(outcome.first_bad),
                        outcome.unusual.load());
}

// The actions, the final frames and the first bad row; None unless the rows are lists of ints.
template <class Real>
py::object decode(const BoundCodec& bound, const py::handle& lists, int horizon,
                  const std::optional<Array<bool>>& complete, const MaybeRows& state,
                  const MaybeRows& velocity, int threads) {
  FlatRows rows;
  if (!read_lists(lists, rows)) return py::none();
  require(horizon >= 1 && (!complete || size_t(complete->size()) == rows.size()), "bad rows");
  py::array_t<Real> actions({rows.size(), size_t(horizon), bound.codec.width()});
  py::array_t<std::int64_t> final(rows.size());
  const Batch<Real> batch =
      batch_of(actions.mutable_data(), actions, bound.codec.width(), state, velocity);
  const bool* whole = complete ? complete->data() : nullptr;
  std::int64_t* finals = final.mutable_data();
  Outcome outcome;
  {
    py::gil_scoped_release unlocked;
    bound.codec.decode(rows, whole, batch, threads, finals, outcome);
  }
  return py::make_tuple(actions, final, index_or_none(outcome.first_bad));
}

}  // namespace

// Local types, because two revisions of this module may be loaded in one process.
PYBIND11_MODULE(ACTIONCODEC2_MODULE, m) {
  using Numbers = std::vector<int>;
  py::class_<Vocabulary, std::shared_ptr<Vocabulary>>(m, "Vocabulary", py::module_local())
      .def(py::init<Numbers, Numbers, int, const std::vector<std::array<int, 3>>&>());
  py::class_<BoundFormat, std::shared_ptr<BoundFormat>>(m, "RowFormat", py::module_local())
      .def(py::init(&make_format))
      .def("encode", &encode_cells)
      .def("decode", &decode_cells)
      .def("start", &start)
      .def_static("after", &after);
  py::class_<BoundCodec>(m, "Codec", py::module_local())
      .def(py::init(&make_codec))
      .def("quantize", &quantize)
      .def("encode", &encode)
      .def("decode_float32", &decode<float>)
      .def("decode_float64", &decode<double>);
  m.def("train", &train);
}
