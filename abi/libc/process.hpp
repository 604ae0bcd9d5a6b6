#pragma once

#include <cstdint>

namespace hcasim::abi {

/// Grows with every fork between the program's start and this process.
uint32_t fork_generation() noexcept;

/// True in a child of vfork or a raw clone, which ran no fork handlers and may share our memory
/// with its parent. It must change none of our state.
bool in_borrowed_memory() noexcept;

/// Marks the span in which a hook does work of its own: the thread cannot be cancelled, its paths
/// are the host's, and errno is put back afterwards.
class OwnWork {
 public:
  OwnWork() noexcept;
  OwnWork(const OwnWork&) = delete;
  OwnWork& operator=(const OwnWork&) = delete;
  ~OwnWork();

  static bool in_progress() noexcept;

 private:
  int errno_;
  int cancel_state_ = 0;
};

}  // namespace hcasim::abi
