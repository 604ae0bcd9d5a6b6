#include "sim/observe/traffic.hpp"

#include "sim/engine.hpp"
#include "sim/transport/framing.hpp"

namespace hcasim::sim {
namespace {

constexpr uint32_t kFcsSize = 4;

struct PcapRecord {
  uint32_t seconds;
  uint32_t nanoseconds;
  uint32_t captured_size;
  uint32_t size;
};

bool is_to_group(Bytes frame) { return !frame.empty() && (frame[0] & std::byte{1}) != std::byte{}; }

bool is_sequence_nak(const Packet& packet) {
  return packet.kind == PacketKind::Nak && static_cast<NakCode>(packet.code) == NakCode::Sequence;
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

Capture::Capture(Engine& engine, uint32_t file, Nanos epoch, Sink sink)
    : engine_(engine), file_(file), epoch_(epoch), sink_(std::move(sink)) {
  engine.fabric.set_capture(file);
}

bool Capture::is_shared_with(MemberId member) const {
  return member == engine_.fabric.self() || engine_.fabric.capture_of(member) == file_;
}

void Capture::append_record(std::string& records, Bytes frame) const {
  const Nanos now = epoch_ + engine_.time.now();
  const auto size = static_cast<uint32_t>(frame.size());
  const PcapRecord header{static_cast<uint32_t>(now / std::chrono::seconds(1)),
                          static_cast<uint32_t>((now % std::chrono::seconds(1)).count()), size,
                          size};
  records.append(reinterpret_cast<const char*>(&header), sizeof header);
  records.append(reinterpret_cast<const char*>(frame.data()), size);
}

void Capture::add(const Packet& run, const Payload& payload) {
  std::vector<std::byte> data(payload.size());
  Payload(data).copy_from(payload);
  std::string records;
  const uint32_t count = wire_size(run, payload.size()).packets;
  for (uint32_t index = 0; index < count; ++index)
    append_record(records, frame_of(run, data, index));
  sink_(records);
}

void Capture::add(Bytes frame) {
  std::string records;
  append_record(records, frame);
  sink_(records);
}

void note_sent(Adapter& adapter, const Packet& run, const Payload& payload) {
  if (!adapter.port_is_up) return;
  const WireSize size = wire_size(run, payload.size());
  const bool is_multicast = run.destination_qp == kMulticastQp;
  adapter.count(Counter::SentBytes, size.bytes);
  adapter.count(is_multicast ? Counter::SentMulticast : Counter::SentUnicast, size.packets);
  if (is_sequence_nak(run)) adapter.count(Counter::SequenceNaksSent);
  if (Capture* const capture = adapter.engine.capture.get()) capture->add(run, payload);
}

void note_received(Adapter& adapter, const Packet& run, uint32_t payload) {
  const WireSize size = wire_size(run, payload);
  const bool is_multicast = run.destination_qp == kMulticastQp;
  adapter.count(Counter::ReceivedBytes, size.bytes);
  adapter.count(is_multicast ? Counter::ReceivedMulticast : Counter::ReceivedUnicast, size.packets);
  if (const std::optional<Counter> event = event_on_receipt(run)) adapter.count(*event);
}

void note_exchange(Adapter& sender, Adapter& receiver, uint32_t packets, uint64_t bytes) {
  sender.count(Counter::SentBytes, bytes);
  sender.count(Counter::SentUnicast, packets);
  receiver.count(Counter::ReceivedBytes, bytes);
  receiver.count(Counter::ReceivedUnicast, packets);
}

void note_frame_sent(Adapter& adapter, Bytes frame) {
  adapter.count(Counter::SentBytes, frame.size() + kFcsSize);
  adapter.count(is_to_group(frame) ? Counter::SentMulticast : Counter::SentUnicast);
  if (Capture* const capture = adapter.engine.capture.get()) capture->add(frame);
}

void note_frame_received(Adapter& adapter, Bytes frame, MemberId from) {
  adapter.count(Counter::ReceivedBytes, frame.size() + kFcsSize);
  adapter.count(is_to_group(frame) ? Counter::ReceivedMulticast : Counter::ReceivedUnicast);
  Capture* const capture = adapter.engine.capture.get();
  if (capture != nullptr && !capture->is_shared_with(from)) capture->add(frame);
}

}  // namespace hcasim::sim
