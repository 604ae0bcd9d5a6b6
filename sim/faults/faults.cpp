#include "sim/faults/faults.hpp"

#include <algorithm>

#include "sim/engine.hpp"
#include "sim/queue/qp.hpp"

namespace hcasim::sim {
namespace {

using Kind = Fault::Kind;

bool is_on(const Fault& fault, const Adapter& adapter) {
  return fault.device.empty() || fault.device == adapter.identity.name;
}

bool is_on(const Fault& fault, const Qp& qp) { return !fault.qp || fault.qp == qp.number(); }

bool is_packet_fault(const Fault& fault) {
  return fault.kind == Kind::Drop || fault.kind == Kind::Delay;
}

}  // namespace

void Faults::add(const Fault& fault) {
  if (fault.kind < Kind::PortDown) return armed_.push_back({fault});
  const Nanos start = engine_.time.now() + fault.after;
  due_.emplace(start, fault);
  if (fault.duration) {
    due_.emplace(start + *fault.duration, Fault{.kind = Kind::PortUp, .device = fault.device});
  }
  on_timer();
}

void Faults::clear() {
  armed_.clear();
  due_.clear();
  cancel_timer();
  for (Adapter& adapter : engine_.adapters) change(adapter, Kind::PortUp);
}

bool Faults::concerns_packets() const {
  return std::ranges::any_of(armed_, [](const Armed& armed) {
    return is_packet_fault(armed.fault) && armed.hits < armed.fault.count;
  });
}

template <class Matches>
const Fault* Faults::strike(const Adapter& adapter, Matches matches) {
  const Fault* striking = nullptr;
  for (Armed& armed : armed_) {
    const Fault& fault = armed.fault;
    if (!is_on(fault, adapter) || !matches(fault) || ++armed.matches < fault.nth) continue;
    if (striking != nullptr || armed.hits == fault.count) continue;
    // The standard distributions differ between libraries, and a seed must replay on all.
    if (fault.rate < 1 && static_cast<double>(chance_() >> 11) * 0x1p-53 >= fault.rate) continue;
    ++armed.hits;
    striking = &fault;
  }
  return striking;
}

const Fault* Faults::hits_wqe(const Qp& qp, Operation operation) {
  return strike(qp.adapter(), [&](const Fault& fault) {
    return fault.kind == Kind::Wqe && is_on(fault, qp) &&
           fault.operation.value_or(operation) == operation;
  });
}

const Fault* Faults::hits_packet(const Qp& receiver) {
  return strike(receiver.adapter(), [&](const Fault& fault) {
    return is_packet_fault(fault) && is_on(fault, receiver);
  });
}

const Fault* Faults::hits_receive(const Qp& qp) {
  return strike(qp.adapter(),
                [&](const Fault& fault) { return fault.kind == Kind::Rnr && is_on(fault, qp); });
}

const Fault* Faults::hits_allocation(const Adapter& adapter, Allocation allocation) {
  return strike(adapter, [&](const Fault& fault) {
    return fault.kind == Kind::Alloc && fault.allocation.value_or(allocation) == allocation;
  });
}

void Faults::on_timer() {
  while (!due_.empty() && due_.begin()->first <= engine_.time.now()) {
    const Fault fault = std::move(due_.extract(due_.begin()).mapped());
    for (Adapter& adapter : engine_.adapters) {
      if (is_on(fault, adapter)) change(adapter, fault.kind);
    }
  }
  if (!due_.empty()) engine_.scheduler.start_timer(*this, due_.begin()->first);
}

void Faults::change(Adapter& adapter, Kind kind) {
  const bool up = kind == Kind::PortUp;
  if (adapter.has_failed || (kind != Kind::Fatal && adapter.port_is_up == up)) return;
  adapter.port_is_up = up;
  if (kind == Kind::PortDown) adapter.count(Counter::LinkDowned);
  engine_.network.note_port_change();
  ibv_event_type event = up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR;
  if (kind == Kind::Fatal) {
    // A dead device flushes nothing: its queues just stop.
    adapter.has_failed = true;
    event = IBV_EVENT_DEVICE_FATAL;
    for (uint32_t cursor = 0; Qp* const qp = engine_.qps.next(cursor);) {
      if (&qp->adapter() == &adapter) qp->move_to(IBV_QPS_RESET);
    }
  }
  for (EventSink* const listener : adapter.listeners) listener->on_async_event(event);
}

}  // namespace hcasim::sim
