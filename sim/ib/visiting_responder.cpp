#include "sim/ib/visiting_responder.hpp"

#include "sim/host/heap_poison.hpp"
#include "sim/net/framing.hpp"
#include "sim/net/neighbours.hpp"
#include "sim/queue/srq.hpp"

namespace hcasim::sim {

bool VisitingResponder::execute(ExhibitName name) {
  if (visit_.find(name, view_) == 0 || !passes_ports() ||
      !(request_.service == Service::Dc ? is_for_dc_target() : is_connected())) {
    return decline(Hindrance::NotConnected);
  }
  if (!find_domain()) return decline(Hindrance::Relayed);
  const uintptr_t connection_at = find_connection();
  if (connection_at == 0 || connection_.is_closed) return decline(Hindrance::Busy);

  connection_.is_ahead = connection_.awaits_epoch = true;
  connection_.epoch = request_.code;
  const ConnectionView before = connection_;
  if (!prepare()) return false;
  const bool is_done = errand_.purpose == Visits::Purpose::TakeOver
                           ? visit_.commit(0, {}, connection_at, bytes_in(before))
                           : visit_.commit(target_, written_, connection_at, bytes_in(connection_));
  return is_done || decline(visit_.was_called_off() ? Hindrance::Busy : Hindrance::OddMemory);
}

bool VisitingResponder::prepare() {
  const Payload& data = errand_.data;
  const int32_t executed = connection_.expected - request_.psn;
  if (executed < 0 || static_cast<uint64_t>(executed) > errand_.sent)
    return decline(Hindrance::OtherPsn);
  if (request_.kind == PacketKind::ReadRequest) {
    if (!read(executed > 0)) return false;
  } else if (is_atomic(request_.kind)) {
    // Only the responder still knows the answer.
    if (executed > 0) return decline(Hindrance::Busy);
    if (!apply_atomic()) return false;
  } else if (executed > 0) {
    const auto packets = static_cast<int32_t>(packets_for(data.size(), request_.mtu_log2));
    answer_.psn = request_.psn + (std::min(executed, packets) - 1);
  } else if (!write(data)) {
    return false;
  }
  answer_.extra_word = connection_.messages;
  tally(data.size());
  return true;
}

bool VisitingResponder::passes_ports() const {
  uint8_t is_up = 0;
  uint32_t mtu = 0;
  if (!port_.is_up || !visit_.read(is_up, view_.is_port_up) || is_up == 0 ||
      !is_port_up(port_.network, request_.dlid) || !visit_.read(mtu, view_.port_mtu) ||
      request_.has(Packet::kInvalidPkey) || view_.answer.service != request_.service ||
      view_.answer.mtu_log2 != request_.mtu_log2) {
    return false;
  }
  return !port_.identity.is_ethernet() ||
         (request_.mtu() + kRoceHeaderRoom <= std::min(mtu, port_.mtu) &&
          (request_.is_routable() || !is_behind_router(port_, request_.dlid)));
}

bool VisitingResponder::is_connected() {
  static_cast<BaseHeader&>(answer_) = view_.answer;
  answer_.grh = view_.grh;
  answer_.roce = view_.roce;
  const bool is_global = request_.has(Packet::kHasGrh);
  return answer_.dlid == request_.source_lid && answer_.destination_qp == request_.source_qp &&
         answer_.roce.type == request_.roce.type && answer_.has(Packet::kHasGrh) == is_global &&
         (!is_global || (answer_.grh.source_gid == request_.grh.dgid &&
                         answer_.grh.dgid == request_.grh.source_gid));
}

bool VisitingResponder::is_for_dc_target() {
  static_cast<BaseHeader&>(answer_) = view_.answer;
  answer_.dlid = request_.source_lid;
  answer_.destination_qp = request_.source_qp;
  answer_.service_level = request_.service_level;
  answer_.set(Packet::kHasGrh, request_.has(Packet::kHasGrh));
  answer_.grh = request_.grh;
  answer_.roce = request_.roce;
  std::swap(answer_.grh.source_gid, answer_.grh.dgid);
  std::swap(answer_.roce.source_mac, answer_.roce.destination_mac);

  const Network& network = port_.network;
  const LinkLayer link = port_.identity.port().link;
  const std::optional<Port> port = request_.has(Packet::kHasGrh)
                                       ? port_with(network, link, request_.grh.dgid)
                                       : port_at(network, request_.dlid);
  return request_.dc.access_key == view_.dc_key && port && port->lid == request_.dlid &&
         port->link == link;
}

uintptr_t VisitingResponder::find_connection() {
  const bool is_dc = request_.service == Service::Dc;
  const std::span room = buffer_.first(buffer_.size() / sizeof connection_ * sizeof connection_);
  const auto first = reinterpret_cast<uintptr_t>(view_.connections);
  const size_t size = size_t{view_.connection_count} * sizeof connection_;
  for (size_t offset = 0; offset < size; offset += sizeof connection_) {
    const size_t in_room = offset % room.size();
    if (in_room == 0 &&
        !visit_.read(room.first(std::min(room.size(), size - offset)), first + offset)) {
      break;
    }
    std::memcpy(&connection_, &room[in_room], sizeof connection_);
    const bool is_ours = connection_.initiator_lid == request_.source_lid &&
                         connection_.initiator_qp == request_.source_qp;
    if (is_dc && !is_ours && connection_.initiator_qp != 0) continue;
    if (is_dc && connection_.number != request_.dc.connection) {
      connection_ = {.initiator_lid = request_.source_lid,
                     .initiator_qp = request_.source_qp,
                     .number = request_.dc.connection,
                     .expected = request_.dc.first_psn,
                     .tally = connection_.tally};
    }
    return first + offset;
  }
  return 0;
}

bool VisitingResponder::find_domain() {
  if (request_.service != Service::Xrc) return true;
  SrqView srq{};
  const ExhibitName name{ExhibitName::Kind::Srq, view_.adapter_lid, request_.transfer.srq};
  if (visit_.find(name, srq) == 0 || srq.xrc_domain != view_.xrc_domain) return false;
  view_.pd = srq.pd;
  return true;
}

bool VisitingResponder::aim(const KeyUse& use, uint32_t offset, uint32_t size) {
  if ((view_.access & use.right) == 0 ||
      (use.right != IBV_ACCESS_REMOTE_WRITE && errand_.fetches > view_.most_fetches)) {
    return decline(Hindrance::QpRefuses);
  }
  if (use.length == 0) return true;
  const std::optional<uintptr_t> start =
      resolve_in(visit_, view_.adapter_lid, {view_.pd, request_.destination_qp}, use);
  if (!start) return decline(Hindrance::KeyRefuses);
  target_ = *start + offset;
  return is_unpoisoned(visit_, view_.shadow_offset, target_, size) || decline(Hindrance::OddMemory);
}

bool VisitingResponder::write(const Payload& data) {
  const bool is_last = request_.has(Packet::kLast);
  if (request_.kind == PacketKind::Send || request_.extra == Extra::Immediate) {
    return decline(Hindrance::NeedsReceive);
  }
  OpenMessage& message = connection_.message;
  if (request_.has(Packet::kFirst) == connection_.has_message) return decline(Hindrance::OtherPsn);
  if (!connection_.has_message) {
    message = {.kind = PacketKind::Write,
               .target = {request_.key, request_.transfer.address, request_.transfer.length,
                          IBV_ACCESS_REMOTE_WRITE}};
  }
  const uint64_t end = uint64_t{message.received} + data.size();
  if (message.kind != PacketKind::Write || end > message.target.length ||
      is_last != (end == message.target.length)) {
    return decline(Hindrance::OtherPsn);
  }
  if (!aim(message.target, message.received, data.size())) return false;
  written_ = buffer_.first(data.size());
  if (!Payload(written_).copy_from(data)) return decline(Hindrance::OwnBuffers);

  const size_t landed = std::min(std::exchange(connection_.landed, 0), data.size());
  target_ += landed;
  written_ = written_.subspan(landed);
  message.received += data.size();
  connection_.has_message = !is_last;
  connection_.expected += packets_for(data.size(), request_.mtu_log2);
  connection_.messages += is_last;
  connection_.tally.writes += is_last;
  answer_.psn = connection_.expected + -1;
  return true;
}

bool VisitingResponder::read(bool is_duplicate) {
  const uint32_t length = request_.transfer.length;
  const auto packets = static_cast<int32_t>(packets_for(length, request_.mtu_log2));
  if (is_duplicate ? packets > connection_.expected - request_.psn : connection_.has_message) {
    return decline(Hindrance::OtherPsn);
  }
  const std::span run = buffer_.first(std::min<size_t>(length, buffer_.size()));
  if (!aim({request_.key, request_.transfer.address, length, IBV_ACCESS_REMOTE_READ}, 0,
           run.size()))
    return false;
  if (!visit_.read(run, target_)) return decline(Hindrance::OddMemory);

  if (!is_duplicate) {
    connection_.expected += packets;
    ++connection_.messages;
    ++connection_.tally.reads;
  }
  answer_.kind = PacketKind::ReadResponse;
  answer_.psn = request_.psn;
  answer_.set(Packet::kFirst);
  answer_.set(Packet::kLast, run.size() == length);
  answer_data_ = run;
  return true;
}

bool VisitingResponder::apply_atomic() {
  const uint32_t size = request_.transfer.length;
  if (connection_.has_message) return decline(Hindrance::OtherPsn);
  if (request_.transfer.address % size != 0 ||
      (request_.atomic.is_masked != 0 && !view_.takes_masked_atomics)) {
    return decline(Hindrance::QpRefuses);
  }
  if (!aim({request_.key, request_.transfer.address, size, IBV_ACCESS_REMOTE_ATOMIC}, 0, size))
    return false;
  // A word of 4 bytes is the low half of ours.
  static_assert(std::endian::native == std::endian::little);
  const std::span bytes = std::as_writable_bytes(std::span(&word_, 1)).first(size);
  if (!visit_.read(bytes, target_)) return decline(Hindrance::OddMemory);

  const AtomicAnswer original = answer_with(word_, size);
  std::ranges::copy(original.bytes, buffer_.begin());
  answer_data_ = buffer_.first(size);
  const uint64_t before = std::exchange(word_, atomic_result(request_, word_));
  if (word_ != before) written_ = bytes;
  answer_.kind = PacketKind::AtomicAck;
  answer_.psn = request_.psn;
  answer_.set(Packet::kFirst);
  answer_.set(Packet::kLast);
  connection_.expected += 1;
  ++connection_.messages;
  ++connection_.tally.atomics;
  return true;
}

void VisitingResponder::tally(uint32_t request_size) {
  const FramedSize received = framed_size(request_, request_size);
  const FramedSize sent = framed_size(answer_, answer_data_.size());
  connection_.tally.received_bytes += received.bytes;
  connection_.tally.received_packets += received.packets;
  connection_.tally.sent_bytes += sent.bytes;
  connection_.tally.sent_packets += sent.packets;
}

}  // namespace hcasim::sim
