// Working without the GIL.
#pragma once

#include <pybind11/pybind11.h>

#include <chrono>
#include <thread>

namespace actioncodec2 {

// At exit, Python before 3.14 ends a daemon thread that asks for the GIL by unwinding its stack,
// which aborts the process from within pybind11's guards. This one leaves such a thread asleep.
class Unlocked {
 public:
  Unlocked() : state_(PyEval_SaveThread()) {}
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

  ~Unlocked() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      sleep_for_ever();
    }
  }

  // Only for the thread that made this.
  template <class Work>
  void with_gil(const Work& work) const {
    try {
      PyEval_RestoreThread(state_);
      work();
    } catch (const std::exception&) {
      PyEval_SaveThread();
      throw;
    } catch (...) {
      sleep_for_ever();
    }
    PyEval_SaveThread();
  }

 private:
  [[noreturn]] static void sleep_for_ever() {
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }

  PyThreadState* state_;
};

}  // namespace actioncodec2
