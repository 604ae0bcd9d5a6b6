#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace hcasim::test {

/// A new directory that is removed, with all in it, on destruction.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const std::filesystem::path& path() const { return path_; }
  /// Different for each living TempDir, and valid as the name of a fabric.
  std::string name() const { return path_.filename(); }

  /// Creates the file `name` and the folders above it, and returns its path.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

/// Empty if the file cannot be read.
std::string read_file(const std::filesystem::path& path);

}  // namespace hcasim::test
