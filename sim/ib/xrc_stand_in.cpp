#include "sim/ib/xrc_stand_in.hpp"

#include <algorithm>

#include "sim/net/neighbours.hpp"

namespace hcasim::sim {

XrcRelay::StandIn::StandIn(Transport& transport, MemberId origin, const Packet& packet)
    : origin_(origin),
      qp_(transport, {{.service = Service::Xrc, .xrc_domain = packet.xrc.domain, .events = this}},
          packet.destination_qp) {
  qp_.move_to(IBV_QPS_RTS);
}

void XrcRelay::StandIn::serve(Packet& packet, Payload& payload) {
  if (std::exchange(loan_, packet.xrc.loan) != packet.xrc.loan) {
    qp_.responder().continue_from(packet.xrc.progress);
    answers_.forget();
  }
  serial_ = packet.xrc.serial;
  if (is_request(packet.kind)) execute(packet, payload);
  report();
}

bool XrcRelay::StandIn::report() {
  const Report news{loan_, serial_, qp_.responder().progress(), answers_.debt_of(qp_)};
  Scheduler& scheduler = qp_.set().scheduler;
  // One that has failed stays in debt, and its event takes the target down.
  if (news.debt != Debt::None && !qp_.has_failed()) scheduler.retry_often(*this);
  if (news == reported_) return false;

  Packet notice = notice_about(qp_, PacketKind::TargetProgress);
  notice.code = static_cast<uint8_t>(news.debt);
  notice.xrc = {.loan = news.loan, .serial = news.serial, .progress = news.progress};
  if (qp_.network().pass(origin_, notice)) {
    reported_ = news;
    return true;
  }
  if (qp_.network().fabric.is_alive(origin_)) scheduler.retry_often(*this);
  return false;
}

void XrcRelay::StandIn::on_async_event(ibv_event_type event) {
  Packet notice = notice_about(qp_, PacketKind::TargetEvent);
  notice.code = event;
  qp_.network().pass(origin_, notice);
}

void XrcRelay::StandIn::execute(Packet& request, Payload& payload) {
  QpAttributes& attributes = qp_.attributes();
  attributes.path = way_back(qp_.identity(), request);
  attributes.remote_qp = request.xrc.remote_qp;
  attributes.access = request.xrc.access;
  attributes.min_rnr_timer = request.xrc.min_rnr_timer;
  attributes.mtu_log2 = request.xrc.target_mtu_log2;
  attributes.max_responder_reads = std::min<uint8_t>(request.xrc.max_reads, kMaxResponderReads);
  answers_.note(request);
  qp_.responder().on_request(request, payload);
}

}  // namespace hcasim::sim
