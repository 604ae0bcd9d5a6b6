#pragma once

#include <array>
#include <deque>
#include <memory>

#include "abi/libc/descriptors.hpp"
#include "abi/runtime/backlog.hpp"
#include "sim/base/descriptor.hpp"

namespace hcasim::abi {

class Runtime;

/// The kernel's side of a completion channel or of a context's asynchronous events.
///
/// The program gets one end of a socket pair, so read, O_NONBLOCK and epoll need no hook.
class EventQueue final : public OpenFile,
                         public Backlog,
                         public std::enable_shared_from_this<EventQueue> {
 public:
  /// The program's handle of the object, then for an asynchronous event its type.
  using Event = std::array<uint64_t, 2>;

  /// The program reads the first `event_size` bytes of each event.
  static Result<std::shared_ptr<EventQueue>> create(Runtime& runtime, size_t event_size);
  EventQueue(Runtime& runtime, size_t event_size, Descriptor reader, Descriptor writer);

  Result<Descriptor> open_for_program() const;

  void push(const Event& event);
  /// Takes back the unread events of one object, and returns how many there were.
  uint32_t retract(uint64_t handle);
  bool flush() override;

 private:
  void take_back_unread();
  void flush_or_wait();

  Runtime& runtime_;
  size_t event_size_;
  Descriptor reader_;
  Descriptor writer_;
  std::deque<Event> backlog_;
  bool awaits_flush_ = false;
};

/// One object's events on one queue. Destroying an object waits, in libibverbs, for the program to
/// acknowledge exactly those that it has read.
class EventStream {
 public:
  EventStream(std::shared_ptr<EventQueue> queue, uint64_t handle)
      : queue_(std::move(queue)), handle_(handle) {}

  void push(uint32_t type = 0);
  /// Takes back the unread events, and returns how many were read.
  uint32_t close();

 private:
  std::shared_ptr<EventQueue> queue_;
  uint64_t handle_;
  uint32_t pushed_ = 0;
};

}  // namespace hcasim::abi
