#include "sim/format/work_request.hpp"

namespace hcasim::sim {
namespace {

std::string describe_offloads(const ethernet::SendOffloads& offloads) {
  using Shape = ethernet::SendOffloads::Shape;
  std::string words;
  if (offloads.shape == Shape::LargeSend) words += text(", TSO with MSS {}", offloads.mss);
  if (offloads.shape == Shape::MultiPacket) words += ", a frame to each segment";
  if (offloads.network_checksum) words += ", IP checksum";
  if (offloads.transport_checksum) words += ", TCP or UDP checksum";
  if (offloads.tag_type != 0) words += text(", inserts VLAN {:#x}", offloads.vlan);
  return words;
}

std::string describe_tag_command(const WorkRequest& request) {
  const TagCommand& command = request.tag_command;
  std::string words = text(" {}", name_of(command.action));
  if (command.action == TagCommand::Action::Remove) words += text(" of entry {}", command.index);
  if (command.action == TagCommand::Action::Append) {
    words += text(" (tag {:#x}, mask {:#x}, next entry {})", request.compare, request.masks.compare,
                  command.index);
  }
  if (command.has_count) words += text(" after {} unexpected", command.count);
  return command.wants_cqe ? words + ", with a CQE" : words;
}

}  // namespace

std::string destination_of(const AddressVector& path) {
  return path.type == GidType::InfiniBand ? text("LID {:#x}", path.dlid) : ip_text(path.dgid);
}

void WorkRequest::clear() {
  static_cast<WorkRequestFields&>(*this) = {};
  segments.clear();
}

std::string headline(const WorkRequest& request) {
  // An opcode that was not understood leaves the operation at its default.
  if (request.operation == Operation::Nop && request.opcode != 0) {
    return text("opcode {:#04x}", request.opcode);
  }
  std::string line =
      text("{}{}", request.masked_size != 0 ? "MASKED_" : "", name_of(request.operation));
  if (request.operation == Operation::ConfigureKey)
    line += text(" of key {:#x}", request.binding.window);
  if (request.operation == Operation::SetPsv && request.has(WorkRequest::kOperands))
    line += text(" of PSV {:#x} to {:#x}", request.extra_word, request.swap_or_add);
  if (request.awaits_cq) {
    line += text(" for entry {} of CQ {:#x}", request.compare, request.awaited_cq);
  } else if (request.operation == Operation::Wait && request.has(WorkRequest::kOperands)) {
    line += text(" until the clock reads {:#x} in {:#x}", request.compare, request.masks.compare);
  }
  if (request.has(WorkRequest::kData) && (!is_local(request.operation) || request.length > 0))
    line += text(" of {} bytes", request.length);
  if (request.operation == Operation::TagCommand && request.has(WorkRequest::kOperands))
    line += text(",{}", describe_tag_command(request));
  if (request.has(WorkRequest::kRemoteRange)) {
    line += text(" at {:#x}, rkey {:#x}", request.remote_address, request.rkey);
  }
  if (request.has(WorkRequest::kDestination) &&
      (request.destination.dlid != 0 || request.destination.global)) {
    line += text(" to {}, QP {:#x}", destination_of(request.destination), request.remote_qp);
    line += request.dc_key != 0 ? text(", access key {:#x}", request.dc_key)
                                : text(", Q_Key {:#x}", request.qkey);
  }
  if (request.remote_srq != 0) line += text(", SRQ {:#x}", request.remote_srq);
  if (request.extra == Extra::Immediate) line += text(", immediate {:#x}", request.extra_word);
  if (request.extra == Extra::InvalidateKey)
    line += text(", invalidates {:#x}", request.extra_word);
  line += describe_offloads(request.offloads);
  if (request.signaled) line += ", signaled";
  if (request.solicited) line += ", solicited";
  if (request.fence) line += ", fenced";
  return line;
}

std::string describe(const WorkRequest& request, uint32_t index) {
  std::string lines = text("  WQE {}: {}\n", index & 0xffff, headline(request));
  for (const Segment& segment : request.segments) {
    lines += segment.is_inline ? text("    inline, {} bytes\n", segment.length)
                               : text("    {:#x} + {}, lkey {:#x}\n", segment.address,
                                      segment.length, segment.lkey);
  }
  ByteReader reader(request.wqe());
  for (std::array<Be32, 4> words{}; reader.take(words);) {
    lines += text("    {:08x} {:08x} {:08x} {:08x}\n", words[0].get(), words[1].get(),
                  words[2].get(), words[3].get());
  }
  return lines;
}

}  // namespace hcasim::sim
