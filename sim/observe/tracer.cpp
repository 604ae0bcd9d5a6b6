#include "sim/observe/tracer.hpp"

#include "sim/engine.hpp"
#include "sim/ethernet/frame.hpp"
#include "sim/format/names.hpp"
#include "sim/queue/qp.hpp"

namespace hcasim::sim {
namespace {

using Role = TraceEvent::Role;

const char* packet_name(PacketKind kind) {
  switch (kind) {
    case PacketKind::Send: return "SEND";
    case PacketKind::Write: return "WRITE";
    case PacketKind::ReadRequest: return "READ_REQUEST";
    case PacketKind::CompareSwap: return "COMPARE_SWAP";
    case PacketKind::FetchAdd: return "FETCH_ADD";
    case PacketKind::ReadResponse: return "READ_RESPONSE";
    case PacketKind::AtomicAck: return "ATOMIC_ACK";
    case PacketKind::Ack: return "ACK";
    case PacketKind::Nak: return "NAK";
    case PacketKind::RnrNak: return "RNR_NAK";
    default: return "";
  }
}

const char* nak_cause(NakCode code) {
  switch (code) {
    case NakCode::Sequence: return "PSN sequence error";
    case NakCode::Access: return "remote access error";
    case NakCode::Operation: return "remote operational error";
    default: return "invalid request";
  }
}

/// An Ethernet port shows no LID.
void add_destination(Json& fields, const char* lid, const char* address,
                     const AddressVector& path) {
  const bool is_roce = path.type != GidType::InfiniBand;
  fields.add(lid, is_roce ? uint16_t{0} : path.dlid);
  if (is_roce) fields.add(address, ip_text(path.dgid));
}

void add_extra(TraceEvent& event, Extra extra, uint32_t word) {
  if (extra == Extra::Immediate) event.fields.add("immediate", word);
  if (extra == Extra::InvalidateKey) event.fields.add("invalidate_key", word);
}

void add_segments(TraceEvent& event, const SegmentList& segments) {
  std::vector<Json> list;
  for (const Segment& segment : segments) {
    Json& entry = list.emplace_back();
    entry.add("inline", segment.is_inline).add("length", segment.length);
    if (segment.is_inline) {
      event.summary += text("; inline, {} bytes", segment.length);
    } else {
      entry.add_hex("address", segment.address).add("lkey", segment.lkey);
      event.summary +=
          text("; {:#x} + {}, lkey {:#x}", segment.address, segment.length, segment.lkey);
    }
  }
  event.fields.add("segments", list);
}

/// As `hcasim decode` takes it.
std::string hex_words(Bytes bytes) {
  std::string words;
  ByteReader reader(bytes);
  for (Be32 word{}; reader.take(word);)
    words += text("{}{:08x}", words.empty() ? "" : " ", word.get());
  return words;
}

TraceEvent span_event(const char* name, Role role, const Qp& qp, const Task& task) {
  TraceEvent event{.name = name,
                   .role = role,
                   .label = opcode_name(qp.adapter().profile().family, task.request.opcode),
                   .wqe_index = task.index};
  event.fields.add("index", task.index & 0xffff);
  return event;
}

TraceEvent wqe_event(const Qp& qp, const Task& task) {
  const WorkRequest& request = task.request;
  TraceEvent event = span_event("wqe", Role::BeginsSpan, qp, task);
  event.summary = text("{}, {}", task.index & 0xffff, headline(request));
  Json& fields = event.fields;
  fields.add("opcode", event.label).add("length", request.length);
  fields.add("signaled", request.signaled)
      .add("solicited", request.solicited)
      .add("fence", request.fence);
  if (request.operation == Operation::Write || fetches(request.operation)) {
    fields.add_hex("remote_address", request.remote_address).add("rkey", request.rkey);
  }
  if (is_atomic(request.operation)) {
    fields.add_hex("swap_or_add", request.swap_or_add).add_hex("compare", request.compare);
  }
  if (request.masked_size != 0) {
    fields.add_hex("swap_mask_or_boundary", request.masks.swap_or_boundary)
        .add_hex("compare_mask", request.masks.compare);
  }
  if (qp.service() == Service::Dc) {
    add_destination(fields, "dlid", "address", request.destination);
    fields.add("remote_qp", request.remote_qp);
    fields.add_hex("dc_key", request.dc_key).add("stream", request.stream);
  }
  if (qp.service() == Service::Ud) {
    add_destination(fields, "dlid", "address", request.destination);
    fields.add("remote_qp", request.remote_qp).add("qkey", request.qkey);
  }
  if (qp.service() == Service::Xrc) fields.add("remote_srq", request.remote_srq);
  add_extra(event, request.extra, request.extra_word);
  add_segments(event, request.segments);
  fields.add("bytes", hex_words(request.wqe()));
  if (task.fault) {
    fields.add("rule", info(task.fault->rule).id);
    event.summary += text("; fails by [{}]", info(task.fault->rule).id);
  }
  return event;
}

TraceEvent packet_event(bool is_sent, const Packet& packet, uint32_t size) {
  // A NAK's payload is our explanation, which no wire would carry.
  const uint32_t length = packet.kind == PacketKind::Nak ? 0 : size;
  const uint32_t count = packets_for(length, packet.mtu_log2);
  const uint32_t peer_qp = is_sent ? packet.destination_qp : packet.source_qp;
  const AddressVector peer{.dlid = is_sent ? packet.dlid : packet.source_lid,
                           .dgid = is_sent ? packet.grh.dgid : packet.grh.source_gid,
                           .type = packet.roce.type};
  const char* const kind = packet_name(packet.kind);

  TraceEvent event{.name = "packet", .label = text("{} {}", is_sent ? "tx" : "rx", kind)};
  event.summary = text("{} {} {} QP {:#x}, PSN {:#x}", kind, is_sent ? "to" : "from",
                       destination_of(peer), peer_qp, packet.psn.value());
  if (length > 0) event.summary += text(", {} bytes", length);
  if (count > 1) event.summary += text(" in {} packets", count);
  Json& fields = event.fields;
  fields.add("direction", is_sent ? "tx" : "rx").add("opcode", kind);
  add_destination(fields, "peer_lid", "peer_address", peer);
  fields.add("peer_qp", peer_qp).add("psn", packet.psn.value());
  fields.add("length", length).add("packets", count).add("mtu", packet.mtu());
  if (is_request(packet.kind) || packet.kind == PacketKind::ReadResponse) {
    fields.add("first", packet.has(Packet::kFirst)).add("last", packet.has(Packet::kLast));
  }
  if (is_request(packet.kind) && packet.kind != PacketKind::Send && packet.has(Packet::kFirst)) {
    fields.add_hex("remote_address", packet.transfer.address).add("rkey", packet.key);
    event.summary += text(", at {:#x}, rkey {:#x}", packet.transfer.address, packet.key);
  }
  if (packet.has(Packet::kLast)) add_extra(event, packet.extra, packet.extra_word);
  if (packet.kind == PacketKind::Nak) {
    const char* const cause = nak_cause(static_cast<NakCode>(packet.code));
    fields.add("cause", cause);
    event.summary += text(": {}", cause);
  }
  return event;
}

TraceEvent frame_event(bool is_sent, Bytes frame) {
  const ethernet::Headers headers = ethernet::parse(frame);
  const char* const direction = is_sent ? "tx" : "rx";
  const std::string destination = mac_text(headers.destination_mac);
  const std::string source = mac_text(headers.source_mac);

  TraceEvent event{.name = "frame", .label = text("{} frame", direction)};
  event.summary = text("{}, {} bytes from {} to {}, type {:#06x}", direction, frame.size(), source,
                       destination, headers.ether_type);
  Json& fields = event.fields;
  fields.add("direction", direction).add("length", frame.size());
  fields.add("destination_mac", destination).add("source_mac", source);
  fields.add("ether_type", headers.ether_type);
  if (headers.has_customer_tag != 0) {
    fields.add("vlan", headers.vlan);
    event.summary += text(", VLAN {:#x}", headers.vlan);
  }
  return event;
}

TraceEvent cqe_event(uint32_t cq, uint64_t index, const Completion& completion) {
  const char* const queue = completion.kind == Completion::Kind::Request ? "send" : "receive";
  const char* const status = name_of(completion.syndrome.status);
  TraceEvent event{.name = "cqe", .label = text("CQE {}", status)};
  event.summary =
      text("{} of CQ {:#x}, for {} WQE {}, {}", index, cq, queue, completion.wqe_index, status);
  Json& fields = event.fields;
  fields.add("cq", cq).add("index", index).add("queue", queue);
  fields.add("wqe_index", completion.wqe_index).add("status", status);
  if (completion.failed()) {
    const uint8_t syndrome = syndrome_byte(completion.syndrome.status);
    fields.add("syndrome", syndrome).add("vendor_syndrome", completion.syndrome.vendor);
    event.summary += text(" (synd {:#x} vend {:#x})", syndrome, completion.syndrome.vendor);
  } else {
    fields.add("length", completion.byte_count).add_hex("timestamp", completion.timestamp);
    add_extra(event, completion.extra, completion.extra_word);
    event.summary += text(", {} bytes", completion.byte_count);
  }
  return event;
}

}  // namespace

template <class Decode>
void Tracer::emit(const Adapter& adapter, uint32_t qp, Decode decode) const try {
  const Nanos now = adapter.engine.time.now();
  TraceEvent event = decode();
  event.time = now;
  event.qp = qp;
  event.adapter = adapter.identity.name;
  output_(event);
} catch (const std::bad_alloc&) {
}

template <class Decode>
void Tracer::emit(const Qp& qp, Decode decode) const {
  emit(qp.adapter(), qp.number(), decode);
}

void Tracer::on_state(const Qp& qp) {
  emit(qp, [&] {
    const char* const state = name_of(qp.state());
    TraceEvent event{.name = "state", .summary = state, .label = state};
    if (qp.state() == IBV_QPS_INIT) event.role = Role::NamesQp;
    event.fields.add("state", state).add("type", name_of(qp.service()));
    return event;
  });
}

void Tracer::on_command(const Adapter& adapter, std::string_view name, uint32_t object,
                        bool succeeded) {
  emit(adapter, 0, [&] {
    TraceEvent event{.name = "devx", .label = std::string(name)};
    event.summary = text("{} {:#x}{}", name, object, succeeded ? "" : ", refused");
    event.fields.add("command", name).add("object", object).add("succeeded", succeeded);
    return event;
  });
}

void Tracer::on_doorbell(const Qp& qp, const Doorbell* doorbell, uint32_t rung) {
  emit(qp, [&] {
    std::optional<std::string> value;
    if (doorbell != nullptr) value = hex_words(std::as_bytes(std::span(doorbell, 1)));
    TraceEvent event{.name = "doorbell"};
    event.summary = text("{}, producer index {}", value.value_or("overwritten"), rung & 0xffff);
    event.fields.add("value", value).add("producer", rung & 0xffff);
    return event;
  });
}

void Tracer::on_arm(const Adapter& adapter, uint32_t cq, const ArmRequest& request) {
  emit(adapter, 0, [&] {
    TraceEvent event{.name = "arm"};
    event.summary = text("CQ {:#x} at index {}{}", cq, request.consumer_index,
                         request.solicited_only ? ", for solicited entries" : "");
    event.fields.add("cq", cq)
        .add("index", request.consumer_index)
        .add("solicited_only", request.solicited_only);
    return event;
  });
}

void Tracer::on_wqe(const Qp& qp, const Task& task) {
  emit(qp, [&] { return wqe_event(qp, task); });
}

void Tracer::on_wqe_end(const Qp& qp, const Task& task, std::optional<ibv_wc_status> status) {
  emit(qp, [&] {
    const char* const outcome = status ? name_of(*status) : "DISCARDED";
    TraceEvent event = span_event("wqe_end", Role::EndsSpan, qp, task);
    event.summary = text("{}, {}", task.index & 0xffff, outcome);
    event.fields.add("status", outcome);
    return event;
  });
}

void Tracer::on_receive_wqe(const Qp& qp, const ReceiveWqe& wqe) {
  emit(qp, [&] {
    TraceEvent event{.name = "receive_wqe", .summary = text("{}", wqe.index)};
    event.fields.add("index", wqe.index);
    add_segments(event, wqe.segments);
    return event;
  });
}

void Tracer::on_packet(const Qp& qp, Direction direction, const Packet& packet, uint32_t size) {
  emit(qp, [&] { return packet_event(direction == Direction::Sent, packet, size); });
}

void Tracer::on_frame(const Qp& qp, Direction direction, Bytes frame) {
  emit(qp, [&] { return frame_event(direction == Direction::Sent, frame); });
}

void Tracer::on_drop(const Qp& qp, DropReason reason, uint32_t detail) {
  emit(qp, [&] {
    TraceEvent event{.name = "drop", .summary = explain(reason, detail)};
    event.fields.add("cause", event.summary);
    return event;
  });
}

void Tracer::on_cqe(const Adapter& adapter, uint32_t cq, uint64_t index,
                    const Completion& completion) {
  emit(adapter, completion.qp, [&] { return cqe_event(cq, index, completion); });
}

}  // namespace hcasim::sim
