#include "sim/transport/shortcut.hpp"

#include "sim/engine.hpp"
#include "sim/queue/qp.hpp"
#include "sim/transport/framing.hpp"

namespace hcasim::sim {
namespace {

Packet only_packet(const Qp& sender, PacketKind kind) {
  Packet packet = sender.make_packet(kind);
  packet.set(Packet::kFirst);
  packet.set(Packet::kLast);
  return packet;
}

}  // namespace

void Shortcut::open(uint64_t revision) {
  const Engine& engine = qp_.engine();
  if (revision == revision_ || engine.observer != nullptr || engine.capture) return;
  peer_ = engine.qps.find(qp_.attributes().remote_qp);
  if (peer_ == nullptr) return;
  revision_ = revision;
  mtu_ = 1U << std::min(qp_.attributes().mtu_log2, peer_->attributes().mtu_log2);
  send_size_ = wire_size(only_packet(qp_, PacketKind::Send), 0).bytes;
  write_size_ = wire_size(only_packet(qp_, PacketKind::Write), 0).bytes;
  ack_size_ = wire_size(only_packet(*peer_, PacketKind::Ack), 0).bytes;
}

bool Shortcut::is_open() const {
  const Engine& engine = qp_.engine();
  return revision_ == engine.revision && engine.faults.is_empty() && !engine.wire.is_in_use();
}

bool Shortcut::deliver(const WorkRequest& request, Psn psn) {
  const bool is_write = request.operation == Operation::Write;
  if ((!is_write && request.operation != Operation::Send) || request.length > mtu_ ||
      request.segments.size() != 1 || request.extra == Extra::InvalidateKey ||
      !peer_->responder().is_ready_for(psn)) {
    return false;
  }
  if (is_write && !(peer_->attributes().access & IBV_ACCESS_REMOTE_WRITE)) return false;
  const Bytes data = gather(request);
  if (data.empty()) return false;
  if (!is_write || request.extra == Extra::Immediate) return receive(request, data);
  if (!write(request, data)) return false;
  acknowledge(request);
  return true;
}

Bytes Shortcut::gather(const WorkRequest& request) const {
  const Segment& segment = request.segments.front();
  if (segment.is_inline) return request.wqe().subspan(segment.address, segment.length);
  const auto [data, length] =
      qp_.engine().keys.resolve(qp_.key_user(), {segment.lkey, segment.address, segment.length, 0});
  return data != nullptr && length == segment.length ? Bytes(data, length) : Bytes();
}

bool Shortcut::write(const WorkRequest& request, Bytes data) const {
  const KeyUse use{request.rkey, request.remote_address, static_cast<uint32_t>(data.size()),
                   IBV_ACCESS_REMOTE_WRITE};
  const auto [target, length] = qp_.engine().keys.resolve(peer_->key_user(), use);
  return target != nullptr && length == use.length && try_copy_in_order(target, data);
}

// A claim is kept, so the whole way finds the same receive WQE.
[[gnu::noinline]] bool Shortcut::receive(const WorkRequest& request, Bytes data) {
  const bool is_write = request.operation == Operation::Write;
  Packet packet = only_packet(qp_, is_write ? PacketKind::Write : PacketKind::Send);
  packet.set(Packet::kSolicited, request.solicited);
  packet.extra = request.extra;
  packet.extra_word = request.extra_word;

  Inbox& inbox = peer_->responder().inbox();
  if (!inbox.claim(packet)) return false;
  if (is_write ? !write(request, data) : inbox.place(packet, 0, Payload(data)).has_value()) {
    return false;
  }
  if (request.extra == Extra::Immediate) bytes_ += sizeof request.extra_word;
  acknowledge(request);
  count();
  inbox.complete(packet, data.size());
  return true;
}

void Shortcut::acknowledge(const WorkRequest& request) {
  const bool is_write = request.operation == Operation::Write;
  peer_->responder().accept_by_shortcut();
  if (is_write) peer_->count(QueueCounter::WriteRequests);
  ++messages_;
  writes_ += is_write ? 1 : 0;
  bytes_ += (is_write ? write_size_ : send_size_) + round_up(request.length, 4);
}

void Shortcut::count() {
  if (messages_ == 0) return;
  note_exchange(qp_.adapter(), peer_->adapter(), messages_, bytes_);
  note_exchange(peer_->adapter(), qp_.adapter(), messages_, uint64_t{messages_} * ack_size_);
  peer_->adapter().count(Counter::WriteRequests, writes_);
  messages_ = writes_ = bytes_ = 0;
}

}  // namespace hcasim::sim
