#pragma once

#include "sim/observe/status.hpp"

namespace hcasim::sim {

class StatusBoard;
struct Adapter;

/// A queue's record on its engine's board. Empty if there is no board, or no room on it.
class StatusSlot {
 public:
  StatusSlot() = default;
  StatusSlot(const StatusSlot&) = delete;
  StatusSlot& operator=(const StatusSlot&) = delete;
  ~StatusSlot();

  bool open(const Adapter& adapter, QueueStatus::Kind kind, uint32_t number);

  explicit operator bool() const { return status_ != nullptr; }
  QueueStatus* operator->() const { return status_; }

 private:
  StatusBoard* board_ = nullptr;
  QueueStatus* status_ = nullptr;
};

}  // namespace hcasim::sim
