#include "sim/queue/uar.hpp"

#include <algorithm>
#include <atomic>
#include <bit>

#include "sim/queue/cq.hpp"
#include "sim/queue/doorbell_value.hpp"
#include "sim/queue/work_queues.hpp"

namespace hcasim::sim {
namespace {

/// Few enough that a sweep does not hold up the next doorbell.
constexpr size_t kSweptPerStep = 4;

// Many idle queues would still slow a busy one down. So a long sweep that finds nothing yields to
// doorbells, and speeds up again when it finds something or they stop.
constexpr size_t kFewQueues = 256;
constexpr size_t kStepsOfALull = 32;
constexpr size_t kStepsPerSlowSweep = 128;

}  // namespace

bool Uar::Users::is_written() const {
  if (count == 0) return false;
  uint64_t bits = 0;
  for (uint64_t* const address : registers) {
    bits |= std::atomic_ref(*address).load(std::memory_order_relaxed);
  }
  return bits != 0;
}

bool Uar::Users::may_dawdle() const { return count > kFewQueues && swept_in_vain > kFewQueues; }

template <class Value, class Serve>
bool Uar::Users::poll(Serve find_and_serve) {
  if (count == 0) return false;
  const uint64_t before = doorbells;
  for (uint64_t* const address : registers) {
    // So that the exchange need not wait for the line a second time.
    prefetch_for_writing(address);
    const std::atomic_ref value(*address);
    if (value.load(std::memory_order_relaxed) == 0) continue;
    // One exchange, so that clearing the register cannot swallow a later store. It pairs with the
    // barrier that a program puts before its doorbell.
    const auto doorbell = std::bit_cast<Value>(value.exchange(0, std::memory_order_acq_rel));
    ++doorbells;
    quiet_steps = 0;
    // While an earlier sweep is owed, this value need not be its queue's latest.
    const bool is_alone = std::exchange(left_to_sweep, count) == 0;
    UarUser* const served = find_and_serve(doorbell, address);
    if (served != nullptr && is_alone) served->checked_at_ = doorbells;
  }
  return doorbells != before;
}

template <class Serve>
bool Uar::Users::sweep(Serve serve) {
  if (left_to_sweep == 0) return false;
  if (may_dawdle() && ++quiet_steps < kStepsOfALull &&
      ++steps_held_back % kStepsPerSlowSweep != 0) {
    return true;
  }
  for (size_t swept = 0; swept < kSweptPerStep && left_to_sweep > 0; ++swept, --left_to_sweep) {
    UarUser& user = rotate(queues);
    if (user.checked_at_ != doorbells) swept_in_vain = serve(user) ? 0 : swept_in_vain + 1;
  }
  return true;
}

void Uar::Users::mark(Snapshot& snapshot) {
  if (count == 0) return;
  snapshot.keep(left_to_sweep, swept_in_vain, quiet_steps, steps_held_back);
  snapshot.on_restore([this, first = &queues.front()] {
    for (uint64_t* const address : registers) *address = 0;
    while (&queues.front() != first) rotate(queues);
  });
}

void Uar::mark(Snapshot& snapshot) {
  senders_.mark(snapshot);
  cqs_.mark(snapshot);
}

void Uar::add_register(std::byte* address, Register::Kind kind) {
  registers_.push_back({address, kind});
  if (kind == Register::Kind::Reliable) reliable_register_ = address;
  (kind == Register::Kind::Arm ? cqs_ : senders_)
      .registers.push_back(reinterpret_cast<uint64_t*>(address));
}

bool Uar::must_stay_trapped() const {
  return senders_without_record_ > 0 && set_.budget.level() != CheckLevel::Free;
}

void Uar::trap(bool is_at_rest) {
  if (set_.budget.doorbells.is_open() || must_stay_trapped())
    arm_audit(is_at_rest, /*is_charged=*/true);
}

bool Uar::trap_at_any_cost() {
  arm_audit(is_unused(), /*is_charged=*/false);
  return is_trapped();
}

void Uar::arm_audit(bool is_at_rest, bool is_charged) {
  if (set_.budget.traps == nullptr) return;
  if (!audit_) audit_ = std::make_unique<DoorbellAudit>(*this, set_);
  if (!audit_->is_armed()) audit_->arm(is_at_rest && is_quiet(), is_charged);
}

WorkQueues* Uar::find_sender(const std::function<bool(WorkQueues&)>& is_wanted) {
  for (UarUser& user : senders_.queues) {
    if (auto& queues = static_cast<WorkQueues&>(user); is_wanted(queues)) return &queues;
  }
  return nullptr;
}

WorkQueues* Uar::find_unrung() {
  return find_sender(
      [](WorkQueues& queues) { return queues.send_queue().audit().awaits_doorbell(); });
}

void Uar::expect_store() { set_.poller.stir(*this); }

void Uar::assume_rung() {
  set_.poller.stir(*this);
  ++senders_.doorbells;
  senders_.left_to_sweep = senders_.count;
}

bool Uar::is_quiet() const {
  return senders_.left_to_sweep == 0 && !(audit_ && audit_->awaits_rest()) &&
         std::ranges::all_of(senders_.registers, [](uint64_t* address) {
           return std::atomic_ref(*address).load(std::memory_order_relaxed) == 0;
         });
}

void Uar::check_plain_registers() {
  for (const Register& each : registers_) {
    if (each.kind != Register::Kind::Plain) continue;
    auto* const address = reinterpret_cast<uint64_t*>(each.address);
    // The rest of a control segment and the start of the next one, which are never all zeros.
    const std::atomic_ref second(address[1]);
    const std::atomic_ref third(address[2]);
    if (second == 0 && third == 0) continue;
    second = third = 0;
    set_.reporter.report({set_.identity.name},
                         broke(Rule::DoorbellSize,
                               "a whole WQE was written to a register whose BlueFlame size is 0"));
  }
}

void Uar::attach(WorkQueues& queues) {
  if (!queues.config().has_send_record) ++senders_without_record_;
  add(senders_, queues);
}
void Uar::detach(WorkQueues& queues) {
  if (queues.UarUser::is_linked() && !queues.config().has_send_record) --senders_without_record_;
  if (last_rung_ == &queues) last_rung_ = nullptr;
  remove(senders_, queues);
}
void Uar::attach(Cq& cq) {
  add(cqs_, cq);
  trap();
}
void Uar::detach(Cq& cq) { remove(cqs_, cq); }

void Uar::add(Users& users, UarUser& user) {
  users.queues.push_back(user);
  ++users.count;
  if (ListHook<Uar>::is_linked()) return;
  set_.uars.push_back(*this);
  set_.poller.add(*this);
}

void Uar::remove(Users& users, UarUser& user) {
  if (!user.is_linked()) return;
  user.unlink();
  users.left_to_sweep = std::min(users.left_to_sweep, --users.count);
  if (senders_.count + cqs_.count > 0) return;
  ListHook<Uar>::unlink();
  set_.poller.remove(*this);
}

void Uar::check_register(const WorkQueues& queues, const void* target, const Ringer* ringer) const {
  const bool has_record = queues.config().has_send_record;
  if (has_record != is_reliable_register(target)) return;
  queues.report(
      broke(Rule::DoorbellRegister, "{}",
            has_record ? "it has a record, but is rung at the register for QPs without one"
                       : "it has no record, but is rung at a register whose doorbells "
                         "the adapter may drop"),
      nullptr, ringer != nullptr ? ringer->stack : StackId::None);
}

WorkQueues* Uar::ring(const Doorbell& doorbell, const void* target, const Ringer* ringer) {
  WorkQueues* const queues = set_.work_queues.find(doorbell.qp());
  if (queues == nullptr) return nullptr;
  if (queues->config().uar != this) {
    queues->report(
        broke(Rule::DoorbellUar, "its doorbell was written to another UAR, and is ignored"),
        nullptr, ringer != nullptr ? ringer->stack : StackId::None);
    if (ringer != nullptr) queues->send_queue().audit().excuse_missing_doorbell();
    return nullptr;
  }
  if (reliable_register_ != nullptr) check_register(*queues, target, ringer);
  queues->ring(&doorbell, ringer);
  last_rung_ = queues;
  return queues;
}

// The value may also be a stray part of a store, so only one that is plainly wrong is reported.
WorkQueues* Uar::ring_polled(const Doorbell& doorbell, const void* target) {
  WorkQueues* const queues = ring(doorbell, target);
  if (queues != nullptr) return queues;
  if (const Verdict verdict = recognise_value(*this, doorbell)) {
    blame_doorbell(*this, *verdict, StackId::None);
  }
  return nullptr;
}

Cq* Uar::arm(const ArmDoorbell& doorbell) {
  const auto [number, request] = set_.format.split(doorbell);
  Cq* const cq = set_.cqs.find(number);
  if (cq == nullptr || cq->config().uar != this) return nullptr;
  cq->arm_from_doorbell(request);
  return cq;
}

bool Uar::poll() {
  // The next doorbell is likely for the same queue, whose WQE and record are written before it.
  if (last_rung_ != nullptr) last_rung_->send_queue().prefetch();
  const bool rung = senders_.poll<Doorbell>(
      [&](const Doorbell& value, const void* target) { return ring_polled(value, target); });
  if (rung) check_plain_registers();
  const bool armed = cqs_.poll<ArmDoorbell>(
      [&](const ArmDoorbell& value, const void* /*target*/) { return arm(value); });
  if (!rung && !armed) return false;
  was_stirred_ = true;
  trap();
  return true;
}

bool Uar::sweep(Sweep kind) {
  const bool senders =
      senders_.sweep([](UarUser& user) { return static_cast<WorkQueues&>(user).ring(nullptr); });
  if (kind == Sweep::BeforeCommand && cqs_.may_dawdle()) return senders;
  const bool cqs =
      cqs_.sweep([](UarUser& user) { return static_cast<Cq&>(user).arm_from_record(); });
  return senders || cqs;
}

}  // namespace hcasim::sim
