#include "sim/device/faults.hpp"

#include <algorithm>

#include "sim/net/neighbours.hpp"

namespace hcasim::sim {
namespace {

using Kind = Fault::Kind;

bool is_on(const Fault& fault, const AdapterIdentity& adapter) {
  return (fault.device.empty() || fault.device == adapter.name) &&
         fault.port.value_or(adapter.port_number) == adapter.port_number;
}

bool is_on(const Fault& fault, uint32_t queue) { return fault.qp.value_or(queue) == queue; }

bool is_link_fault(const Fault& fault) {
  return fault.kind == Kind::Drop || fault.kind == Kind::Delay;
}

void fail_adapter(Adapter& adapter) {
  adapter.has_failed = true;
  set_port_state(adapter.port, false);
  // A dead device flushes nothing: its queues just stop.
  for (uint32_t cursor = 0; WorkQueues* const queues = adapter.queues.work_queues.next(cursor);) {
    queues->move_to(IBV_QPS_RESET);
  }
  for (EventSink* const listener : adapter.listeners) {
    listener->on_async_event(IBV_EVENT_DEVICE_FATAL);
  }
}

void change(Adapter& adapter, Kind kind) {
  if (adapter.has_failed) return;
  if (kind == Kind::Fatal) return fail_adapter(adapter);
  if (kind == Kind::PortDown && adapter.has_link) adapter.port.count(Counter::LinkDowned);
  adapter.has_link = kind == Kind::PortUp;
  adapter.update_port();
}

}  // namespace

void Faults::attach(Faults* faults) {
  network_.impairment.faults = faults;
  for (Adapter& adapter : adapters_) adapter.queues.faults = faults;
}

void Faults::mind_visitors() {
  if (armed_.empty() && due_.empty()) return kept_out_.reset();
  if (!kept_out_ && adapters_.front().transport.visits != nullptr) kept_out_.emplace();
}

void Faults::add(const Fault& fault) {
  if (fault.kind == Kind::NoHints) {
    network_.hints.are_on = false;
    return;
  }
  if (fault.kind < Kind::PortDown) {
    armed_.push_back({fault});
    mind_visitors();
    return attach(this);
  }
  const Nanos start = scheduler_.now() + fault.after;
  due_.emplace(start, fault);
  if (fault.duration) {
    due_.emplace(start + *fault.duration,
                 Fault{.kind = Kind::PortUp, .device = fault.device, .port = fault.port});
  }
  on_timer();
}

void Faults::clear() {
  attach(nullptr);
  network_.hints.are_on = true;
  armed_.clear();
  due_.clear();
  cancel_timer();
  mind_visitors();
  for (Adapter& adapter : adapters_) change(adapter, Kind::PortUp);
}

void Faults::mark(Snapshot& snapshot) {
  snapshot.on_restore([this, chance = chance_] {
    clear();
    if (has_rolled_) chance_ = chance;
  });
}

bool Faults::concerns_links() const {
  return std::ranges::any_of(armed_, [](const Armed& armed) {
    return is_link_fault(armed.fault) && armed.hits < armed.fault.count;
  });
}

template <class Matches>
const Fault* Faults::strike(const AdapterIdentity& adapter, Matches matches) {
  const Fault* striking = nullptr;
  for (Armed& armed : armed_) {
    const Fault& fault = armed.fault;
    if (!is_on(fault, adapter) || !matches(fault) || ++armed.matches < fault.nth) continue;
    if (striking != nullptr || armed.hits == fault.count) continue;
    has_rolled_ |= fault.rate < 1;
    // The standard distributions differ between libraries, and a seed must replay on all.
    if (fault.rate < 1 && static_cast<double>(chance_() >> 11) * 0x1p-53 >= fault.rate) continue;
    ++armed.hits;
    striking = &fault;
  }
  return striking;
}

std::optional<ibv_wc_status> Faults::fail_wqe(const WorkQueues& queues, Operation operation) {
  const Fault* const hit = strike(queues.set().identity, [&](const Fault& fault) {
    return fault.kind == Kind::Wqe && is_on(fault, queues.number()) &&
           fault.operation.value_or(operation) == operation;
  });
  if (hit == nullptr) return std::nullopt;
  const bool needs_answer = hit->status >= IBV_WC_BAD_RESP_ERR;
  return hit->suits_service && needs_answer && !is_reliable(queues.service()) ? IBV_WC_LOC_PROT_ERR
                                                                              : hit->status;
}

bool Faults::withhold_receive(const WorkQueues& queues) {
  return nullptr != strike(queues.set().identity, [&](const Fault& fault) {
           return fault.kind == Kind::Rnr && is_on(fault, queues.number());
         });
}

std::optional<Nanos> Faults::delay_for(const LocalPort& port, uint32_t queue) {
  const Fault* const hit = strike(port.identity, [&](const Fault& fault) {
    return is_link_fault(fault) && is_on(fault, queue);
  });
  if (hit == nullptr) return std::nullopt;
  return hit->kind == Kind::Delay ? hit->delay : kForEver;
}

const Fault* Faults::hits_allocation(const Adapter& adapter, Allocation allocation) {
  return strike(adapter.identity, [&](const Fault& fault) {
    return fault.kind == Kind::Alloc && fault.allocation.value_or(allocation) == allocation;
  });
}

void Faults::on_timer() {
  while (!due_.empty() && due_.begin()->first <= scheduler_.now()) {
    const Fault fault = std::move(due_.extract(due_.begin()).mapped());
    for (Adapter& adapter : adapters_) {
      if (is_on(fault, adapter.identity)) change(adapter, fault.kind);
    }
  }
  if (!due_.empty()) scheduler_.start_timer(*this, due_.begin()->first);
  mind_visitors();
}

}  // namespace hcasim::sim
