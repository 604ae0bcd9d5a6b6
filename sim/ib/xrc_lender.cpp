#include "sim/ib/xrc_lender.hpp"

#include <algorithm>

namespace hcasim::sim {
namespace {

constexpr size_t kMostWaitingAtATarget = size_t{4} << 20;
constexpr size_t kMostWaitingAtAnAdapter = size_t{64} << 20;
constexpr int kRelaysPerTurn = 32;
constexpr Nanos kBetweenLooksAtHolder = std::chrono::milliseconds(10);
/// Other traffic can keep a link from ever being empty. An answer that is overtaken costs a retry.
constexpr Nanos kLongestWaitForReader = std::chrono::milliseconds(50);

}  // namespace

XrcRelay::Lender::Lender(XrcRelay& relay, Qp& target)
    : relay_(relay), qp_(target), network_(target.network()), scheduler_(qp_.set().scheduler) {}

void XrcRelay::Lender::take(Packet& request, Payload& payload) {
  if (overflow_ && request.psn - *overflow_ > 0) return;
  overflow_.reset();
  request.set(Packet::kRelayed);
  if (!carries_data(request.kind)) payload.truncate(0);
  // A requester that goes back sends the rest again too.
  while (!waiting_.empty() && waiting_.back().request.psn - request.psn >= 0) {
    release(waiting_.back());
    waiting_.pop_back();
  }
  if (waiting_.empty() && dispatch(request, payload)) return;
  keep(request, payload);
  scheduler_.run_soon(*this);
}

bool XrcRelay::Lender::run() {
  int done = 0;
  for (; done < kRelaysPerTurn && !waiting_.empty() && dispatch_oldest(); ++done) {
    release(waiting_.front());
    waiting_.pop_front();
  }
  if (waiting_.empty() && overflow_ && ask_for_the_rest()) {
    overflow_.reset();
    ++done;
  }

  if (!is_behind()) {
    cancel_timer();
  } else if (done >= kRelaysPerTurn) {
    scheduler_.run_soon(*this);
  } else {
    scheduler_.retry_often(*this);
    if (!has_timer()) scheduler_.start_timer(*this, scheduler_.now() + kBetweenLooksAtHolder);
  }
  return done > 0;
}

void XrcRelay::Lender::on_timer() {
  scheduler_.run_soon(*this);
  if (holder_ == MemberId::None) return;
  if (!network_.fabric.is_alive(holder_)) {
    // Its last reports get until the next look to be read. What it has not reported it has not
    // acknowledged either, and nobody else has the SRQ to execute that again.
    if (std::exchange(is_holder_silent_, true)) debt_ = Debt::None;
  } else if (debt_ == Debt::Owed && !has_recalled_) {
    Packet recall = notice_about(qp_, PacketKind::TargetRecall);
    recall.xrc = header();
    has_recalled_ = network_.pass(holder_, recall);
  }
}

void XrcRelay::Lender::on_notice(MemberId from, const Packet& notice) {
  if (!stand_ins_.contains(from)) return;
  if (notice.kind == PacketKind::TargetProgress) {
    on_report(from, notice);
  } else if (notice.kind == PacketKind::Echo) {
    explain_silence(qp_, {static_cast<DropReason>(notice.code), notice.key});
    network_.hints.echo(notice);
  } else if (notice.code == IBV_EVENT_QP_LAST_WQE_REACHED) {
    qp_.enter_error();
  } else if (notice.code >= IBV_EVENT_QP_FATAL && notice.code <= IBV_EVENT_QP_ACCESS_ERR) {
    qp_.raise(static_cast<ibv_event_type>(notice.code));
  }
  if (is_behind()) scheduler_.run_soon(*this);
}

void XrcRelay::Lender::dismiss_stand_ins() const {
  for (const MemberId member : stand_ins_) {
    Packet notice = notice_about(qp_, PacketKind::TargetGone);
    network_.pass(member, notice);
  }
}

void XrcRelay::Lender::keep(const Packet& request, const Payload& payload) {
  // There is always room for one, so that no target can starve another.
  if (!waiting_.empty() && (waiting_bytes_ >= kMostWaitingAtATarget ||
                            relay_.waiting_bytes_ >= kMostWaitingAtAnAdapter)) {
    overflow_ = request.psn;
    return;
  }
  waiting_.push_back({request, std::vector<std::byte>(payload.size())});
  qp_.check_intact(Payload(waiting_.back().bytes).copy_from(payload));
  waiting_bytes_ += sizeof(Waiting) + payload.size();
  relay_.waiting_bytes_ += sizeof(Waiting) + payload.size();
}

void XrcRelay::Lender::release(const Waiting& entry) {
  waiting_bytes_ -= sizeof entry + entry.bytes.size();
  relay_.waiting_bytes_ -= sizeof entry + entry.bytes.size();
}

bool XrcRelay::Lender::dispatch_oldest() {
  Waiting& oldest = waiting_.front();
  Payload rest(Bytes(oldest.bytes).subspan(oldest.passed));
  if (dispatch(oldest.request, rest)) return true;
  oldest.passed = oldest.bytes.size() - rest.size();
  return false;
}

bool XrcRelay::Lender::dispatch(Packet& request, Payload& payload) {
  if (qp_.has_failed()) {
    qp_.transport().drop(request, DropReason::InError);
    return true;
  }
  if (const MemberId owner = relay_.foreign_owner(request); owner != holder_) {
    if (!end_loan()) return false;
    if (owner != MemberId::None && needs_srq(request, payload) && !lend(owner)) return false;
  }
  unread_until_.reset();
  if (holder_ != MemberId::None) return pass_on(request, payload);
  answers_.note(request);
  qp_.responder().on_request(request, payload);
  return true;
}

bool XrcRelay::Lender::needs_srq(const Packet& request, const Payload& payload) const {
  const int32_t lag = qp_.responder().expected_psn() - request.psn;
  return lag >= 0 && (!carries_data(request.kind) ||
                      static_cast<uint32_t>(lag) < packets_for(payload.size(), request.mtu_log2));
}

bool XrcRelay::Lender::is_settled() {
  const Debt debt = holder_ == MemberId::None ? answers_.debt_of(qp_) : debt_;
  if (debt == Debt::Owed) return false;
  if (debt == Debt::Unread) {
    if (!unread_until_) unread_until_ = scheduler_.now() + kLongestWaitForReader;
    if (scheduler_.now() < *unread_until_) return false;
  }
  unread_until_.reset();
  answers_.forget();
  return true;
}

bool XrcRelay::Lender::end_loan() {
  if (holder_ != MemberId::None && is_settled()) holder_ = MemberId::None;
  return holder_ == MemberId::None;
}

bool XrcRelay::Lender::lend(MemberId to) {
  if (!is_settled()) return false;
  holder_ = to;
  stand_ins_.insert(to);
  // A new stand-in has had the loan 0.
  if (++relay_.loans_ == 0) ++relay_.loans_;
  loan_ = relay_.loans_;
  debt_ = Debt::None;
  is_holder_silent_ = false;
  return true;
}

void XrcRelay::Lender::on_report(MemberId from, const Packet& report) {
  if (from != holder_ || report.xrc.loan != loan_) return;
  qp_.responder().continue_from(report.xrc.progress);
  is_holder_silent_ = false;
  if (report.xrc.serial == serial_) debt_ = std::min(static_cast<Debt>(report.code), Debt::Owed);
}

XrcHeader XrcRelay::Lender::header() const {
  const QpAttributes& attributes = qp_.attributes();
  return {.loan = loan_,
          .serial = serial_,
          .progress = qp_.responder().progress(),
          .domain = qp_.config().xrc_domain,
          .remote_qp = attributes.remote_qp,
          .access = static_cast<uint8_t>(attributes.access),
          .min_rnr_timer = attributes.min_rnr_timer,
          .target_mtu_log2 = attributes.mtu_log2,
          .max_reads = attributes.max_responder_reads};
}

bool XrcRelay::Lender::pass_on(Packet& request, Payload& payload) {
  for (;;) {
    const Fabric::Reservation reservation =
        network_.fabric.reserve(holder_, sizeof(Packet) + std::min(payload.size(), request.mtu()),
                                sizeof(Packet) + payload.size(), Fabric::WhenFull::Refuse);
    if (reservation.gone) {
      const Loss loss = why_out_of_reach(network_, holder_).value_or(Loss{DropReason::PeerDead});
      qp_.transport().drop(request, loss.reason, loss.detail);
      return true;
    }
    if (reservation.room.empty()) return false;

    const size_t room = reservation.room.size() - sizeof(Packet);
    const bool is_all = room >= payload.size();
    const uint32_t size = is_all ? payload.size() : room - room % request.mtu();
    ++serial_;
    debt_ = Debt::Owed;
    has_recalled_ = false;
    Packet piece = request;
    piece.xrc = header();
    if (!is_all) piece.set(Packet::kLast, false);
    const size_t header_size = write_headers(piece, reservation.room.data());
    const bool intact = Payload(reservation.room.subspan(header_size, size)).copy_from(payload);
    network_.fabric.commit(header_size + size);
    qp_.check_intact(intact);
    if (is_all) return true;
    payload.drop_front(size);
    request.psn += size >> request.mtu_log2;
    request.set(Packet::kFirst, false);
  }
}

bool XrcRelay::Lender::ask_for_the_rest() {
  if (qp_.has_failed()) return true;
  if (!end_loan() || !is_settled()) return false;
  if (*overflow_ - qp_.responder().expected_psn() >= 0) qp_.responder().ask_again();
  return true;
}

}  // namespace hcasim::sim
