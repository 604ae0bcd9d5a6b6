#include "sim/ib/visiting_responder.hpp"

#include "sim/net/framing.hpp"
#include "sim/net/neighbours.hpp"

namespace hcasim::sim {

bool VisitingResponder::execute(ExhibitName name, const Payload& data) {
  const uintptr_t view_at = visit_.find(name, view_);
  static_cast<BaseHeader&>(answer_) = view_.answer;
  answer_.grh = view_.grh;
  answer_.roce = view_.roce;
  if (view_at == 0 || !is_connected() || progress_.is_failing) return false;

  const int32_t executed = progress_.expected - request_.psn;
  if (executed < 0) return false;
  if (request_.kind == PacketKind::ReadRequest) {
    if (!read(executed > 0)) return false;
  } else if (is_atomic(request_.kind)) {
    // Only the responder still knows the answer.
    if (executed > 0) hindrance_ = Visits::Hindrance::Busy;
    if (executed > 0 || !apply_atomic()) return false;
  } else if (executed > 0) {
    const auto packets = static_cast<int32_t>(packets_for(data.size(), request_.mtu_log2));
    answer_.psn = request_.psn + (std::min(executed, packets) - 1);
  } else if (!write(data)) {
    return false;
  }

  answer_.extra_word = progress_.messages;
  tally(data.size());
  progress_.was_visited = true;
  progress_.epoch = request_.code;
  return visit_.commit(target_, written_, view_at + offsetof(ResponderView, progress),
                       bytes_in(progress_));
}

bool VisitingResponder::is_connected() const {
  const bool is_global = request_.has(Packet::kHasGrh);
  const bool is_mirrored =
      answer_.dlid == request_.source_lid && answer_.destination_qp == request_.source_qp &&
      answer_.source_lid == request_.dlid && answer_.mtu_log2 == request_.mtu_log2 &&
      answer_.service == request_.service && answer_.roce.type == request_.roce.type &&
      answer_.has(Packet::kHasGrh) == is_global && !request_.has(Packet::kInvalidPkey) &&
      (!is_global || (answer_.grh.source_gid == request_.grh.dgid &&
                      answer_.grh.dgid == request_.grh.source_gid));
  if (!is_mirrored || (port_.identity.is_ethernet() && !request_.is_routable() &&
                       is_behind_router(port_, request_.dlid))) {
    return false;
  }
  uint8_t is_up = 0;
  uint32_t mtu = 0;
  return port_.is_up && visit_.read(is_up, view_.is_port_up) && is_up != 0 &&
         visit_.read(mtu, view_.port_mtu) &&
         (!port_.identity.is_ethernet() ||
          request_.mtu() + kRoceHeaderRoom <= std::min(mtu, port_.mtu));
}

std::optional<uintptr_t> VisitingResponder::resolve(const KeyUse& use) {
  if ((view_.access & use.right) == 0) return std::nullopt;
  if (use.length == 0) return 0;
  return resolve_in(visit_, view_.adapter_lid, {view_.pd, request_.destination_qp}, use);
}

bool VisitingResponder::write(const Payload& data) {
  const bool is_last = request_.has(Packet::kLast);
  if (request_.kind == PacketKind::Send || request_.extra == Extra::Immediate) {
    hindrance_ = Visits::Hindrance::NeedsReceive;
    return false;
  }
  OpenMessage& message = progress_.message;
  if (request_.has(Packet::kFirst) == progress_.has_message) return false;
  if (!progress_.has_message) {
    message = {.kind = PacketKind::Write,
               .target = {request_.key, request_.transfer.address, request_.transfer.length,
                          IBV_ACCESS_REMOTE_WRITE}};
  }
  const uint64_t end = uint64_t{message.received} + data.size();
  if (message.kind != PacketKind::Write || end > message.target.length ||
      is_last != (end == message.target.length)) {
    return false;
  }
  const std::optional<uintptr_t> start = resolve(message.target);
  written_ = buffer_.first(data.size());
  if (!start || !Payload(written_).copy_from(data)) return false;

  target_ = *start + message.received;
  message.received += data.size();
  progress_.has_message = !is_last;
  progress_.expected += packets_for(data.size(), request_.mtu_log2);
  progress_.messages += is_last;
  progress_.tally.writes += is_last;
  answer_.psn = progress_.expected + -1;
  return true;
}

bool VisitingResponder::read(bool is_duplicate) {
  const uint32_t length = request_.transfer.length;
  const auto packets = static_cast<int32_t>(packets_for(length, request_.mtu_log2));
  if (is_duplicate ? packets > progress_.expected - request_.psn : progress_.has_message) {
    return false;
  }
  const std::optional<uintptr_t> start =
      resolve({request_.key, request_.transfer.address, length, IBV_ACCESS_REMOTE_READ});
  const std::span run = buffer_.first(std::min<size_t>(length, buffer_.size()));
  if (!start || !visit_.read(run, *start)) return false;

  if (!is_duplicate) {
    progress_.expected += packets;
    ++progress_.messages;
    ++progress_.tally.reads;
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
  if (progress_.has_message || request_.transfer.address % size != 0 ||
      (request_.atomic.is_masked != 0 && !view_.takes_masked_atomics)) {
    return false;
  }
  const std::optional<uintptr_t> word =
      resolve({request_.key, request_.transfer.address, size, IBV_ACCESS_REMOTE_ATOMIC});
  // A word of 4 bytes is the low half of ours.
  static_assert(std::endian::native == std::endian::little);
  const std::span bytes = std::as_writable_bytes(std::span(&word_, 1)).first(size);
  if (!word || !visit_.read(bytes, *word)) return false;

  const AtomicAnswer original = answer_with(word_, size);
  std::ranges::copy(original.bytes, buffer_.begin());
  answer_data_ = buffer_.first(size);
  const uint64_t before = std::exchange(word_, atomic_result(request_, word_));
  target_ = *word;
  if (word_ != before) written_ = bytes;
  answer_.kind = PacketKind::AtomicAck;
  answer_.psn = request_.psn;
  answer_.set(Packet::kFirst);
  answer_.set(Packet::kLast);
  progress_.expected += 1;
  ++progress_.messages;
  ++progress_.tally.atomics;
  return true;
}

void VisitingResponder::tally(uint32_t request_size) {
  const FramedSize received = framed_size(request_, request_size);
  const FramedSize sent = framed_size(answer_, answer_data_.size());
  progress_.tally.received_bytes += received.bytes;
  progress_.tally.received_packets += received.packets;
  progress_.tally.sent_bytes += sent.bytes;
  progress_.tally.sent_packets += sent.packets;
}

}  // namespace hcasim::sim
