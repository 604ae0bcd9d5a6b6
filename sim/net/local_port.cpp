#include "sim/net/local_port.hpp"

#include <algorithm>

#include <infiniband/verbs.h>

#include "sim/net/framing.hpp"
#include "sim/net/network.hpp"

namespace hcasim::sim {
namespace {

constexpr uint32_t kFcsSize = 4;

bool is_to_group(Bytes frame) { return !frame.empty() && (frame[0] & std::byte{1}) != std::byte{}; }

/// One that an adapter would have sent too.
bool is_sequence_nak(const Packet& packet) {
  return packet.kind == PacketKind::Nak && static_cast<NakCode>(packet.code) == NakCode::Sequence &&
         packet.rule != Rule::PacketDropped;
}

std::optional<Counter> event_on_receipt(const Packet& packet) {
  switch (packet.kind) {
    case PacketKind::Write:
      return packet.has(Packet::kFirst) ? std::optional(Counter::WriteRequests) : std::nullopt;
    case PacketKind::ReadRequest: return Counter::ReadRequests;
    case PacketKind::CompareSwap:
    case PacketKind::FetchAdd: return Counter::AtomicRequests;
    case PacketKind::RnrNak: return Counter::RnrNaksReceived;
    default:
      return is_sequence_nak(packet) ? std::optional(Counter::SequenceNaksReceived) : std::nullopt;
  }
}

}  // namespace

uint8_t LocalPort::active_mtu() const {
  uint8_t active = IBV_MTU_4096;
  while (active > IBV_MTU_256 && (1U << (active + kMtuLog2Bias)) + kRoceHeaderRoom > mtu) --active;
  return active;
}

[[gnu::noinline]] bool LocalPort::longest_fits(const Packet& run, uint32_t payload) const {
  constexpr uint32_t kHeaderAndFcs = 14 + kFcsSize;
  return !is_real(run.kind) ||
         framed_size(run, std::min(payload, run.mtu())).bytes <= mtu + kHeaderAndFcs;
}

void LocalPort::note_sent(const Packet& run, const Payload& payload) const {
  const FramedSize size = framed_size(run, payload.size());
  count(Counter::SentBytes, size.bytes);
  count(run.is_multicast() ? Counter::SentMulticast : Counter::SentUnicast, size.packets);
  if (is_sequence_nak(run)) count(Counter::SequenceNaksSent);
  if (network.capture) network.capture->add(run, payload);
}

void LocalPort::note_received(const Packet& run, uint32_t payload) const {
  const FramedSize size = framed_size(run, payload);
  count(Counter::ReceivedBytes, size.bytes);
  count(run.is_multicast() ? Counter::ReceivedMulticast : Counter::ReceivedUnicast, size.packets);
  if (const std::optional<Counter> event = event_on_receipt(run)) count(*event);
}

void LocalPort::note_sent(Bytes frame) const {
  count(Counter::SentBytes, frame.size() + kFcsSize);
  count(is_to_group(frame) ? Counter::SentMulticast : Counter::SentUnicast);
  if (network.capture) network.capture->add(frame);
}

void LocalPort::note_received(Bytes frame, MemberId from) const {
  count(Counter::ReceivedBytes, frame.size() + kFcsSize);
  count(is_to_group(frame) ? Counter::ReceivedMulticast : Counter::ReceivedUnicast);
  if (network.captures_for(from)) network.capture->add(frame);
}

}  // namespace hcasim::sim
