// Rows as Python's lists of ints. Only the holder of the GIL can read or make them, so it does that
// while the other threads work.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>

#include "python_gil.hpp"
#include "threads.hpp"

namespace actioncodec2 {

namespace py = pybind11;

// Makes room in `rows`. False unless `lists` is a list of lists.
inline bool measure_lists(const py::handle& lists, FlatRows& rows) {
  if (!PyList_CheckExact(lists.ptr())) return false;
  const Py_ssize_t size = PyList_GET_SIZE(lists.ptr());
  rows.offsets.reserve(size + 1);
  for (Py_ssize_t index = 0; index < size; ++index) {
    PyObject* row = PyList_GET_ITEM(lists.ptr(), index);
    if (!PyList_CheckExact(row)) return false;
    rows.offsets.push_back(rows.offsets.back() + PyList_GET_SIZE(row));
  }
  rows.ids.resize(rows.offsets.back());
  return true;
}

// False unless these rows hold only ints. An id too large for any vocabulary becomes -1.
inline bool read_ids(const py::handle& lists, size_t first, size_t last, FlatRows& rows) {
  std::int32_t* next = rows.ids.data() + rows.offsets[first];
  for (size_t index = first; index < last; ++index) {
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

// Calls work(rows, first, last) for runs of the rows, without the GIL. False unless `lists` is a
// list of blocks.chunks lists of ints.
template <class Work>
bool from_lists(const py::handle& lists, const Blocks& blocks, const Work& work) {
  // No Python code may run from here until the last id is read, since it could change the lists.
  FlatRows rows;
  if (!measure_lists(lists, rows) || rows.size() != blocks.chunks) return false;
  std::optional<Unlocked> unlocked;
  if (blocks.workers == 1) {
    if (!read_ids(lists, 0, rows.size(), rows)) return false;
    unlocked.emplace();
    work(rows, 0, rows.size());
    return true;
  }
  alignas(64) std::atomic<size_t> read{0};
  std::atomic<bool> are_ints{true};
  const auto read_all = [&] {
    for (size_t first = 0; first < rows.size() && are_ints; first += blocks.length) {
      const size_t last = std::min(rows.size(), first + blocks.length);
      if (!read_ids(lists, first, last, rows)) are_ints = false;
      read.store(last, std::memory_order_release);
    }
    unlocked.emplace();
  };
  const auto work_once_read = [&](size_t first, size_t last) {
    wait_until([&] { return read >= last || !are_ints; });
    if (are_ints) work(rows, first, last);
  };
  for_blocks(blocks, work_once_read, 0, read_all);
  return are_ints;
}

// `ids` holds every id as a Python int, so that making a row allocates only its list.
inline void append_lists(const py::tuple& ids, const FlatRows& rows, py::list& all) {
  for (size_t index = 0; index < rows.size(); ++index) {
    const std::int64_t first = rows.offsets[index], size = rows.offsets[index + 1] - first;
    py::list row(size);
    for (std::int64_t at = 0; at < size; ++at) {
      PyObject* id = PyTuple_GET_ITEM(ids.ptr(), rows.ids[first + at]);
      Py_INCREF(id);
      PyList_SET_ITEM(row.ptr(), at, id);
    }
    if (PyList_Append(all.ptr(), row.ptr())) throw py::error_already_set();
  }
}

// In order, the rows that fill(first, last, rows) appends for runs of chunks, without the GIL.
template <class Fill>
py::list to_lists(const py::tuple& ids, const Blocks& blocks, const Fill& fill) {
  py::list all;
  if (blocks.workers == 1) {
    FlatRows rows;
    {
      const Unlocked unlocked;
      fill(0, blocks.chunks, rows);
    }
    append_lists(ids, rows, all);
    return all;
  }
  struct Filled {
    FlatRows rows;
    std::atomic<bool> is_done{false};
  };
  std::vector<Filled> filled(blocks.size);
  const auto fill_block = [&](size_t first, size_t last) {
    // Filled apart from its neighbours, whose headers share a cache line with it.
    FlatRows rows;
    fill(first, last, rows);
    Filled& block = filled[first / blocks.length];
    block.rows = std::move(rows);
    block.is_done = true;
  };
  size_t listed = 0;
  const auto list_done = [&] {
    for (; listed < blocks.size && filled[listed].is_done; ++listed) {
      append_lists(ids, filled[listed].rows, all);
    }
  };
  {
    const Unlocked unlocked;
    // Just once, near the end: where other Python threads run, each wait for the GIL is long.
    for_blocks(blocks, fill_block, blocks.size - blocks.size / 8,
               [&] { unlocked.with_gil(list_done); });
  }
  list_done();
  return all;
}

}  // namespace actioncodec2
