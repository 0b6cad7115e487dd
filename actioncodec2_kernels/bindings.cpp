// The module's functions. Only this file and python_*.hpp know Python. Long work runs with the GIL
// released.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "follower.hpp"
#include "masks.hpp"
#include "python_rows.hpp"
#include "python_specs.hpp"
#include "stream.hpp"
#include "training.hpp"

using namespace actioncodec2;

namespace {

template <class Item>
using Array = py::array_t<Item, py::array::c_style | py::array::forcecast>;
using MaybeRows = std::optional<Array<double>>;

py::object index_or_none(size_t index) {
  return index == Outcome::kNone ? py::object(py::none()) : py::object(py::int_(index));
}

// A row format with what only Python needs beside it. The GIL guards `masks`.
struct BoundFormat {
  std::shared_ptr<const RowFormat> format;
  Masks masks;
  py::tuple ids;

  BoundFormat(std::vector<Track> tracks, bool keeps_end_id, bool ends_rows)
      : format(std::make_shared<RowFormat>(std::move(tracks), keeps_end_id, ends_rows)),
        masks(*format),
        ids(format->vocab_size) {
    for (int id = 0; id < format->vocab_size; ++id) ids[id] = py::int_(id);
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

std::shared_ptr<BoundFormat> make_format(const py::list& specs, int beam_width, bool keeps_end_id,
                                         bool ends_rows) {
  return std::make_shared<BoundFormat>(read_tracks(specs, beam_width), keeps_end_id, ends_rows);
}

BoundCodec make_codec(std::shared_ptr<BoundFormat> bound, const py::list& specs,
                      const std::vector<double>& low, const std::vector<double>& high,
                      const std::vector<double>& small, const std::vector<double>& near_low,
                      const std::vector<double>& near_high, int strays, bool single_precision) {
  const Watch watch{low, high, small, near_low, near_high, strays};
  return {bound, Codec(bound->format, read_specs(specs), watch, single_precision)};
}

CellBatch cell_batch(const Array<Cell>& cells, size_t slots) {
  require(cells.ndim() == 3 && size_t(cells.shape(2)) == slots, "bad cells");
  require(cells.shape(1) >= 1 && cells.shape(1) <= kMaxHorizon, "bad horizon");
  return {cells.data(), size_t(cells.shape(0)), int(cells.shape(1))};
}

py::list encode_batch(const BoundFormat& bound, const Array<Cell>& cells, bool shortest,
                      int threads) {
  const RowFormat& format = *bound.format;
  const CellBatch batch = cell_batch(cells, format.slots);
  const size_t chunk_cells = batch.horizon * format.slots;
  const Blocks blocks(batch.chunks, chunk_cells, Blocks::kValuesToParse, threads);
  return to_lists(bound.ids, blocks, [&](size_t first, size_t last, FlatRows& rows) {
    for (size_t at = first; at < last; ++at) {
      encode_cells(format, batch.cells + at * chunk_cells, batch.horizon, shortest, rows);
    }
  });
}

// The cells that the rows state (-1 elsewhere), the final frames, and the first bad row.
py::tuple decode_cells(const BoundFormat& bound, const py::list& lists, int horizon,
                       const Array<bool>& complete) {
  const RowFormat& format = *bound.format;
  FlatRows rows;
  require(measure_lists(lists, rows) && read_ids(lists, 0, rows.size(), rows), "bad rows");
  require(size_t(complete.size()) == rows.size(), "bad flags");
  require(horizon >= 1 && horizon <= kMaxHorizon, "bad horizon");
  Array<Cell> cells({rows.size(), size_t(horizon), format.slots});
  Array<std::int64_t> final(rows.size());
  Cell* chunk = cells.mutable_data();
  std::int64_t* finals = final.mutable_data();
  const bool* whole = complete.data();
  Outcome outcome;
  {
    const Unlocked unlocked;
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
  const auto& numpy = py::detail::npy_api::get();
  const Py_intptr_t size = at.bound->format->vocab_size;
  // Allocating may run other Python threads, so it comes before the shared buffer is filled.
  const auto flags = py::reinterpret_steal<py::object>(numpy.PyArray_NewFromDescr_(
      numpy.PyArray_Type_, numpy.PyArray_DescrFromType_(numpy.NPY_BOOL_), 1, &size, nullptr,
      nullptr, 0, nullptr));
  if (!flags) throw py::error_already_set();
  char* out = py::detail::array_proxy(flags.ptr())->data;
  unpack(at.bound->masks.allowed(at.cursor, closing).data(), size, out);
  return flags;
}

// False unless `buffer` is a writable, contiguous int32 vector with a bit for each id.
bool fill_bitmask(const BoundCursor& at, bool closing, py::handle buffer) {
  if (!py::isinstance<py::array_t<std::int32_t, py::array::c_style>>(buffer)) return false;
  auto out = py::reinterpret_borrow<py::array>(buffer);
  const bool usable =
      out.ndim() == 1 && out.writeable() && (out.flags() & py::detail::npy_api::NPY_ARRAY_ALIGNED_);
  if (!usable || out.shape(0) * 32 < at.bound->format->vocab_size) return false;
  auto* words = static_cast<std::int32_t*>(out.mutable_data());
  pack(at.bound->masks.allowed(at.cursor, closing), out.shape(0), words);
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
  const auto report = [&](int merges) {
    // A plain call owns nothing that would be freed without the GIL if the thread were ended in it.
    PyObject* result =
        PyErr_CheckSignals() ? nullptr : PyObject_CallFunction(advance.ptr(), "i", merges);
    if (!result) throw py::error_already_set();
    Py_DECREF(result);
  };
  Learnt learnt;
  {
    const Unlocked unlocked;
    const auto progress = [&](int merges) { unlocked.with_gil([&] { report(merges); }); };
    learnt = learn(atoms, batches, spatial_size, size, threads, progress);
  }
  return py::make_tuple(learnt.spatial, learnt.temporal, learnt.uses);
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
  return {{{rows(state), rows(velocity), int(shaped.shape(1)), width}, actions}, size};
}

template <class Real>
Blocks blocks_of(const Batch<Real>& batch, size_t block_values, int threads) {
  return {batch.size, batch.first.horizon * batch.first.width, block_values, threads};
}

// Calls work(batch) in the precision that the actions have.
template <class Work>
void with_actions(const Codec& codec, const py::array& actions, const MaybeRows& state,
                  const MaybeRows& velocity, Work&& work) {
  require(actions.dtype().kind() == 'f' && (actions.flags() & py::array::c_style), "bad actions");
  const auto run = [&](auto* values) {
    require(size_t(actions.itemsize()) == sizeof *values, "bad precision");
    work(batch_of(values, actions, codec.width(), state, velocity));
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
  with_actions(bound.codec, actions, state, velocity, [&](const auto& batch) {
    const Unlocked unlocked;
    for_blocks(blocks_of(batch, Blocks::kValuesToConvert, threads), [&](size_t first, size_t last) {
      bound.codec.quantize(batch, first, last, out, outcome);
    });
  });
  return py::make_tuple(cells, index_or_none(outcome.first_bad), outcome.unusual.load());
}

py::tuple encode(const BoundCodec& bound, const py::array& actions, const MaybeRows& state,
                 const MaybeRows& velocity, bool shortest, int threads) {
  py::object lists;
  Outcome outcome;
  with_actions(bound.codec, actions, state, velocity, [&](const auto& batch) {
    const Blocks blocks = blocks_of(batch, Blocks::kValuesToParse, threads);
    lists = to_lists(bound.format->ids, blocks, [&](size_t first, size_t last, FlatRows& rows) {
      bound.codec.encode(batch, first, last, shortest, rows, outcome);
    });
  });
  return py::make_tuple(lists, index_or_none(outcome.first_bad), outcome.unusual.load());
}

// The actions, the final frames and the first bad row; None unless the rows are lists of ints.
template <class Real>
py::object decode(const BoundCodec& bound, const py::handle& lists, int horizon,
                  const std::optional<Array<bool>>& complete, const MaybeRows& state,
                  const MaybeRows& velocity, int threads) {
  if (!PyList_CheckExact(lists.ptr())) return py::none();
  const size_t size = PyList_GET_SIZE(lists.ptr());
  require(horizon >= 1 && (!complete || size_t(complete->size()) == size), "bad rows");
  py::array_t<Real> actions({size, size_t(horizon), bound.codec.width()});
  py::array_t<std::int64_t> final(size);
  const Batch<Real> batch =
      batch_of(actions.mutable_data(), actions, bound.codec.width(), state, velocity);
  const bool* whole = complete ? complete->data() : nullptr;
  std::int64_t* finals = final.mutable_data();
  Outcome outcome;
  const auto work = [&](const FlatRows& rows, size_t first, size_t last) {
    bound.codec.decode(rows, whole, batch, first, last, finals, outcome);
  };
  if (!from_lists(lists, blocks_of(batch, Blocks::kValuesToConvert, threads), work))
    return py::none();
  return py::make_tuple(actions, final, index_or_none(outcome.first_bad));
}

using Doubles = py::array_t<double, py::array::c_style>;

// It writes into `actions`, (1, horizon, width).
std::unique_ptr<Codec::Stream> stream(const BoundCodec& bound, Doubles actions,
                                      const MaybeRows& state, const MaybeRows& velocity) {
  const auto batch =
      batch_of(actions.mutable_data(), actions, bound.codec.width(), state, velocity);
  require(batch.size == 1, "bad actions");
  return std::make_unique<Codec::Stream>(bound.codec, batch.first);
}

const double* rows_of(const Follower& follower, const Doubles& array, size_t rows) {
  require(size_t(array.size()) == rows * follower.width(), "bad rows");
  return array.data();
}

// These three change `state`.
void switch_plans(const Follower& follower, Doubles state, const Doubles& ours,
                  const Doubles& theirs) {
  rows_of(follower, state, Follower::kRows);
  follower.switch_plans(state.mutable_data(), rows_of(follower, ours, 1),
                        rows_of(follower, theirs, 1));
}

void narrow_gap(const Follower& follower, Doubles state, const Doubles& other,
                const Doubles& target, double fade) {
  rows_of(follower, state, Follower::kRows);
  follower.narrow_gap(state.mutable_data(), rows_of(follower, other, 1),
                      rows_of(follower, target, 1), fade);
}

bool step(const Follower& follower, Doubles state, const std::optional<Doubles>& target,
          double fade, const Doubles& fence) {
  rows_of(follower, state, Follower::kRows);
  return follower.step(state.mutable_data(), target ? rows_of(follower, *target, 1) : nullptr, fade,
                       rows_of(follower, fence, 2));
}

}  // namespace

// Local types, because two revisions of this module may be loaded in one process.
PYBIND11_MODULE(ACTIONCODEC2_MODULE, m) {
  using Numbers = std::vector<int>;
  py::class_<Vocabulary, std::shared_ptr<Vocabulary>>(m, "Vocabulary", py::module_local())
      .def(py::init<Numbers, Numbers, int, const std::vector<std::array<int, 3>>&>());
  py::class_<BoundFormat, std::shared_ptr<BoundFormat>>(m, "RowFormat", py::module_local())
      .def(py::init(&make_format))
      .def("encode", &encode_batch)
      .def("decode", &decode_cells)
      .def("start", &start)
      .def_static("after", &after);
  py::class_<BoundCodec>(m, "Codec", py::module_local())
      .def(py::init(&make_codec))
      .def("quantize", &quantize)
      .def("encode", &encode)
      .def("decode_float32", &decode<float>)
      .def("decode_float64", &decode<double>)
      .def("stream", &stream, py::arg().noconvert(), py::arg(), py::arg(), py::keep_alive<0, 1>(),
           py::keep_alive<0, 2>());
  py::class_<Codec::Stream>(m, "Stream", py::module_local()).def("push", &Codec::Stream::push);
  py::class_<Follower>(m, "Follower", py::module_local())
      .def(py::init([](const py::list& specs, size_t width, bool single_precision) {
        return Follower(read_specs(specs), width, single_precision);
      }))
      .def("switch_plans", &switch_plans)
      .def("narrow_gap", &narrow_gap)
      .def("step", &step);
  m.attr("kinds") = Codec::kinds();
  m.def("train", &train);
}
