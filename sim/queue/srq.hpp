#pragma once

#include <memory>

#include "sim/queue/hooks.hpp"
#include "sim/queue/queue_set.hpp"
#include "sim/queue/receive_audit.hpp"
#include "sim/queue/tag_list.hpp"

namespace hcasim::sim {

struct SrqConfig {
  ReceiveRing queue;
  uint32_t pd = 0;
  EventSink* events = nullptr;

  /// Not 0 for an XRC SRQ.
  uint64_t xrc_domain = 0;
  /// Only that and one that matches tags have these.
  Cq* cq = nullptr;
  uint32_t user_index = 0;
  /// Not 0 if it matches tags.
  uint32_t tag_list_size = 0;
  bool offloads_rendezvous = false;
};

/// What a visitor needs to know of an XRC SRQ, whose domain its requests are executed in.
struct SrqView {
  uint64_t xrc_domain;
  uint32_t pd;
};

/// A receive queue that QPs share.
class Srq {
 public:
  Srq(QueueSet& set, const SrqConfig& config) : set_(set), config_(config) {
    if (config.tag_list_size > 0) tags_ = std::make_unique<TagList>(config.tag_list_size);
  }
  Status activate();
  void mark(Snapshot& snapshot) {
    config_.queue.mark(snapshot);
    snapshot.keep(limit_, has_had_enough_);
    if (tags_) tags_->mark(snapshot);
    snapshot.on_restore([this] { audit_.reset(); });
  }

  uint32_t number() const { return number_.get(); }
  const SrqConfig& config() const { return config_; }

  bool has_posted() { return config_.queue.has_posted(); }
  bool take(ReceiveWqe& wqe);
  /// Whether that many WQEs have been posted so far. The count is the same in each call.
  bool has_had(uint32_t count) {
    return has_had_enough_ |= config_.queue.consumed() + config_.queue.count_posted() >= count;
  }
  /// Null unless it matches tags.
  TagList* tags() const { return tags_.get(); }
  ReceiveAudit& audit() { return audit_; }

  /// One event comes when a take leaves fewer WQEs than this. It is then 0 again.
  uint32_t limit() const { return limit_; }
  void set_limit(uint32_t limit) {
    limit_ = limit;
    publish();
  }

 private:
  void publish() const;

  QueueSet& set_;
  SrqConfig config_;
  ReceiveAudit audit_{set_.record_traps, config_.queue};
  Number<Srq> number_;
  StatusSlot status_;
  uint32_t limit_ = 0;
  bool has_had_enough_ = false;
  std::unique_ptr<TagList> tags_;
  Exhibit<SrqView> view_;
};

}  // namespace hcasim::sim
