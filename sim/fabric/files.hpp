#pragma once

#include <fcntl.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "sim/base/descriptor.hpp"
#include "sim/host/mapping.hpp"

namespace hcasim::sim::fabric {

/// "cannot `action` `path`: " and what `code` means.
Error file_error(std::string_view action, std::string_view path, int code = errno);

/// Follows no symbolic link at the end of `path`. The descriptor is closed on exec, and a new file
/// is for its owner alone.
Result<Descriptor> open_file(const std::string& path, int flags, int parent = AT_FDCWD);

// These allocate every page before they map it, since touching a hole of a full tmpfs is a SIGBUS.
// A forked child does not inherit the mapping. Beside a descriptor, `path` is for messages.

/// `flags` are added to those of mmap.
Result<Mapping> map_part(int descriptor, std::string_view path, uint64_t offset, size_t size,
                         int flags = 0);
/// Makes a file of `size` zeros.
Result<Mapping> map_new_file(const std::string& path, size_t size, int parent = AT_FDCWD);
/// Maps all of it. EBADMSG unless it has `least` to `most` bytes.
Result<Mapping> map_file(int descriptor, std::string_view path, size_t least, size_t most);

Result<std::vector<std::string>> list_directory(const std::string& path, int parent = AT_FDCWD);

/// Removes what it can, also while another process does the same.
void remove_tree(const std::string& path, int parent = AT_FDCWD);

}  // namespace hcasim::sim::fabric
