#include "sim/ib/visits.hpp"

#include "sim/ib/qp.hpp"
#include "sim/ib/visiting_responder.hpp"

namespace hcasim::sim {
namespace {

using Hindrance = Visits::Hindrance;

/// Between two looks at a requester. It grows while no new one waits.
constexpr Nanos kShortestWatch = std::chrono::milliseconds(2);
constexpr Nanos kLongestWatch = std::chrono::milliseconds(64);
constexpr int kLooksPerWatch = 64;

Hindrance hindrance_of(Visit::Obstacle obstacle) {
  switch (obstacle) {
    case Visit::Obstacle::None: return Hindrance::None;
    case Visit::Obstacle::IsRunning: return Hindrance::IsRunning;
    case Visit::Obstacle::Unseen: return Hindrance::Unseen;
    case Visit::Obstacle::NoRight: return Hindrance::NoRight;
    default: return Hindrance::Busy;
  }
}

}  // namespace

Visits::Visits(Exposure& exposure, Network& network, Scheduler& scheduler, WriteLog& writes)
    : exposure_(exposure), network_(network), scheduler_(scheduler), writes_(writes) {}

Visits::~Visits() = default;

void Visits::follow_all() {
  const VisitorsKeptOut kept_out;
  exposure_.note_visits();
  writes_.add_unknown();
  for (ShownResponder& shown : shown_) shown.follow_visits();
}

void Visits::release_held_sends() {
  for (const ShownResponder& shown : shown_) shown.qp().responder().release_held_sends();
}

void Visits::watch(Requester& requester) {
  watched_.push_back(requester);
  if (std::exchange(period_, kShortestWatch) != kShortestWatch || !has_timer()) {
    scheduler_.start_timer(*this, scheduler_.now() + period_);
  }
}

void Visits::on_timer() {
  List<Requester, Visits> seen;
  bool is_hopeful = false;
  for (int looks = 0; looks < kLooksPerWatch && !watched_.empty(); ++looks) {
    Requester& requester = watched_.front();
    watched_.pop_front();
    seen.push_back(requester);
    is_hopeful |= requester.look_at_peer();
  }
  period_ = is_hopeful ? kShortestWatch : std::min(2 * period_, kLongestWatch);
  watched_.splice(watched_.end(), seen);
  if (!watched_.empty()) scheduler_.start_timer(*this, scheduler_.now() + period_);
}

Hindrance Visits::look_at(MemberId member) const {
  return hindrance_of(Visit::look_at(exposure_, static_cast<uint32_t>(member)));
}

Hindrance Visits::execute(const Errand& errand, Packet& answer, Payload& answer_data) {
  const Packet& request = errand.request;
  buffer_.resize(kLongestRun);
  const ExhibitName name = name_of_responder(request.dlid, request.destination_qp);
  Visit visit(exposure_, static_cast<uint32_t>(network_.destination_of(request)), name,
              is_atomic(request.kind),
              [this](uint32_t member) { return network_.fabric.is_alive(MemberId{member}); });
  if (visit.obstacle() != Visit::Obstacle::None) return hindrance_of(visit.obstacle());
  VisitingResponder responder(visit, *network_.local_port(request.source_lid), errand, buffer_);
  if (!responder.execute(name)) return responder.hindrance();
  answer = responder.answer();
  answer_data = Payload(responder.answer_data());
  return Hindrance::None;
}

const char* Visits::explain_once(Hindrance hindrance) {
  if (explained_[static_cast<size_t>(hindrance)]) return nullptr;
  explained_.set(static_cast<size_t>(hindrance));
  switch (hindrance) {
    case Hindrance::Unseen:
      return "this process cannot see it in /proc; it may be in another PID namespace (Docker: "
             "--pid), or this one may have no /proc of its own or no free descriptor";
    case Hindrance::NoRight:
      return "this process may not reach its memory, which takes the right to trace it; see "
             "kernel.yama.ptrace_scope and CAP_SYS_PTRACE";
    case Hindrance::Busy:
      return "its device was in the middle of a request or a command, or a fault or a rate limit "
             "has to see the request";
    case Hindrance::NeedsReceive: return "only its own device can complete a receive";
    case Hindrance::OtherService: return "only reliable connections reach a stopped process";
    case Hindrance::OwnBuffers: return "this request's own lkey is indirect, or no longer valid";
    case Hindrance::NotConnected:
      return "that QP is not ready, is not connected to this one with the same MTU and keys, or "
             "has its port down";
    case Hindrance::OtherPsn: return "that QP expects another PSN";
    case Hindrance::Relayed: return "the SRQ is not one of that process in the target's XRC domain";
    case Hindrance::QpRefuses:
      return "that QP's access flags or max_dest_rd_atomic do not allow the request, or it is an "
             "atomic that is not aligned";
    case Hindrance::KeyRefuses:
      return "the rkey does not allow that access to that range, or its memory is paged on demand, "
             "unmapped or in several pieces";
    default: return "the memory there is protected, or has been freed";
  }
}

}  // namespace hcasim::sim
