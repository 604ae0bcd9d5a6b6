#include "sim/queue/uar.hpp"

#include <algorithm>
#include <atomic>
#include <bit>

#include "sim/engine.hpp"
#include "sim/queue/cq.hpp"
#include "sim/queue/qp.hpp"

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
    UarUser* const served = find_and_serve(doorbell);
    if (served != nullptr && is_alone) served->checked_at_ = doorbells;
  }
  return doorbells != before;
}

template <class Serve>
bool Uar::Users::sweep(Serve serve) {
  if (left_to_sweep == 0) return false;
  if (count > kFewQueues && swept_in_vain > kFewQueues && ++quiet_steps < kStepsOfALull &&
      ++steps_held_back % kStepsPerSlowSweep != 0) {
    return true;
  }
  for (size_t swept = 0; swept < kSweptPerStep && left_to_sweep > 0; ++swept, --left_to_sweep) {
    UarUser& user = rotate(queues);
    if (user.checked_at_ != doorbells) swept_in_vain = serve(user) ? 0 : swept_in_vain + 1;
  }
  return true;
}

void Uar::add_send_register(std::byte* address) {
  qps_.registers.push_back(reinterpret_cast<uint64_t*>(address));
}

void Uar::add_arm_register(std::byte* address) {
  cqs_.registers.push_back(reinterpret_cast<uint64_t*>(address));
}

void Uar::add_plain_register(std::byte* address) {
  add_send_register(address);
  plain_registers_.push_back(qps_.registers.back());
}

void Uar::assume_rung() {
  ++qps_.doorbells;
  qps_.left_to_sweep = qps_.count;
}

bool Uar::is_quiet() const {
  return qps_.left_to_sweep == 0 && std::ranges::all_of(qps_.registers, [](uint64_t* address) {
           return std::atomic_ref(*address).load(std::memory_order_relaxed) == 0;
         });
}

void Uar::check_plain_registers() {
  for (uint64_t* const address : plain_registers_) {
    // The rest of a control segment and the start of the next one, which are never all zeros.
    const std::atomic_ref second(address[1]);
    const std::atomic_ref third(address[2]);
    if (second == 0 && third == 0) continue;
    second = third = 0;
    adapter_.engine.reporter.report(
        {adapter_.identity.name},
        broke(Rule::DoorbellSize,
              "a whole WQE was written to a register whose BlueFlame size is 0"));
  }
}

void Uar::attach(Qp& qp) { add(qps_, qp); }
void Uar::detach(Qp& qp) {
  if (last_rung_ == &qp) last_rung_ = nullptr;
  remove(qps_, qp);
}
void Uar::attach(Cq& cq) { add(cqs_, cq); }
void Uar::detach(Cq& cq) { remove(cqs_, cq); }

void Uar::add(Users& users, UarUser& user) {
  users.queues.push_back(user);
  ++users.count;
  if (!is_linked()) adapter_.engine.uars.push_back(*this);
}

void Uar::remove(Users& users, UarUser& user) {
  if (!user.is_linked()) return;
  user.unlink();
  users.left_to_sweep = std::min(users.left_to_sweep, --users.count);
  if (qps_.count + cqs_.count == 0) unlink();
}

Qp* Uar::ring(const Doorbell& doorbell) {
  Qp* const qp = adapter_.engine.qps.find(doorbell.qp());
  if (qp == nullptr) return nullptr;
  if (qp->config().uar != this) {
    qp->report(broke(Rule::DoorbellUar, "its doorbell was written to another UAR, and is ignored"));
    return nullptr;
  }
  qp->ring(&doorbell);
  last_rung_ = qp;
  return qp;
}

Cq* Uar::arm(const ArmDoorbell& doorbell) {
  const auto [number, request] = adapter_.format.split(doorbell);
  Cq* const cq = adapter_.engine.cqs.find(number);
  if (cq == nullptr || cq->config().uar != this) return nullptr;
  cq->arm_from_doorbell(request);
  return cq;
}

bool Uar::poll() {
  // The next doorbell is likely for the same QP, whose WQE and record are written before it.
  if (last_rung_ != nullptr) last_rung_->requester().prefetch();
  const bool rung = qps_.poll<Doorbell>([&](const Doorbell& value) { return ring(value); });
  if (rung) check_plain_registers();
  const bool armed = cqs_.poll<ArmDoorbell>([&](const ArmDoorbell& value) { return arm(value); });
  return rung || armed;
}

bool Uar::sweep() {
  const bool qps = qps_.sweep([](UarUser& user) { return static_cast<Qp&>(user).ring(nullptr); });
  const bool cqs =
      cqs_.sweep([](UarUser& user) { return static_cast<Cq&>(user).arm_from_record(); });
  return qps || cqs;
}

}  // namespace hcasim::sim
