#pragma once

#include <cstddef>
#include <cstdint>

#include <boost/interprocess/mapped_region.hpp>

#include "sim/base/descriptor.hpp"
#include "sim/base/result.hpp"

namespace hcasim::sim {

using Mapping = boost::interprocess::mapped_region;

/// Shared memory with no name, which takes no room in /dev/shm and ends with its last user.
class SharedFile {
 public:
  /// `label` shows in /proc/PID/maps.
  static Result<SharedFile> create(const char* label);

  int descriptor() const { return descriptor_.get(); }

  /// Never shrinks the file. Pages take memory only once they are touched.
  Status grow_to(uint64_t size);
  /// Grows the file as needed.
  Result<Mapping> map(uint64_t offset, size_t size);
  /// Gives the pages back; they read as zeros again.
  void discard(uint64_t offset, size_t size);

  /// For Boost.Interprocess.
  boost::interprocess::mapping_handle_t get_mapping_handle() const {
    return {descriptor_.get(), false};
  }

 private:
  explicit SharedFile(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}

  Descriptor descriptor_;
  uint64_t size_ = 0;
};

inline std::byte* bytes_of(const Mapping& mapping) {
  return static_cast<std::byte*>(mapping.get_address());
}

}  // namespace hcasim::sim
