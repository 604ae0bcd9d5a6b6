#pragma once

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <string_view>
#include <thread>

#include "sim/base/descriptor.hpp"
#include "sim/base/time.hpp"

namespace hcasim::abi::cm {

/// The thread that has read a channel's last event, and will presumably ask for the next.
///
/// Programs such as rping destroy ids and close the channel under that thread. They get away with
/// it because hardware first takes milliseconds to destroy their queues, by when the thread has
/// read what there is and waits again. Here it may not even have had a core, so it is waited for.
class EventThread {
 public:
  /// Spans a command, from before it waits for the engine.
  class Call {
   public:
    explicit Call(EventThread& thread) : thread_(thread.id_ == gettid() ? &thread : nullptr) {
      if (thread_ != nullptr) ++thread_->calls_;
    }
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call() {
      if (thread_ != nullptr) --thread_->calls_;
    }

   private:
    EventThread* thread_;
  };

  /// Calls `attempt` until it returns true. Its argument turns false when patience has run out.
  template <class Attempt>
  static void retry_patiently(Attempt attempt) {
    const Nanos deadline = read_host_clock() + std::chrono::seconds(2);
    while (!attempt(read_host_clock() < deadline)) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }

  // These need a Session.

  /// The calling thread has asked for an event.
  void note_request(bool got_event) {
    id_ = got_event ? gettid() : 0;
    if (!got_event) return;
    pthread_getcpuclockid(pthread_self(), &cpu_clock_);
    cpu_time_ = read_host_clock(cpu_clock_);
  }

  /// Whether it is another than the caller, has done little since, and is not asleep.
  bool is_on_its_way() const {
    if (id_ == 0 || id_ == gettid()) return false;
    // In this order, since it falls asleep on our lock once it has begun a call.
    return (is_runnable() || calls_ > 0) &&
           read_host_clock(cpu_clock_) - cpu_time_ < std::chrono::milliseconds(10);
  }

 private:
  bool is_runnable() const {
    std::array<char, 64> line{};
    std::snprintf(line.data(), line.size(), "/proc/self/task/%d/stat", id_.load());
    const Descriptor status(open(line.data(), O_RDONLY | O_CLOEXEC));
    const ssize_t size = read(status.get(), line.data(), line.size());
    const std::string_view start(line.data(), std::max<ssize_t>(size, 0));
    const std::string_view after_name = start.substr(std::min(start.rfind(')'), start.size()));
    return after_name.starts_with(") R") || after_name.starts_with(") D");
  }

  std::atomic<pid_t> id_{0};
  std::atomic<int> calls_{0};
  clockid_t cpu_clock_{};
  Nanos cpu_time_{};
};

}  // namespace hcasim::abi::cm
