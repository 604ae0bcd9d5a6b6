#include "sim/queue/cq.hpp"

#include <algorithm>

#include "sim/engine.hpp"

namespace hcasim::sim {
namespace {

constexpr uint32_t kIndexMask = 0xffffff;
constexpr size_t kArmWord = sizeof(uint32_t);

}  // namespace

Cq::Cq(Adapter& adapter, const CqConfig& config) : adapter_(adapter), config_(config) {
  if (config.compression) {
    compressor_ = std::make_unique<mlx5::Compressor>(
        adapter.engine, config_.ring, *config.compression, [this] { notify_if_due(); });
  }
}

Cq::~Cq() {
  if (is_linked() && !overrun_ && !config_.ignore_overrun) {
    if (const Verdict verdict = check_consumer_index()) report(*verdict);
  }
  config_.uar->detach(*this);
}

Status Cq::activate() {
  HCASIM_CHECK(number_.take(adapter_.engine.cqs, *this));
  adapter_.format.clear(config_.ring, 0);
  config_.record.at(kArmWord).store(Be32(adapter_.format.unarmed_record()));
  config_.uar->attach(*this);
  open_status();
  return {};
}

uint32_t Cq::reread_outstanding() {
  const uint32_t outstanding = (produced_ - config_.record.acquire_be32()) & kIndexMask;
  consumed_ = produced_ - outstanding;
  return outstanding;
}

uint64_t Cq::stamp(bool in_real_time) const {
  if (!config_.timestamps) return 0;
  return config_.clock->stamp(in_real_time ? TimestampFormat::RealTime : *config_.timestamps);
}

bool Cq::push(Completion& completion) {
  if (overrun_) return false;
  config_.ring.entry(produced_).at(config_.ring.stride - 1).prefetch_for_writing();
  const uint32_t capacity = config_.ring.count;
  if (!config_.ignore_overrun && produced_ - consumed_ >= capacity &&
      reread_outstanding() >= capacity) {
    overrun_ = true;
    publish();
    report(explain_overrun(completion));
    config_.events->on_async_event(IBV_EVENT_CQ_ERR);
    return false;
  }

  if (completion.timestamp == 0) completion.timestamp = stamp(completion.in_real_time);
  // First, since the program may die of what it reads.
  if (Observer* const observer = adapter_.engine.observer) {
    observer->on_cqe(adapter_, number(), produced_, completion);
  }
  write(completion);
  if (completion.solicited || completion.failed()) solicited_ = produced_;
  notify_if_due();
  publish();
  return true;
}

void Cq::write(const Completion& completion) {
  Ring ring = config_.ring;
  uint32_t index = produced_++;
  if (config_.collapsed) {
    // As a ring of one entry, whose ownership bit still changes with each lap of the real one.
    index /= ring.count;
    ring.count = 1;
  }
  if (config_.padded) ring.entry(index).store(CqeData{});
  // A mini CQE has no room for all that tells frames apart.
  const bool is_frame = completion.frame != nullptr;
  if (compressor_ && is_frame) compressor_->flush();
  if (!compressor_ || is_frame || !compressor_->take(index, completion)) {
    adapter_.format.write_cqe(ring, index, completion);
  }
}

Verdict Cq::check_consumer_index() {
  const uint32_t index = config_.record.acquire_be32();
  const uint32_t swapped = boost::endian::endian_reverse(index);
  if (index > produced_ && swapped <= produced_) {
    return broke(Rule::CqIndexOrder,
                 "the consumer index reads {:#x}, which is {} in host byte order", index, swapped);
  }
  if (reread_outstanding() > kIndexMask / 2) {
    return broke(Rule::CqIndexAhead,
                 "the consumer index is {}, but only {} entries have been written",
                 index & kIndexMask, produced_ & kIndexMask);
  }
  return {};
}

Violation Cq::explain_overrun(const Completion& completion) {
  if (Verdict verdict = check_consumer_index()) return *verdict;
  if (consumed_ == 0 && completion.reuses_slot) {
    return broke(
        Rule::CqIndexUnpublished,
        "the ring of {} is overrun: the program has reused WQEs, but its consumer index is still 0",
        config_.ring.count);
  }
  return broke(Rule::CqOverrun, "entry {} has no room in a ring of {}: the consumer index is {}",
               produced_ & kIndexMask, config_.ring.count, consumed_ & kIndexMask);
}

void Cq::report(const Violation& violation) const {
  adapter_.engine.reporter.report({adapter_.identity.name, "CQ", number()}, violation);
}

void Cq::arm_from_doorbell(uint32_t value) {
  const uint32_t published = config_.record.acquire_be32() & kIndexMask;
  if (published > UINT16_MAX && (value & kIndexMask) == (published & UINT16_MAX)) {
    report(broke(Rule::CqArmIndex,
                 "it is armed at index {}, the low 16 bits of its consumer index {}",
                 value & kIndexMask, published));
  }
  arm(value);
}

void Cq::arm(uint32_t value) {
  std::optional<ArmRequest> request = adapter_.format.decode_arm_record(value);
  // The same sequence number again means that the program has not yet taken the last event.
  if (!request || request->sequence == notified_sequence_) return;
  if (armed_ && !armed_->solicited_only) request->solicited_only = false;
  const bool is_repeat = armed_ && armed_->solicited_only == request->solicited_only;

  const uint32_t unread = (produced_ - request->consumer_index) & kIndexMask;
  if (unread <= produced_) seen_ = std::max(seen_, produced_ - unread);
  if (Observer* const observer = adapter_.engine.observer; observer && !is_repeat) {
    observer->on_arm(adapter_, number(), *request);
  }
  armed_ = request;
  notify_if_due();
  publish();
}

bool Cq::arm_from_record() {
  const auto before = std::pair(armed_.has_value(), notified_sequence_);
  arm(config_.record.at(kArmWord).acquire_be32());
  return std::pair(armed_.has_value(), notified_sequence_) != before;
}

void Cq::notify_if_due() {
  if (!armed_ || (armed_->solicited_only ? solicited_ : produced_) <= seen_) return;
  if (compressor_ && compressor_->holds_any()) return;
  seen_ = produced_;
  notified_sequence_ = armed_->sequence;
  armed_.reset();
  config_.events->on_completion_event();
}

Status Cq::resize(const Ring& ring) {
  if (compressor_) compressor_->flush();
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
  publish();
  return {};
}

}  // namespace hcasim::sim
