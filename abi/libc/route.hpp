#pragma once

#include <fcntl.h>

#include <optional>
#include <string>

#include "abi/libc/path_filter.hpp"
#include "abi/sysfs/node.hpp"

namespace hcasim::abi {

class Tree;

/// Whether a call follows a symbolic link at the end of its path.
enum class Follow : bool { No, Yes };

inline Follow follow_unless(int flag) { return flag != 0 ? Follow::No : Follow::Yes; }

/// Where a path of the program's really leads. One that does not touch ours is left as it is, with
/// no lock or allocation. Keeps errno.
class Route {
 public:
  explicit Route(const char* path, Follow follow = Follow::Yes, int directory = AT_FDCWD) noexcept
      : path_(path) {
    if (touches_simulated(directory, path)) resolve(directory, follow);
  }
  Route(const Route&) = delete;
  Route& operator=(const Route&) = delete;

  /// What to hand to libc, with the same directory. If there is no tree, this does not exist.
  const char* path() const { return path_; }
  bool simulated() const { return simulated_; }
  /// Set if this is a node that exists.
  const std::optional<Node>& node() const { return node_; }

  /// Sets errno for a call that would have changed something simulated, and returns -1.
  int refuse_change(int code, bool would_create) const noexcept;

 private:
  void resolve(int directory, Follow follow) noexcept;
  /// Returns false if the file at the end could not be written.
  bool walk(Tree& tree, std::string position, std::string way, Follow follow);

  const char* path_;
  std::string real_;
  bool simulated_ = false;
  bool exists_ = false;
  std::optional<Node> node_;
};

}  // namespace hcasim::abi
