#include "sim/device/adapter.hpp"

#include <bit>

#include "sim/mlx4/format.hpp"
#include "sim/mlx5/format.hpp"
#include "sim/net/neighbours.hpp"
#include "sim/queue/cq.hpp"
#include "sim/queue/srq.hpp"

namespace hcasim::sim {
namespace {

const Format& format_of(Family family) {
  static constexpr Mlx4Format kMlx4;
  static constexpr Mlx5Format kMlx5;
  if (family == Family::Mlx4) return kMlx4;
  return kMlx5;
}

/// Past the widest number that such an adapter gives.
uint32_t limit_of(const Profile& profile, NumberSpace::Kind kind) {
  switch (kind) {
    case NumberSpace::Kind::Pd: return std::bit_ceil(profile.max_pd);
    case NumberSpace::Kind::Key: return std::bit_ceil(profile.max_mr);
    case NumberSpace::Kind::Cq: return std::bit_ceil(profile.max_cq);
    case NumberSpace::Kind::Srq: return std::bit_ceil(profile.max_srq);
    default: return profile.family == Family::Mlx4 ? kNumberLimit : 2 * kNumberLimit;
  }
}

BlockSource numbers_of(const LocalPort& port, const Checks& checks, NumberSpace::Kind kind) {
  return [&port, &checks, kind] {
    const uint32_t awkward_limit = checks.oddity ? limit_of(*port.identity.profile, kind) : 0;
    return port.network.fabric.claim_block({port.identity.lid, kind, awkward_limit});
  };
}

}  // namespace

Adapter::Adapter(const AdapterIdentity& its_identity, Network& network, Scheduler& scheduler,
                 UarPoller& poller, Pacing& pacing, Reporter& reporter, Checks& checks,
                 Adapter* first)
    : identity(its_identity),
      first_port(first != nullptr ? *first : *this),
      port{network, identity},
      pds(numbers_of(port, checks, NumberSpace::Kind::Pd)),
      // Or a program whose hosts all do the same could use its own key for its peer's.
      keys(numbers_of(port, checks, NumberSpace::Kind::Key), identity.lid - kFirstLid,
           checks.writes, checks.undo),
      queues{
          .identity = identity,
          .format = format_of(profile().family),
          .keys = keys,
          .scheduler = scheduler,
          .poller = poller,
          .pacing = pacing,
          .reporter = reporter,
          .budget = checks.budget,
          .lateness = checks.lateness,
          .record_traps = checks.record_traps,
          .oddity = checks.oddity,
          .work_queues = NumberTable<WorkQueues>(numbers_of(port, checks, NumberSpace::Kind::Qp)),
          .cqs = NumberTable<Cq>(numbers_of(port, checks, NumberSpace::Kind::Cq)),
          .srqs = NumberTable<Srq>(numbers_of(port, checks, NumberSpace::Kind::Srq))},
      vport{network.channels.part<ethernet::Switch>(network, scheduler, pacing), port,
            first_port.queues} {
  if (first != nullptr) first->second_port = this;
  network.plug_in(port);
  keys.on_signature_error = [this](KeyUser user, const SignatureError& error, bool gets_cqe) {
    if (WorkQueues* const owner = queues.work_queues.find(user.qp)) {
      owner->on_signature_error(error, user.is_requester, gets_cqe);
    }
  };
}

void Adapter::mark(Snapshot& snapshot) {
  const auto made = [this] {
    return queues.work_queues.adds() + queues.cqs.adds() + queues.srqs.adds();
  };
  snapshot.require([this, made, before = made()]() -> Status {
    if (has_failed) return cannot_undo("the adapter has had a fatal error");
    return made() == before ? Status{} : cannot_undo("a queue has been created");
  });
  snapshot.keep(watchdog, vport.has_noted_miss, vport.miss_notes_left);
  pds.mark(snapshot);
  keys.mark(snapshot);
  const auto mark_all = [&](auto& table) {
    for (uint32_t cursor = 0; auto* const each = table.next(cursor);) each->mark(snapshot);
  };
  mark_all(queues.work_queues);
  mark_all(queues.cqs);
  mark_all(queues.srqs);
  for (Uar& uar : queues.uars) uar.mark(snapshot);
  for (QueueObserver* const observer : queues.observers) observer->mark(snapshot);
  snapshot.on_restore([this] { queues.answered.clear(); });
}

void Adapter::update_port() {
  const bool up = has_link && is_enabled;
  if (has_failed || port.is_up == up) return;
  set_port_state(port, up);
  for (EventSink* const listener : listeners) {
    listener->on_async_event(up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
  }
}

}  // namespace hcasim::sim
