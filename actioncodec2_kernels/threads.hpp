// Sharing work between threads. None outlives its call: a pool would hang in a forked child.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <thread>

#include "common.hpp"

namespace actioncodec2 {

// For waits that are nearly always shorter than waking a thread would be.
template <class Condition>
void wait_until(Condition&& holds) {
  constexpr int kSpins = 4096, kYields = 4096;
  for (int tries = 0; !holds(); tries += tries < kSpins + kYields) {
    if (tries == kSpins + kYields) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    } else if (tries >= kSpins) {
      std::this_thread::yield();
    }
  }
}

// Threads that call run(1), run(2) and so on, and are joined when this ends.
class Helpers {
 public:
  Helpers(size_t wanted, const std::function<void(size_t)>& run) {
    threads_.reserve(wanted);
    try {
      for (size_t number = 1; number <= wanted; ++number) threads_.emplace_back(run, number);
    } catch (const std::exception&) {
      // The system has no more threads to give; those that started share the work.
    }
  }

  ~Helpers() {
    for (std::thread& thread : threads_) thread.join();
  }

 private:
  std::vector<std::thread> threads_;
};

// A batch in runs of chunks, and the threads that it is worth.
struct Blocks {
  // Each is some tens of microseconds of work. Starting a thread takes about a hundred.
  static constexpr size_t kValuesToParse = 2048, kValuesToConvert = 8192;
  static constexpr size_t kLeastForAThread = 4;

  size_t chunks, length, size, workers;

  Blocks(size_t batch, size_t chunk_values, size_t block_values, int threads)
      : chunks(batch),
        length(std::max<size_t>(1, block_values / std::max<size_t>(1, chunk_values))),
        size((chunks + length - 1) / length),
        workers(std::clamp<size_t>(size / kLeastForAThread, 1, std::max(threads, 1))) {}
};

// Calls work(first, last) for each block. Once `before` blocks are begun, the calling thread breaks
// off for aside(), and the others go on. That is for what only the holder of the GIL can do.
inline void for_blocks(
    const Blocks& blocks, const std::function<void(size_t, size_t)>& work, size_t before = 0,
    const std::function<void()>& aside = [] {}) {
  alignas(64) std::atomic<size_t> next{0};
  std::vector<std::exception_ptr> failures(blocks.workers);
  const auto work_until = [&](size_t begun) {
    for (size_t block; next < begun && (block = next++) < blocks.size;) {
      work(block * blocks.length, std::min(blocks.chunks, (block + 1) * blocks.length));
    }
  };
  const auto run = [&](size_t worker) {
    try {
      if (worker == 0) {
        work_until(before);
        aside();
      }
      work_until(blocks.size);
    } catch (...) {
      failures[worker] = std::current_exception();
      next = blocks.size;
    }
  };
  {
    const Helpers helpers(blocks.workers - 1, run);
    run(0);
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

// Threads that stay for many steps of a few microseconds each.
class Team {
 public:
  explicit Team(size_t size) : seats_(size), helpers_(size - 1, [this](size_t at) { serve(at); }) {}

  ~Team() {
    for (Seat& seat : seats_) seat.state = kDismissed;
  }

  // Calls work(seat) for every seat. The caller does those whose thread is slow to come, so a busy
  // machine holds nothing up.
  template <class Work>
  void each(const Work& work) {
    if (seats_.size() == 1) return work(size_t{0});
    for (Seat& seat : seats_) {
      seat.work = &work;
      seat.call = [](const void* job, size_t at) { (*static_cast<const Work*>(job))(at); };
      seat.state.store(kOffered, std::memory_order_release);
    }
    for (size_t at = 0; at < seats_.size(); ++at) take(at);
    for (const Seat& seat : seats_) wait_until([&] { return seat.state == kIdle; });
    for (Seat& seat : seats_) {
      if (seat.failure) std::rethrow_exception(std::exchange(seat.failure, nullptr));
    }
  }

 private:
  enum State { kIdle, kOffered, kTaken, kDismissed };

  struct alignas(64) Seat {
    std::atomic<State> state{kIdle};
    const void* work = nullptr;
    void (*call)(const void*, size_t) = nullptr;
    std::exception_ptr failure;
  };

  void take(size_t at) {
    Seat& seat = seats_[at];
    State offered = kOffered;
    if (seat.state != kOffered || !seat.state.compare_exchange_strong(offered, kTaken)) return;
    try {
      seat.call(seat.work, at);
    } catch (...) {
      seat.failure = std::current_exception();
    }
    seat.state.store(kIdle, std::memory_order_release);
  }

  void serve(size_t at) {
    const std::atomic<State>& state = seats_[at].state;
    while (state != kDismissed) {
      wait_until([&] { return state == kOffered || state == kDismissed; });
      take(at);
    }
  }

  std::vector<Seat> seats_;
  Helpers helpers_;
};

}  // namespace actioncodec2
