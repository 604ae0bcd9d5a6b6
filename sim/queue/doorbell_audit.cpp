#include "sim/queue/doorbell_audit.hpp"

#include <algorithm>
#include <set>

#include "sim/format/segments.hpp"
#include "sim/queue/doorbell_value.hpp"
#include "sim/queue/work_queues.hpp"

namespace hcasim::sim {
namespace {

using Kind = Register::Kind;

/// Threads come and go, so their writes are forgotten now and then.
constexpr size_t kMostRingingThreads = 256;

// A copy takes nanoseconds, so a missing lock would hardly ever show. A thread is stopped in the
// middle of one if others use the register too, or might be about to.
constexpr Nanos kPauseIfShared = std::chrono::microseconds(100);
constexpr Nanos kPauseIfNovel = std::chrono::microseconds(400);

}  // namespace

DoorbellAudit::DoorbellAudit(Uar& uar, QueueSet& set) : uar_(uar), set_(set) {
  std::set<std::byte*> pages;
  for (const Register& each : uar.registers()) {
    pages.insert(each.address - reinterpret_cast<uintptr_t>(each.address) % page_size());
  }
  for (std::byte* const page : pages) traps_.push_back(set.budget.traps->make(page, *this));
  if (std::count(traps_.begin(), traps_.end(), nullptr) > 0) traps_.clear();
}

void DoorbellAudit::arm(bool is_unused, bool is_charged) {
  if (traps_.empty()) return;
  is_armed_ = true;
  was_in_use_ = !is_unused;
  for (const auto& trap : traps_) {
    if (!trap->arm()) return on_lifted();
    if (is_charged) set_.budget.doorbells.spend(CheckBudget::kProtectionCost);
  }
}

void DoorbellAudit::on_lifted() {
  if (!std::exchange(is_armed_, false)) return;
  for (const auto& trap : traps_) trap->lift();
  uar_.expect_store();
  if (awaits_rest()) uar_.assume_rung();
  ringings_.clear();
  for (auto& [pair, use] : uses_) use.last_copy.reset();
  has_sought_suspect_ = false;
  suspect_.reset();
}

bool DoorbellAudit::awaits_rest() const {
  return std::ranges::any_of(ringings_, [](const auto& entry) {
    return !entry.second.is_rung && !entry.second.is_judged;
  });
}

bool DoorbellAudit::may_lift() {
  if (ringings_.size() >= kMostRingingThreads) return true;
  if (set_.budget.doorbells.is_open() || uar_.must_stay_trapped() || !has_sought_suspect_) {
    return false;
  }
  WorkQueues* const queues = suspect_ ? set_.work_queues.find(suspect_->first) : nullptr;
  return queues == nullptr || queues->send_queue().rung() != suspect_->second ||
         !queues->send_queue().audit().awaits_doorbell();
}

bool DoorbellAudit::ring_unchecked(const Store& store) {
  if (!uar_.is_reliable_register(store.address) || store.bytes.size() != sizeof(Doorbell) ||
      set_.budget.doorbells.is_open() || !uar_.must_stay_trapped()) {
    return false;
  }
  Doorbell value;
  std::memcpy(&value, store.bytes.data(), sizeof value);
  if (set_.work_queues.find(value.qp()) == nullptr) return false;
  const Ringer ringer{.is_checked = false};
  uar_.ring(value, store.address, &ringer);
  return true;
}

StoreListener::Reply DoorbellAudit::on_store(const Store& store) {
  if (ring_unchecked(store)) return {Reply::Action::Absorb};
  set_.budget.doorbells.spend(CheckBudget::kStoreCost);
  const auto known = ringings_.find(store.thread);
  Ringing* ringing = known != ringings_.end() ? &known->second : nullptr;
  if (ringing != nullptr && is_spill(*ringing, store)) {
    ringing->has_spilt = true;
    blame(*ringing, broke(Rule::BlueFlameSize, "the copy goes on past the buffer's {} bytes",
                          Register::kBufferSize));
    return {Reply::Action::Absorb};
  }

  if ((ringing == nullptr || !ringing->write.is_copy()) && is_misplaced(store)) {
    blame_doorbell(uar_,
                   broke(Rule::DoorbellValue, "the doorbell misses the start of its register"),
                   capture_stack());
    return {Reply::Action::Absorb};
  }

  if (ringing == nullptr || !continues(*ringing, store)) {
    if (ringing != nullptr) finish(*ringing);
    if (may_lift()) return {Reply::Action::Lift};
    const auto target = std::ranges::find_if(
        uar_.registers(), [&](const Register& each) { return each.contains(store.address); });
    if (target == uar_.registers().end()) {
      const size_t offset = reinterpret_cast<uintptr_t>(store.address) % page_size();
      blame_doorbell(uar_,
                     broke(Rule::DoorbellValue,
                           "a store goes to offset {:#x} of the UAR, where no register is", offset),
                     capture_stack());
      return {Reply::Action::Absorb};
    }
    ringing = &begin(*target, store, ringing);
  }

  RegisterWrite& write = ringing->write;
  const bool was_checkable = ringing->is_rung && write.is_copy();
  const bool was_complete = ringing->is_complete();
  const size_t offset = store.address - write.target().address;
  ringing->is_in_doubt |= ringing->is_rung && !write.is_copy() && offset > sizeof(Doorbell);
  write.add(offset, store.bytes);
  ringing->may_hold_next |= write.is_copy() && (was_complete || ringing->is_first ||
                                                (ringing->is_in_doubt && !ringing->is_rung));
  ringing->watches = 0;
  if (!is_linked()) set_.watched_audits.push_back(*this);
  if (!ringing->is_rung && write.has_head()) ring(*ringing);
  if (!ringing->is_rung && ringing->is_in_doubt) uar_.assume_rung();
  if (!write.is_copy()) return {Reply::Action::Absorb, on_plain_store(*ringing, store)};
  if (!ringing->is_rung) return {Reply::Action::Absorb};

  const Nanos pause = was_checkable ? Nanos{} : on_copy_begun(*ringing);
  if (!ringing->is_in_doubt && !was_complete) {
    check_copy(*ringing);
    check_race(*ringing);
  }
  if (WorkQueues* const queues = set_.work_queues.find(ringing->qp)) {
    queues->send_queue().wait_on(pause);
  }
  return {Reply::Action::Absorb, pause};
}

// Or it would pass for a part of a copy, together with the doorbell before or after it.
bool DoorbellAudit::is_misplaced(const Store& store) const {
  if (store.bytes.size() != sizeof(Doorbell) ||
      reinterpret_cast<uintptr_t>(store.address) % Register::kBufferSize == 0) {
    return false;
  }
  Doorbell value;
  std::memcpy(&value, store.bytes.data(), sizeof value);
  return set_.work_queues.find(value.qp()) != nullptr && find_source_of(uar_, value) != nullptr;
}

// The place after a full buffer is also where the next doorbell belongs.
bool DoorbellAudit::is_spill(const Ringing& ringing, const Store& store) const {
  const RegisterWrite& write = ringing.write;
  if (!ringing.is_rung || !write.has(Register::kBufferSize - 1)) return false;
  const size_t offset = store.address - write.target().address;
  if (offset < Register::kBufferSize || offset >= round_up(kMaxWqeSize, 64)) return false;
  if (offset % Register::kBufferSize != 0) return ringing.has_spilt;
  const WorkQueues* const queues = set_.work_queues.find(ringing.qp);
  if (queues == nullptr) return false;
  const Ring& ring = queues->config().send_ring;
  if (round_up(ringing.wqe.size(), ring.stride) == offset) return false;

  const size_t place = (ring.offset_of(ringing.index) + offset) % ring.size();
  const auto there = ring.memory.at(place).load<std::array<std::byte, sizeof(Doorbell)>>();
  return std::memcmp(there.data(), store.bytes.data(),
                     std::min(there.size(), store.bytes.size())) == 0;
}

bool DoorbellAudit::continues(const Ringing& ringing, const Store& store) const {
  const RegisterWrite& write = ringing.write;
  if (!write.target().contains(store.address) || ringing.has_spilt) return false;
  const size_t offset = store.address - write.target().address;
  const size_t size = store.bytes.size();
  if (write.overlaps(offset, size)) {
    // Ringing again with the same value is another doorbell.
    return offset + size > sizeof(Doorbell) && write.agrees(offset, store.bytes) &&
           (offset > 0 || !write.covers(ringing.wqe.size()));
  }
  if (!ringing.is_rung || write.is_copy() || offset == sizeof(Doorbell)) return true;
  // After a plain doorbell, this may be a new copy that leaves its head for last. It is taken for
  // one if another thread has rung since, however well it fits the old WQE.
  const auto use = uses_.find(write.target().pair());
  if (use != uses_.end() && use->second.last_thread != store.thread) return false;
  return fits(offset, size, ringing.wqe.size()) &&
         std::memcmp(&ringing.wqe[offset], store.bytes.data(), size) == 0;
}

DoorbellAudit::Ringing& DoorbellAudit::begin(const Register& target, const Store& store,
                                             const Ringing* last) {
  Ringer ringer{store.thread, capture_stack(), store.is_by_provider};
  ringer.is_novel = set_.budget.note_site(set_.budget.doorbells, ringer.stack);
  set_.budget.doorbells.note_check();

  if (target.kind <= Kind::Plain) {
    Use& use = uses_[target.pair()];
    use.is_shared |= use.last_thread != 0 && use.last_thread != store.thread;
    use.last_thread = store.thread;
    if (use.last_copy && use.last_copy->half != target.address) use.last_copy.reset();
  }
  const bool is_first = last == nullptr && was_in_use_;
  const bool was_begun =
      last != nullptr && last->may_hold_next && last->write.target().address == target.address;
  Ringing ringing{.write = RegisterWrite(target),
                  .ringer = ringer,
                  .is_in_doubt = is_first || was_begun,
                  .is_first = is_first};
  return ringings_.insert_or_assign(store.thread, std::move(ringing)).first->second;
}

void DoorbellAudit::ring(Ringing& ringing) {
  ringing.is_rung = true;
  const Doorbell head = ringing.write.head();
  const Ringer& ringer = ringing.ringer;
  if (ringing.write.target().kind == Kind::Arm) {
    if (uar_.arm(std::bit_cast<ArmDoorbell>(head)) != nullptr || ringing.is_in_doubt) return;
    return blame(ringing, explain_arm_value(uar_, std::bit_cast<ArmDoorbell>(head)));
  }

  WorkQueues* const queues = set_.work_queues.find(head.qp());
  // libmlx5 may ring with the head of a WQE that it has refused to write.
  if (ringer.is_provider && (queues == nullptr || queues->config().uar != &uar_)) {
    ringing.is_judged = true;
    return uar_.assume_rung();
  }
  if (queues == nullptr) {
    ringing.is_judged = true;
    // The WQE is wrong as well, and its own report says more.
    if (WorkQueues* const source = find_source_of(uar_, head)) {
      source->ring(nullptr, &ringer);
      return;
    }
    return blame_doorbell(uar_, explain_value(uar_, head), ringer.stack);
  }

  if (const Verdict verdict = ringer.is_provider ? Verdict{} : recognise_other_qp(uar_, head)) {
    ringing.is_judged = true;
    return blame_doorbell(uar_, *verdict, ringer.stack);
  }

  if (queues->config().uar == &uar_ && queues->is_sending()) {
    const SendRing& ring = queues->send_queue().ring();
    ringing.qp = queues->number();
    if (!ringer.is_provider) {
      ringing.objection = set_.format.check_doorbell(ring, head);
      if (ringing.objection && find_source_of(uar_, head) == queues) ringing.objection.reset();
    }
    ringing.index = ring.rung + static_cast<int16_t>((head.first_word.get() >> 8) - ring.rung);
    if (ringing.write.target().kind != Kind::Short) {
      WorkRequest& scratch = set_.scratch_wqe.request;
      fetch_send_wqe(ring.ring, ringing.index, scratch);
      ringing.wqe = scratch.bytes;
    }
  }
  uar_.ring(head, ringing.write.target().address, &ringer);

  if (!set_.budget.doorbells.is_open() && !std::exchange(has_sought_suspect_, true)) {
    if (WorkQueues* const unrung = uar_.find_unrung()) {
      suspect_ = {unrung->number(), unrung->send_queue().rung()};
    }
  }
}

Nanos DoorbellAudit::on_plain_store(Ringing& ringing, const Store& store) {
  if (ringing.write.target().kind > Kind::Plain || store.bytes.size() >= sizeof(Doorbell) ||
      ringing.is_in_doubt || set_.family() == Family::Mlx4) {
    return {};
  }
  check_race(ringing);
  const Nanos pause = ringing.is_rung ? Nanos{} : pause_of(ringing);
  set_.lateness.charge(pause);
  return pause;
}

Nanos DoorbellAudit::pause_of(const Ringing& ringing) {
  if (ringing.ringer.is_provider) return {};
  if (ringing.ringer.is_novel) return kPauseIfNovel;
  return uses_[ringing.write.target().pair()].is_shared ? kPauseIfShared : Nanos{};
}

Nanos DoorbellAudit::on_copy_begun(Ringing& ringing) {
  const Register& target = ringing.write.target();
  ringing.objection.reset();
  if (target.kind == Kind::Plain || target.kind == Kind::Reliable) {
    blame(ringing, broke(Rule::DoorbellSize,
                         "a whole WQE was written to a register whose BlueFlame size is 0"));
    return {};
  }
  if (ringing.qp == 0) return {};

  Use& use = uses_[target.pair()];
  const auto last =
      std::exchange(use.last_copy, LastCopy{target.address, ringing.qp, ringing.index});
  // Queues that share a register each keep an offset of their own.
  if (last && last->qp == ringing.qp && last->index != ringing.index &&
      !ringing.ringer.is_provider) {
    set_.work_queues.find(ringing.qp)
        ->report(broke(Rule::BlueFlameHalf,
                       "WQE {} is copied to the half of the register that the last one went to",
                       ringing.index & 0xffff),
                 nullptr, ringing.ringer.stack);
  }
  return ringing.is_complete() ? Nanos{} : pause_of(ringing);
}

void DoorbellAudit::check_copy(Ringing& ringing) {
  const WorkQueues* const queues = set_.work_queues.find(ringing.qp);
  if (queues == nullptr || ringing.is_judged || ringing.ringer.is_provider) return;
  const uint32_t index = ringing.index & 0xffff;
  const Bytes wqe(ringing.wqe.data(), ringing.wqe.size());
  Doorbell in_ring;
  std::memcpy(&in_ring, wqe.data(), sizeof in_ring);

  if (!set_.format.is_head_of(ringing.write.head(), in_ring)) {
    blame(ringing, broke(Rule::BlueFlameCopy,
                         "the copy begins with {}, but WQE {} in the ring begins with {}",
                         to_text(ringing.write.head()), index, to_text(in_ring)));
  } else if (wqe.size() > Register::kBufferSize) {
    blame(ringing,
          broke(Rule::BlueFlameSize, "WQE {} has {} bytes, but is copied to a buffer of {}", index,
                wqe.size(), Register::kBufferSize));
  } else if (const std::optional<size_t> offset = ringing.write.first_difference(wqe)) {
    const Ring& ring = queues->config().send_ring;
    const bool is_past_end = ring.offset_of(index) + *offset >= ring.size();
    blame(ringing,
          broke(Rule::BlueFlameCopy, "byte {} of the copy differs from that of WQE {}{}", *offset,
                index, is_past_end ? ", which goes on at the start of the ring there" : ""));
  }
}

void DoorbellAudit::check_race(Ringing& ringing) {
  const Register& target = ringing.write.target();
  if (target.kind > Kind::Plain) return;
  if (const pid_t rival = std::exchange(ringing.rival, 0)) {
    blame(
        ringing,
        broke(Rule::BlueFlameRace, "thread {} wrote to the register while thread {} was {} WQE {}",
              rival, ringing.ringer.thread,
              ringing.write.is_copy() ? "copying" : "between the halves of its doorbell for",
              ringing.index & 0xffff));
  }
  for (auto& [thread, other] : ringings_) {
    if (&other != &ringing && other.write.target().pair() == target.pair()) {
      other.rival = ringing.ringer.thread;
    }
  }
}

void DoorbellAudit::finish(Ringing& ringing) {
  const RegisterWrite& write = ringing.write;
  // A copy without a head may be the tail of another. If it is not, its doorbell will be missed.
  if (ringing.is_judged || ringing.is_in_doubt || (!ringing.is_rung && write.is_copy())) {
    ringing.is_judged = true;
  } else if (!ringing.is_rung) {
    const size_t size = write.target().kind == Kind::Short ? sizeof(Be32) : sizeof(Doorbell);
    blame(ringing,
          broke(Rule::DoorbellValue, "only a part of the doorbell's {} bytes is written", size));
  } else if (const Verdict objection = std::exchange(ringing.objection, std::nullopt)) {
    blame(ringing, *objection);
  } else if (write.target().kind == Kind::BlueFlame && !ringing.ringer.is_provider &&
             (write.is_copy() || set_.family() == Family::Mlx4) &&
             !write.covers(ringing.wqe.size())) {
    blame(ringing, broke(Rule::BlueFlameSize, "WQE {} has {} bytes, but only {} are copied",
                         ringing.index & 0xffff, ringing.wqe.size(), write.count()));
  }
}

void DoorbellAudit::blame(Ringing& ringing, const Violation& violation) {
  if (std::exchange(ringing.is_judged, true)) return;
  const StackId stack = ringing.ringer.stack;
  if (const WorkQueues* const queues = set_.work_queues.find(ringing.qp)) {
    queues->report(violation, nullptr, stack);
  } else if (ringing.write.target().kind == Kind::Arm) {
    set_.reporter.report({.adapter = set_.identity.name, .rung_by = stack}, violation);
  } else {
    blame_doorbell(uar_, violation, stack);
  }
}

void DoorbellAudit::watch() {
  bool is_done = true;
  for (auto& [thread, ringing] : ringings_) {
    if (++ringing.watches == SendAudit::kWatchesToReport) finish(ringing);
    is_done &= ringing.watches >= SendAudit::kWatchesToReport;
  }
  if (is_done) unlink();
}

void DoorbellAudit::on_end_of(WorkQueues& queues) {
  const bool lacks_doorbell = set_.format.has_unrung(queues.send_queue().ring());
  for (auto& [thread, ringing] : ringings_) {
    if (ringing.qp != queues.number() && (ringing.is_rung || !lacks_doorbell)) continue;
    finish(ringing);
    ringing.qp = 0;
    ringing.is_judged = true;
  }
  for (auto& [pair, use] : uses_) {
    if (use.last_copy && use.last_copy->qp == queues.number()) use.last_copy.reset();
  }
}

void DoorbellAudit::on_exit(pid_t thread) {
  if (const auto known = ringings_.find(thread); known != ringings_.end()) finish(known->second);
}

}  // namespace hcasim::sim
