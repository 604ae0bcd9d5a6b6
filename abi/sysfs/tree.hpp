#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <string_view>

#include "abi/sysfs/layout.hpp"
#include "sim/base/result.hpp"

namespace hcasim::abi {

class Machine;

/// Begins the last part of every tree's root.
inline constexpr std::string_view kTreeMarker = "/hcasim-root.";

/// This host's part of /sys and /dev. Its processes share the real files, which go with the fabric.
///
/// Most programs read a few of the hundreds of files, so each is written when it is first named.
/// From a directory, the kernel can reach any file without us, so naming one writes them all.
/// Paths are absolute, with no links, ".", ".." or spare slashes. A failure is printed once.
class Tree {
 public:
  struct Found {
    TreeEntry::Kind kind;
    std::string_view content;
  };

  /// Made on first use, and never destroyed.
  static Result<Tree*> get();

  /// The real directory that stands for "/".
  std::string_view root() const { return root_; }
  /// Whether or not it has been written.
  std::optional<Found> find(std::string_view path);

  /// Afterwards, the kernel finds at `path` below the root what `find` does.
  Status write(std::string_view path);
  Status write_all();

 private:
  Tree(Machine& machine, std::string root);
  const TreeLayout& ports();

  std::string root_;
  /// A forked child has another, and must see for itself that the files are there.
  const Machine& machine_;
  const TreeLayout host_;
  std::atomic<const TreeLayout*> ports_{nullptr};
  std::atomic<bool> is_whole_{false};
  /// Threads may still be reading it.
  Tree* replaced_ = nullptr;
};

/// With no lock or allocation. Empty if neither we nor a forking parent have asked for the tree.
std::string_view known_tree_root() noexcept;

}  // namespace hcasim::abi
