// A message reaches memory piece by piece. Of some, the first cache line lands well before the
// rest, so that a program that waits on the wrong byte goes wrong here as it does on hardware.

#include "sim/ib/qp.hpp"

namespace hcasim::sim {
namespace {

constexpr uint32_t kCacheLine = 64;
/// The rest is copied, to memory that is often new.
constexpr uint32_t kHeldBytesPerMicrosecond = 500;
constexpr Nanos kUntilTheRest = std::chrono::microseconds(100);

/// Lands the bytes of `source` that go to the cache line where `target` begins, unless that is all
/// of them. Returns how many.
uint32_t land_line(Payload target, const Payload& source) {
  if (target.has_detours()) return 0;
  Payload first = target;
  first.truncate(1);
  const uint32_t size =
      kCacheLine - reinterpret_cast<uintptr_t>(first.contiguous().data) % kCacheLine;
  if (target.size() < source.size() || size >= source.size()) return 0;
  target.truncate(size);
  return target.copy_from(source) ? size : 0;
}

}  // namespace

Nanos Transport::land_first_line(const Packet& packet, const Payload& payload) {
  if (!queues.lateness.is_allowed(queues.budget.doorbells) || queues.faults != nullptr) return {};
  Qp* const qp = find(packet.destination_qp);
  // Each QP counts for itself, or one side of a ping-pong would never have its turn.
  if (qp == nullptr || check(*qp, packet) || !qp->is_due_to_tear() ||
      !(is_request(packet.kind) ? qp->responder().land_first_line(packet, payload)
                                : qp->requester().land_first_line(packet, payload))) {
    return {};
  }
  qp->note_tear();
  queues.lateness.charge(kUntilTheRest);
  queues.budget.doorbells.spend(
      std::chrono::microseconds(payload.size() / kHeldBytesPerMicrosecond));
  queues.lateness.note_wait();
  queues.lateness.torn_until = queues.scheduler.now() + kUntilTheRest;
  return kUntilTheRest;
}

bool Responder::land_first_line(const Packet& request, const Payload& payload) {
  const auto take = [&] { return take_first_line(request, payload); };
  return shown_ ? shown_->serve(request, take) : take();
}

bool Responder::take_first_line(const Packet& request, const Payload& payload) {
  if (qp_.state() < IBV_QPS_RTR || qp_.state() == IBV_QPS_ERR || replies_.is_failing())
    return false;
  if (connections_) {
    Qp* const connection = connections_->find_current(request);
    return connection != nullptr && connection->responder().land_first_line(request, payload);
  }
  const bool is_datagram = qp_.service() == Service::Ud;
  if (qp_.service() == Service::Xrc || qp_.options().dc_role == DcRole::Initiator ||
      (is_datagram
           ? request.key != qp_.attributes().qkey
           : request.psn != expected_ || request.source_port() != qp_.attributes().path.port() ||
                 request.roce.type != qp_.attributes().path.type || may_be_overtaken(request) ||
                 check_framing(request, payload) || check_permission(request))) {
    return false;
  }

  Payload target;
  if (request.kind == PacketKind::Write) {
    const KeyUse use{request.key, request.transfer.address, payload.size(),
                     IBV_ACCESS_REMOTE_WRITE};
    if (is_datagram || payload.size() > request.transfer.length) return false;
    // The packet with the immediate lands only if it finds a receive.
    if (request.has(Packet::kLast) && request.extra == Extra::Immediate && !queue_.claim())
      return false;
    KeyUser user = key_user(request);
    user.may_page = false;
    qp_.set().keys.map(user, use, target);
    landed_ = land_line(target, payload);
    landed_psn_ = request.psn;
    return landed_ > 0;
  }

  if (!queue_.map_next(is_datagram ? sizeof request.grh : 0, payload.size(), target) ||
      land_line(target, payload) == 0) {
    return false;
  }
  // Nothing of a receive buffer is the program's before its CQE, so the end may come early too.
  if (payload.size() > 3 * kCacheLine) {
    Payload end = payload;
    end.drop_front(payload.size() - kCacheLine);
    target.drop_front(payload.size() - kCacheLine);
    target.copy_from(end);
  }
  return true;
}

bool Requester::land_first_line(const Packet& response, const Payload& payload) const {
  const SendWqe* const wqe = oldest_unfinished();
  if (!qp_.is_sending() || wqe == nullptr || wqe->fault || wqe->scatters_to_cqe ||
      wqe->request.operation != Operation::Read || response.psn != Psn(wqe->begin) ||
      response.source_port() != qp_.attributes().path.port()) {
    return false;
  }
  Payload target;
  return !queue_.buffers_of(*wqe, IBV_ACCESS_LOCAL_WRITE).map(0, payload.size(), target) &&
         land_line(target, payload) > 0;
}

}  // namespace hcasim::sim
