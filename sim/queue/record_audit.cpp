#include "sim/queue/record_audit.hpp"

#include "sim/queue/work_queues.hpp"

namespace hcasim::sim {
namespace {

/// Fewer may be the doing of a proxy thread that is held up between its record and its doorbell.
constexpr uint8_t kOmissionsToReport = 3;

}  // namespace

bool RecordAudit::is_recorded(const Early& early) const {
  return static_cast<int16_t>(queue_.last_record - early.reach) >= 0;
}

void RecordAudit::on_doorbell(const Doorbell* doorbell, const Ringer* ringer, bool has_announced) {
  if (is_excused_) return;
  const bool is_repeat = doorbell != nullptr && !has_announced;
  if (debt_ && (is_repeat || ringer == nullptr) && is_recorded(debt_->oldest)) {
    queue_.rings_twice |= is_repeat;
    const Early newest = debt_->newest;
    debt_ = is_recorded(newest) ? std::nullopt : std::optional(Debt{newest, newest});
    queue_.distrusts_record = debt_.has_value();
  }
  if (has_announced && queue_.last_record != static_cast<uint16_t>(queue_.rung)) add(ringer);
}

void RecordAudit::on_doorbell_in_error(const Doorbell* doorbell) {
  queue_.last_record = queue_.record.acquire_be32();
  on_doorbell(doorbell, nullptr, false);
}

void RecordAudit::add(const Ringer* ringer) {
  const Early early{static_cast<uint16_t>(queue_.rung), queue_.last_record,
                    ringer != nullptr ? ringer->thread : 0,
                    ringer != nullptr ? ringer->stack : StackId::None};
  if (!debt_) {
    debt_ = {early, early};
    return;
  }
  const Early last = std::exchange(debt_->newest, early);
  if (!queue_.rings_twice && ringer != nullptr && early.thread == last.thread &&
      early.record != last.record && ++debt_->omissions == kOmissionsToReport) {
    report();
  }
}

void RecordAudit::excuse() {
  debt_.reset();
  is_excused_ = true;
}

bool RecordAudit::watch() {
  if (debt_ && ++debt_->watches == SendAudit::kWatchesToReport) report();
  return debt_.has_value();
}

// The proxy thread of a program that rings twice may be stopped before its last round.
void RecordAudit::end() {
  if (debt_ && !queue_.rings_twice) report();
  debt_.reset();
  is_excused_ = false;
}

void RecordAudit::report() {
  const Early early = debt_->oldest;
  debt_.reset();
  owner_.report(broke(Rule::DoorbellRecord,
                      "the doorbell reaches block {}, but the record says {}: it is short, or is "
                      "written only after the doorbell and not rung again",
                      early.reach, early.record),
                nullptr, early.stack);
}

}  // namespace hcasim::sim
