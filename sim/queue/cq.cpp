#include "sim/queue/cq.hpp"

#include <algorithm>

#include "sim/engine.hpp"

namespace hcasim::sim {
namespace {

constexpr uint32_t kIndexMask = 0xffffff;
constexpr size_t kArmWord = sizeof(uint32_t);

}  // namespace

Cq::Cq(Adapter& adapter, const CqConfig& config) : adapter_(adapter), config_(config) {}

Cq::~Cq() { config_.uar->detach(*this); }

Status Cq::activate() {
  HCASIM_CHECK(number_.take(adapter_.engine.cqs, *this));
  adapter_.format.clear(config_.ring, 0);
  config_.record.at(kArmWord).store(Be32(adapter_.format.unarmed_record()));
  config_.uar->attach(*this);
  return {};
}

uint32_t Cq::reread_outstanding() {
  const uint32_t outstanding = (produced_ - config_.record.acquire_be32()) & kIndexMask;
  consumed_ = produced_ - outstanding;
  return outstanding;
}

bool Cq::push(Completion& completion) {
  if (overrun_) return false;
  const uint32_t capacity = config_.ring.count;
  if (!config_.ignore_overrun && produced_ - consumed_ >= capacity &&
      reread_outstanding() >= capacity) {
    overrun_ = true;
    adapter_.engine.reporter.report(
        {adapter_.identity.name, "CQ", number()},
        broke(Rule::CqOverrun, "entry {} has no room in a ring of {}: the consumer index is {}",
              produced_ & kIndexMask, capacity, consumed_ & kIndexMask));
    config_.events->on_async_event(IBV_EVENT_CQ_ERR);
    return false;
  }

  if (config_.timestamps) completion.timestamp = config_.clock->stamp(*config_.timestamps);
  adapter_.format.write_cqe(config_.ring, produced_++, completion);
  if (completion.solicited || completion.failed()) solicited_ = produced_;
  notify_if_due();
  return true;
}

void Cq::arm(uint32_t value) {
  std::optional<ArmRequest> request = adapter_.format.decode_arm_record(value);
  // The same sequence number again means that the program has not yet taken the last event.
  if (!request || request->sequence == notified_sequence_) return;
  if (armed_ && !armed_->solicited_only) request->solicited_only = false;

  const uint32_t unread = (produced_ - request->consumer_index) & kIndexMask;
  if (unread <= produced_) seen_ = std::max(seen_, produced_ - unread);
  armed_ = request;
  notify_if_due();
}

void Cq::arm_from_record() { arm(config_.record.at(kArmWord).acquire_be32()); }

void Cq::notify_if_due() {
  if (!armed_ || (armed_->solicited_only ? solicited_ : produced_) <= seen_) return;
  seen_ = produced_;
  notified_sequence_ = armed_->sequence;
  armed_.reset();
  config_.events->on_completion_event();
}

Status Cq::resize(const Ring& ring) {
  const uint32_t outstanding = reread_outstanding();
  if (overrun_ || outstanding >= std::min(config_.ring.count, ring.count)) {
    return Error{EINVAL, "the CQ holds too many entries"};
  }
  adapter_.format.write_cqe(config_.ring, produced_, {.kind = Completion::Kind::Resize});
  // The unread entries move up by one, over the mark.
  ++produced_;
  ++consumed_;
  ++seen_;
  ++solicited_;
  config_.ring = ring;
  adapter_.format.clear(ring, produced_);
  return {};
}

}  // namespace hcasim::sim
