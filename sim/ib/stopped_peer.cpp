// What a requester does when its peer's process is stopped. See Visits.

#include "sim/ib/qp.hpp"

namespace hcasim::sim {
namespace {

constexpr Nanos kLongWaitForProcess = std::chrono::seconds(1);

}  // namespace

void Requester::watch_peer() {
  Visits* const visits = qp_.transport().visits;
  if (visits == nullptr || qp_.service() == Service::Ud || peer_lacks_receive_) return;
  watched_packet_ = 0;
  visits->watch(*this);
}

bool Requester::look_at_peer() {
  Network& network = qp_.network();
  const MemberId member =
      wqes_.empty() || !qp_.is_sending() || peer_lacks_receive_ || !network.hints.are_on
          ? MemberId::None
          : network.destination_of(make_request(wqes_.front(), next_));
  if (member == MemberId::None || member == network.fabric.self()) {
    ListHook<Visits>::unlink();
    return false;
  }
  const Nanos now = qp_.set().scheduler.now();
  if (std::exchange(watched_packet_, acknowledged_) != acknowledged_) {
    stalled_since_ = now;
    return true;
  }
  SendWqe* const wqe = oldest_unfinished();
  if (wqe == nullptr || wqe->fault || is_local(wqe->request.operation) ||
      qp_.attributes().path.dlid == kWireLid) {
    return false;
  }

  using Hindrance = Visits::Hindrance;
  Visits& visits = *qp_.transport().visits;
  Hindrance hindrance = visits.look_at(member);
  if (hindrance == Hindrance::None) hindrance = take_over(*wqe);
  if (hindrance == Hindrance::None) return true;
  // Of a process that we cannot see, only its links tell.
  const bool is_stopped = hindrance == Hindrance::Unseen
                              ? !silence_ && network.fabric.has_unread(member)
                              : hindrance != Hindrance::IsRunning;
  if (!is_stopped) stalled_since_ = now;
  if (now - stalled_since_ < kLongWaitForProcess || !network.fabric.is_alive(member)) return false;
  if (const char* const cause = visits.explain_once(hindrance)) {
    qp_.report(
        broke(Rule::PeerStopped, "{} is in a process that is stopped, and {}", peer(), cause), wqe);
  }
  return false;
}

// The packets that lie in the link stay there, and the responder knows them by their epoch. It
// gets the new one before any data, or one that we are killed in the middle of could land twice.
Visits::Hindrance Requester::take_over(SendWqe& oldest) {
  if (!is_reliable(qp_.service())) return Visits::Hindrance::OtherService;
  if (declined_packet_ == acknowledged_) return Visits::Hindrance::OddMemory;
  if (!oldest.started && !may_start(oldest)) return Visits::Hindrance::Busy;
  const Visits::Hindrance hindrance = visit(oldest, Visits::Purpose::TakeOver);
  if (hindrance != Visits::Hindrance::None) return hindrance;
  ++epoch_;
  is_visiting_ = true;
  rewind();
  qp_.run_soon();
  return hindrance;
}

bool Requester::visit_next(SendWqe& wqe) {
  const uint64_t before = acknowledged_;
  const Visits::Hindrance hindrance = visit(wqe, Visits::Purpose::Execute);
  if (hindrance == Visits::Hindrance::OddMemory) declined_packet_ = before;
  return is_visiting_ =
             hindrance == Visits::Hindrance::None && (acknowledged_ != before || wqe.fault);
}

Visits::Hindrance Requester::visit(SendWqe& wqe, Visits::Purpose purpose) {
  Network& network = qp_.network();
  if (qp_.attributes().requests_schedule != nullptr || qp_.set().faults != nullptr ||
      !network.hints.are_on) {
    return Visits::Hindrance::Busy;
  }
  Packet request = make_request(wqe, acknowledged_);
  if (purpose == Visits::Purpose::TakeOver) ++request.code;
  const uint64_t offset = (acknowledged_ - wqe.begin) << request.mtu_log2;
  Payload data;
  uint64_t end = wqe.end;
  if (fetches(wqe.request.operation)) {
    ask_from(offset, request);
  } else {
    const uint32_t remaining = wqe.request.length - offset;
    const uint32_t size = std::min(remaining, Visits::kLongestRun);
    // The ordinary way knows what to do about a bad key, and about one that keeps state.
    const BufferList buffers = queue_.buffers_of(wqe, 0);
    if (!buffers.is_plain() || buffers.map(offset, size, data))
      return Visits::Hindrance::OwnBuffers;
    request.set(Packet::kLast, size == remaining);
    end = acknowledged_ + packets_for(size, request.mtu_log2);
  }

  const uint32_t at_once = std::min<uint32_t>(std::bit_ceil(qp_.attributes().max_requester_reads),
                                              queue_.rung() - wqe.index);
  Packet answer;
  Payload answer_data;
  const Visits::Hindrance hindrance = qp_.transport().visits->execute(
      {purpose, request, data, sent_ - acknowledged_, at_once}, answer, answer_data);
  if (hindrance != Visits::Hindrance::None || purpose == Visits::Purpose::TakeOver)
    return hindrance;
  qp_.check_use(data, &wqe);
  start(wqe);
  sent_ = std::max(sent_, end);
  qp_.trace_sent(request, data.size());
  qp_.transport().port.note_sent(request, data);
  if (network.capture) network.capture->add(answer, answer_data);
  network.arrive(network.destination_of(request), answer, answer_data);
  return hindrance;
}

}  // namespace hcasim::sim
