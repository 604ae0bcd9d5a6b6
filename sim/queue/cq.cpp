#include "sim/queue/cq.hpp"

#include <algorithm>

namespace hcasim::sim {
namespace {

constexpr uint32_t kIndexMask = 0xffffff;
constexpr size_t kArmWord = sizeof(uint32_t);

}  // namespace

Cq::Cq(QueueSet& set, const CqConfig& config) : set_(set), config_(config) {
  if (config.compression) {
    compressor_ = std::make_unique<mlx5::Compressor>(*this, [this] { notify_if_due(); });
  }
}

Cq::~Cq() {
  if (is_linked() && !overrun_ && !config_.ignore_overrun) {
    if (const Verdict verdict = check_consumer_index()) report(*verdict);
  }
  config_.uar->detach(*this);
  CqWait::wake_all(waiters_);
}

Status Cq::activate() {
  HCASIM_CHECK(number_.take(set_.cqs, *this));
  set_.format.clear(config_.ring, 0);
  config_.record.at(kArmWord).store(Be32(set_.format.unarmed_record()));
  config_.uar->attach(*this);
  if (status_.open(set_.board, set_.identity.lid, QueueStatus::Kind::Cq, number())) {
    status_->record = config_.record.address();
  }
  publish();
  return {};
}

void Cq::mark(Snapshot& snapshot) {
  snapshot.require([this, ring = config_.ring] {
    const bool is_same = ring.memory.address() == config_.ring.memory.address();
    return is_same && ring.count == config_.ring.count ? Status{}
                                                       : cannot_undo("a CQ has been resized");
  });
  log_.keep_newest(config_.ignore_overrun ? 0 : reread_outstanding());
  config_.ring.mark(snapshot);
  config_.record.mark(snapshot, kArmWord + sizeof(Be32));
  snapshot.keep(log_, produced_, consumed_, overrun_, index_is_swapped_, armed_, seen_, solicited_,
                notified_sequence_, config_.ignore_overrun, config_.moderation);
  snapshot.on_restore([this] {
    if (compressor_) compressor_->clear();
    moderator_.stop();
    publish();
  });
}

Status Cq::skip(uint32_t entries) {
  if (entries % (2 * config_.ring.count) != 0) {
    return Error{EINVAL, text("{} entries are no whole number of double laps of a ring of {}",
                              entries, config_.ring.count)};
  }
  if (compressor_) compressor_->flush();
  config_.record.store(Be32((read_consumer_index() + entries) & kIndexMask));
  for (uint64_t* const count : {&produced_, &consumed_, &seen_, &solicited_}) *count += entries;
  CqWait::wake_all(waiters_);
  publish();
  return {};
}

bool Cq::could_be_index(uint32_t word) const {
  const uint32_t outstanding = (produced_ - word) & kIndexMask;
  if (outstanding > std::min<uint64_t>(produced_, config_.ring.count)) return false;
  // A program publishes either 24 bits of its count or all 32.
  return word <= kIndexMask || word == static_cast<uint32_t>(produced_ - outstanding);
}

// A word that makes sense in both orders is read as the program's earlier ones were, at first as
// big-endian. So a correct program's overrun is never explained away.
uint32_t Cq::read_consumer_index() {
  const uint32_t word = config_.record.acquire_be32();
  const uint32_t swapped = boost::endian::endian_reverse(word);
  if (config_.ignore_overrun || !could_be_index(swapped)) return word;
  if (!index_is_swapped_) {
    if (could_be_index(word)) return word;
    index_is_swapped_ = true;
    report(broke(Rule::CqIndexOrder,
                 "the consumer index reads {:#x}, which is {} in host byte order", word, swapped));
  }
  return swapped;
}

[[gnu::noinline]] uint32_t Cq::reread_outstanding() {
  const uint32_t outstanding = (produced_ - read_consumer_index()) & kIndexMask;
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
  if (set_.oddity) {
    completion.noise = set_.oddity->roll();
    // The provider keeps a signature error to itself.
    if (completion.signature == nullptr) log_.add(completion, capacity);
  }
  // First, since the program may die of what it reads.
  set_.tell(&QueueObserver::on_cqe, *this, completion);
  write(completion);
  ++set_.cqes_written;
  if (!waiters_.empty()) CqWait::wake_all(waiters_);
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
  if (config_.padded) {
    ring.entry(index).store(set_.oddity ? set_.oddity->noise<CqeData>() : CqeData{});
  }
  if (!compressor_ || !compressor_->take(index, completion)) {
    set_.format.write_cqe(ring, index, completion);
  }
}

Verdict Cq::check_consumer_index() {
  if (reread_outstanding() <= kIndexMask / 2) return {};
  return broke(Rule::CqIndexAhead,
               "the consumer index is {}, but only {} entries have been written",
               consumed_ & kIndexMask, produced_ & kIndexMask);
}

[[gnu::noinline]] Violation Cq::explain_overrun(const Completion& completion) {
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

[[gnu::noinline]] void Cq::report(const Violation& violation) const {
  set_.reporter.report(
      {.adapter = set_.identity.name, .kind = "CQ", .number = number(), .origin = &origin_},
      violation);
}

void Cq::publish() const {
  if (!status_) return;
  status_->size = config_.ring.count;
  status_->device_index = produced_;
  status_->is_armed = armed_.has_value();
  status_->is_overrun = overrun_;
}

void Cq::arm_from_doorbell(uint32_t value) {
  const uint32_t published = read_consumer_index() & kIndexMask;
  if (published > UINT16_MAX && (value & kIndexMask) == (published & UINT16_MAX)) {
    report(broke(Rule::CqArmIndex,
                 "it is armed at index {}, the low 16 bits of its consumer index {}",
                 value & kIndexMask, published));
  }
  arm(value);
}

void Cq::arm(uint32_t value) {
  std::optional<ArmRequest> request = set_.format.decode_arm_record(value);
  // The same sequence number again means that the program has not yet taken the last event.
  if (!request || request->sequence == notified_sequence_) return;
  if (armed_ && !armed_->solicited_only) request->solicited_only = false;
  const bool is_repeat = armed_ && armed_->solicited_only == request->solicited_only;

  const uint32_t unread = (produced_ - request->consumer_index) & kIndexMask;
  if (unread <= produced_) seen_ = std::max(seen_, produced_ - unread);
  if (!is_repeat) set_.tell(&QueueObserver::on_arm, *this, *request);
  armed_ = request;
  if (!owes_event()) moderator_.stop();
  notify_if_due();
  publish();
}

bool Cq::arm_from_record() {
  const auto before = std::pair(armed_.has_value(), notified_sequence_);
  arm(config_.record.at(kArmWord).acquire_be32());
  return std::pair(armed_.has_value(), notified_sequence_) != before;
}

void Cq::moderate(const Moderation& moderation) {
  config_.moderation = moderation;
  moderator_.stop();
  notify_if_due();
  publish();
}

bool Cq::owes_event() const {
  return armed_ && (armed_->solicited_only ? solicited_ : produced_) > seen_;
}

void Cq::notify_if_due() {
  if (!owes_event() || (compressor_ && compressor_->holds_any())) return;
  if (moderator_.holds_back(config_.moderation, produced_ - seen_)) return;
  moderator_.stop();
  seen_ = produced_;
  notified_sequence_ = armed_->sequence;
  armed_.reset();
  config_.events->on_completion_event();
}

Status Cq::resize(const Ring& ring) {
  if (compressor_) compressor_->flush();
  const uint32_t outstanding = reread_outstanding();
  if (overrun_ || outstanding >= std::min(config_.ring.count, ring.count)) {
    return Error{EINVAL, text("the CQ holds {} entries of its {}, and the new ring would have {}",
                              outstanding, config_.ring.count, ring.count)};
  }
  set_.format.write_cqe(config_.ring, produced_, {.kind = Completion::Kind::Resize});
  // The unread entries move up by one, over the mark.
  ++produced_;
  ++consumed_;
  ++seen_;
  ++solicited_;
  config_.ring = ring;
  set_.format.clear(ring, produced_);
  CqWait::wake_all(waiters_);
  publish();
  return {};
}

}  // namespace hcasim::sim
