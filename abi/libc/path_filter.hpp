#pragma once

// Tells our paths from the host's. Every path that the program uses passes through here, in signal
// handlers too, so nothing here locks, allocates, needs much stack or changes errno.

#include <array>
#include <string_view>

namespace hcasim::abi {

/// Nothing in a tree has a longer name.
inline constexpr size_t kLongestRealPath = 512;

/// Programs do pass null where libc declares that they may not, and expect EFAULT. The compiler
/// would believe the declaration.
inline bool is_null_or_empty(const char* path) noexcept {
  const char* const volatile unknown = path;
  return unknown == nullptr || path[0] == '\0';
}

/// Removes the first name from `path` and returns it, or nothing if only slashes are left.
std::string_view take_name(std::string_view& path) noexcept;

/// Whether a descriptor or the working directory can be in a tree. Until then, most relative paths
/// are known to be the host's with no system call.
bool may_be_in_tree() noexcept;
void note_entering_tree() noexcept;

/// `real` without the root of the tree that it lies in, if any.
std::string_view shown_path(std::string_view real) noexcept;

/// Where a relative path starts, as the program knows it.
class StartingPoint {
 public:
  /// The root directory, for absolute paths.
  StartingPoint() noexcept = default;
  /// A descriptor or AT_FDCWD.
  explicit StartingPoint(int directory) noexcept;
  StartingPoint(const StartingPoint&) = delete;
  StartingPoint& operator=(const StartingPoint&) = delete;

  /// Empty for the root.
  std::string_view path() const { return path_; }

  /// Whether the way along `path` touches something simulated.
  bool reaches_simulated(std::string_view path) const noexcept;
  /// The name of the directory at `path` if it is one that holds mounts, or else nothing.
  std::string_view mount_directory_at(std::string_view path) const noexcept;

 private:
  std::array<char, kLongestRealPath> buffer_;
  std::string_view path_;
  bool known_ = true;
};

/// Whether the way along `path` from the absolute path `start` touches something simulated.
bool reaches_simulated(std::string_view start, std::string_view path) noexcept;

/// Whether `path`, taken as the *at calls take it, may be ours.
bool touches_simulated(int directory, const char* path) noexcept;

}  // namespace hcasim::abi
