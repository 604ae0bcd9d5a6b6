#include "sim/harness/bench.hpp"

#include <algorithm>
#include <bit>

#include "sim/queue/cq.hpp"

namespace hcasim::sim::harness {
namespace {

AdapterIdentity identity_of(Family family) {
  constexpr uint64_t kGuid = 0x0002'c903'0000'0010;
  return {.profile = &*std::ranges::find(profiles(), family, &Profile::family),
          .name = family == Family::Mlx4 ? "mlx4_0" : "mlx5_0",
          .lid = Bench::kLid,
          .node_guid = kGuid,
          .port_guid = kGuid};
}

class EntryRelay final : public Observer {
  void on_cqe(const Adapter& adapter, uint32_t cq, uint64_t,
              const Completion& completion) override {
    static_cast<EntrySink*>(adapter.engine.cqs.find(cq)->config().events)->on_entry(completion);
  }

  void on_state(const Qp&) override {}
  void on_doorbell(const Qp&, const Doorbell*, uint32_t) override {}
  void on_arm(const Adapter&, uint32_t, const ArmRequest&) override {}
  void on_wqe(const Qp&, const Task&) override {}
  void on_wqe_end(const Qp&, const Task&, std::optional<ibv_wc_status>) override {}
  void on_receive_wqe(const Qp&, const ReceiveWqe&) override {}
  void on_packet(const Qp&, Direction, const Packet&, uint32_t) override {}
  void on_frame(const Qp&, Direction, Bytes) override {}
  void on_drop(const Qp&, DropReason, uint32_t) override {}
};

constinit EntryRelay entry_relay;

std::byte* address_of(uint64_t& word) { return reinterpret_cast<std::byte*>(&word); }

}  // namespace

Bench::Bench(Family family, Fabric& fabric, Reporter::Output output)
    : reporter(std::move(output)),
      engine(fabric, time, reporter),
      adapter(engine.add_adapter(identity_of(family))),
      uar(adapter),
      clock(adapter.profile(), time, address_of(counter_), nullptr) {
  engine.observer = &entry_relay;
  uar.add_send_register(address_of(send_register_));
  uar.add_arm_register(address_of(arm_register_));
}

void Bench::ring(const Doorbell& doorbell) { send_register_ = std::bit_cast<uint64_t>(doorbell); }

void Bench::arm(const ArmDoorbell& doorbell) { arm_register_ = std::bit_cast<uint64_t>(doorbell); }

bool Bench::settle(uint32_t limit) {
  for (; limit > 0; --limit) {
    if (!engine.step()) return true;
  }
  return false;
}

bool Bench::skip_to_timer() {
  const Nanos deadline = engine.scheduler.next_deadline();
  if (deadline == Nanos::max()) return false;
  time.advance_to(deadline);
  engine.tick();
  return true;
}

}  // namespace hcasim::sim::harness
