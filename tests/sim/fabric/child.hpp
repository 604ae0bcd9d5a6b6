#pragma once

#include <sys/types.h>

#include <cstddef>
#include <filesystem>
#include <functional>
#include <type_traits>

#include <gtest/gtest.h>

#include "sim/base/descriptor.hpp"

namespace hcasim::test {

/// One end of a conversation between a test and its child. A call throws if the other end has
/// gone, or stays silent past a generous deadline.
class Channel {
 public:
  explicit Channel(Descriptor socket = {}) : socket_(std::move(socket)) {}

  template <class T>
  void tell(const T& value) {
    static_assert(std::is_trivially_copyable_v<T>);
    send_bytes(&value, sizeof value);
  }
  template <class T>
  T hear() {
    T value{};
    receive_bytes(&value, sizeof value);
    return value;
  }
  template <class T>
  T trade(const T& value) {
    tell(value);
    return hear<T>();
  }

  void notify() { tell('!'); }
  void await() { hear<char>(); }
  /// Returns once both ends have called it.
  void meet() { trade('!'); }
  bool has_message() const;

 protected:
  Descriptor socket_;

 private:
  void send_bytes(const void* data, size_t size);
  void receive_bytes(void* data, size_t size);
};

/// A forked process that runs a function, in which expectations may be used, and then calls exit.
/// Destruction kills it, and so does the death of the thread that made it.
class Child : public Channel {
 public:
  explicit Child(const std::function<void(Channel& parent)>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { kill(); }

  pid_t pid() const { return pid_; }

  // These return once they have taken effect.
  void stop() const;
  void resume() const;
  void kill();

  /// Waits for the end, and returns the status as waitpid gives it.
  int wait();
  /// Waits for the end: whether it exited with every expectation met.
  testing::AssertionResult succeeds();

 private:
  pid_t pid_;
  int status_ = 0;
};

/// Leaves the calling child to be stopped or killed.
[[noreturn]] void idle();

/// Whether this system lets us call `mount_private_tmpfs`.
bool can_mount_tmpfs();
/// Puts an empty tmpfs over `path`, for this process and its later children only.
void mount_private_tmpfs(const std::filesystem::path& path, size_t bytes);
size_t bytes_used(const std::filesystem::path& file_system);

}  // namespace hcasim::test
