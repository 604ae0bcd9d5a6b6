#pragma once

#include "sim/adapter.hpp"
#include "sim/observe/status_slot.hpp"
#include "sim/queue/events.hpp"
#include "sim/queue/receive_queue.hpp"

namespace hcasim::sim {

class Cq;

struct SrqConfig {
  ReceiveQueue queue;
  uint32_t pd = 0;
  EventSink* events = nullptr;

  /// Only an XRC SRQ has these.
  uint64_t xrc_domain = 0;
  Cq* cq = nullptr;
  uint32_t user_index = 0;
};

/// A receive queue that QPs share.
class Srq {
 public:
  Srq(Adapter& adapter, const SrqConfig& config) : adapter_(adapter), config_(config) {}
  Status activate();

  uint32_t number() const { return number_.get(); }
  const SrqConfig& config() const { return config_; }
  Adapter& adapter() const { return adapter_; }

  bool take(ReceiveWqe& wqe);

  /// One event comes when a take leaves fewer WQEs than this. It is then 0 again.
  uint32_t limit() const { return limit_; }
  void set_limit(uint32_t limit) {
    limit_ = limit;
    publish();
  }

 private:
  void open_status();
  void publish() const;

  Adapter& adapter_;
  SrqConfig config_;
  Number<Srq> number_;
  StatusSlot status_;
  uint32_t limit_ = 0;
};

}  // namespace hcasim::sim
