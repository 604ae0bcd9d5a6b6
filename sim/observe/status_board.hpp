#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "sim/base/profile.hpp"
#include "sim/memory/shared_file.hpp"
#include "sim/observe/status.hpp"

namespace hcasim::sim {

/// The file of a process's QueueStatus records. It has no name, so it takes no room in /dev/shm and
/// ends with the process; a reader opens it through /proc/PID/fd. Engines may share one.
class StatusBoard {
 public:
  /// Null if there is no memory for one.
  static std::unique_ptr<StatusBoard> create(std::string_view fabric, std::string_view host,
                                             std::span<const AdapterIdentity> adapters);
  explicit StatusBoard(SharedFile file) : file_(std::move(file)) {}

  /// Zeroed but for the adapter. Null if there is no memory.
  QueueStatus* take(const AdapterIdentity& adapter);
  void give_back(QueueStatus* status);

 private:
  bool grow();

  std::mutex mutex_;
  SharedFile file_;
  std::vector<Mapping> chunks_;
  std::span<std::byte> unused_;
  std::vector<QueueStatus*> freed_;
};

}  // namespace hcasim::sim
