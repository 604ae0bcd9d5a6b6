#pragma once

#include "sim/ib/xrc_loan.hpp"
#include "sim/ib/xrc_relay.hpp"

namespace hcasim::sim {

/// The side of the SRQ's process. It executes the requests of one target while it holds the loan.
class XrcRelay::StandIn final : public EventSink, public Job {
 public:
  StandIn(Transport& transport, MemberId origin, const Packet& packet);
  bool is(const Qp& qp) const { return &qp == &qp_; }
  bool defers(Packet& probe) { return qp_.responder().defers(probe); }

  /// Takes a request, or a recall, which stands for those that this process's port has dropped.
  void serve(Packet& packet, Payload& payload);
  /// Returns whether there was news.
  bool report();
  bool run() override { return report(); }

  void on_async_event(ibv_event_type event) override;

 private:
  struct Report {
    uint32_t loan = 0;
    uint32_t serial = 0;
    XrcProgress progress;
    Debt debt = Debt::None;

    bool operator==(const Report&) const = default;
  };

  void execute(Packet& request, Payload& payload);

  MemberId origin_;
  Qp qp_;
  uint32_t loan_ = 0;
  uint32_t serial_ = 0;
  AnswerWatch answers_;
  Report reported_;
};

}  // namespace hcasim::sim
