#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "sim/base/time.hpp"

namespace hcasim::abi {

/// A mutex that the spinning device thread keeps until someone else asks for it.
class EngineLock {
 public:
  void lock() {
    // The device thread lets go within a step, which is sooner than a wake-up.
    if (try_lock_for(kSpinBeforeBlocking)) return;
    waiting_.fetch_add(1, std::memory_order_relaxed);
    mutex_.lock();
    waiting_.fetch_sub(1, std::memory_order_relaxed);
  }
  bool try_lock() { return !is_wanted() && mutex_.try_lock(); }
  /// For callers whose own thread may hold the lock, as in a signal handler.
  bool try_lock_for(Nanos patience) {
    if (mutex_.try_lock()) return true;
    waiting_.fetch_add(1, std::memory_order_relaxed);
    const Nanos start = read_host_clock();
    bool locked = false;
    for (Nanos waited{}; !locked && waited < patience; waited = read_host_clock() - start) {
      if (waited > kLongestSpin) std::this_thread::sleep_for(std::chrono::microseconds(20));
      locked = mutex_.try_lock();
    }
    waiting_.fetch_sub(1, std::memory_order_relaxed);
    return locked;
  }
  void unlock() { mutex_.unlock(); }

  bool is_wanted() const { return waiting_.load(std::memory_order_relaxed) > 0; }

 private:
  static constexpr Nanos kSpinBeforeBlocking = std::chrono::microseconds(3);
  static constexpr Nanos kLongestSpin = std::chrono::microseconds(10);

  alignas(64) std::mutex mutex_;
  alignas(64) std::atomic<int> waiting_{0};
};

}  // namespace hcasim::abi
