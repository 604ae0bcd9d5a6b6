#pragma once

#include <set>
#include <string>
#include <string_view>

#include "abi/sysfs/layout.hpp"
#include "sim/base/result.hpp"

namespace hcasim::abi {

/// Turns entries into files below `root`. Any number of processes may write the same ones at once,
/// or die in the attempt: a file appears whole, and one that is there stays as it is.
class TreeWriter {
 public:
  explicit TreeWriter(std::string_view root) : root_(root) {}

  Status write(const std::string& path, const TreeEntry& entry);

 private:
  Status make_directory(const std::string& path);
  Status make_attribute(const std::string& path, const std::string& content);
  /// Gives the file the name `spare` too, unless that is empty.
  Status make_file(const std::string& path, std::string_view content, mode_t mode,
                   const std::string& spare);

  std::string root_;
  std::set<std::string> directories_;
};

}  // namespace hcasim::abi
