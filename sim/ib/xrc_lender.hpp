#pragma once

#include <deque>
#include <set>
#include <vector>

#include "sim/ib/xrc_loan.hpp"
#include "sim/ib/xrc_relay.hpp"

namespace hcasim::sim {

/// The target's side. Its responder follows the holder's reports, and so can always take over.
class XrcRelay::Lender final : public Job {
 public:
  Lender(XrcRelay& relay, Qp& target);
  ~Lender() { relay_.waiting_bytes_ -= waiting_bytes_; }

  /// None while the target may execute.
  MemberId holder() const { return holder_; }
  bool is_behind() const { return !waiting_.empty() || overflow_; }

  void take(Packet& request, Payload& payload);
  bool run() override;
  void on_timer() override;
  void on_notice(MemberId from, const Packet& notice);
  void dismiss_stand_ins() const;

 private:
  struct Waiting {
    Packet request;
    std::vector<std::byte> bytes;
    /// How many of them have been relayed.
    uint32_t passed = 0;
  };

  void keep(const Packet& request, const Payload& payload);
  void release(const Waiting& entry);
  bool dispatch_oldest();
  /// False if it has to wait. The arguments are then what is left of the run.
  bool dispatch(Packet& request, Payload& payload);
  /// The target deals with a gap, and with a SEND or WRITE that has been executed. A READ or an
  /// atomic is repeated where it was executed.
  bool needs_srq(const Packet& request, const Payload& payload) const;
  /// Whether another process may respond next.
  bool is_settled();
  bool end_loan();
  bool lend(MemberId to);
  void on_report(MemberId from, const Packet& report);
  XrcHeader header() const;
  /// Sends the holder as many whole packets as its link has room for.
  bool pass_on(Packet& request, Payload& payload);
  /// Reports the gap that the overflow has left, since no later request may come to show it.
  bool ask_for_the_rest();

  XrcRelay& relay_;
  Qp& qp_;
  Network& network_;
  Scheduler& scheduler_;
  std::set<MemberId> stand_ins_;

  std::deque<Waiting> waiting_;
  size_t waiting_bytes_ = 0;
  /// The first request that found no room. All that follow it are dropped too.
  std::optional<Psn> overflow_;

  MemberId holder_ = MemberId::None;
  uint32_t loan_ = 0;
  /// Of the last record for the holder.
  uint32_t serial_ = 0;
  Debt debt_ = Debt::None;
  bool has_recalled_ = false;
  /// It was dead at the last look, and nothing has come from it since.
  bool is_holder_silent_ = false;
  /// Of the target's own.
  AnswerWatch answers_;
  std::optional<Nanos> unread_until_;
};

}  // namespace hcasim::sim
