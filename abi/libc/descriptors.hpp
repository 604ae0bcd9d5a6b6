#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>

#include "sim/base/result.hpp"

namespace hcasim::abi {

/// The kernel's side of a descriptor that we handed to the program. Every duplicate shares it,
/// and closing the last one lets go of it.
class OpenFile {
 public:
  virtual ~OpenFile() = default;

  /// Set if fstat is to show a character device.
  virtual std::optional<dev_t> device_number() const { return std::nullopt; }
  /// Serves RDMA_VERBS_IOCTL; other requests go to the real descriptor.
  virtual Status verbs_ioctl(void* /*header*/) { return Error{ENOTTY}; }
};

/// Neither function holds a lock while an OpenFile runs or is destroyed. In a forked child, an
/// inherited descriptor keeps its device number, refuses verbs with EACCES and is not found here,
/// and its OpenFile is never destroyed.
Status track_descriptor(int descriptor, std::shared_ptr<OpenFile> file);
std::shared_ptr<OpenFile> find_descriptor(int descriptor);

}  // namespace hcasim::abi
