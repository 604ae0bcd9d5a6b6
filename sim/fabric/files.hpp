#pragma once

#include <fcntl.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sim/base/descriptor.hpp"
#include "sim/base/result.hpp"

namespace boost::interprocess {
class mapped_region;
}

namespace hcasim::sim::fabric {

/// "cannot `action` `path`: " and what `code` means.
Error file_error(std::string_view action, std::string_view path, int code = errno);

/// Follows no symbolic link at the end of `path`. The descriptor is closed on exec, and a new file
/// is for its owner alone.
Result<Descriptor> open_file(const std::string& path, int flags, int parent = AT_FDCWD);

/// A whole file in memory. Every page is allocated first, since touching a hole of a full tmpfs
/// is a SIGBUS. It needs no descriptor, and a forked child does not inherit it.
class Mapping {
 public:
  /// Makes a file of `size` zeros.
  static Result<Mapping> create(const std::string& path, size_t size, int parent = AT_FDCWD);
  /// EBADMSG unless the file has `least` to `most` bytes. `path` is for messages.
  static Result<Mapping> of(int descriptor, std::string_view path, size_t least, size_t most);

  Mapping();
  Mapping(Mapping&&) noexcept;
  Mapping& operator=(Mapping&&) noexcept;
  ~Mapping();

  std::span<std::byte> bytes() const { return bytes_; }
  template <class Layout>
  Layout& as() const {
    return *reinterpret_cast<Layout*>(bytes_.data());
  }

 private:
  static Result<Mapping> allocate_and_map(int descriptor, std::string_view path, size_t size);

  std::unique_ptr<boost::interprocess::mapped_region> region_;
  std::span<std::byte> bytes_;
};

Result<std::vector<std::string>> list_directory(const std::string& path, int parent = AT_FDCWD);

/// Removes what it can, also while another process does the same.
void remove_tree(const std::string& path, int parent = AT_FDCWD);

}  // namespace hcasim::sim::fabric
