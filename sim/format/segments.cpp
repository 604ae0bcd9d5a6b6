#include "sim/format/segments.hpp"

#include <algorithm>

namespace hcasim::sim {
namespace {

bool has(Service service, Operation operation, Extra extra) {
  if (operation == Operation::Nop || operation == Operation::Dump || operation == Operation::Wait)
    return true;
  if (service == Service::RawPacket) return operation == Operation::Send && extra == Extra::None;
  if (is_reliable(service) || operation == Operation::Copy) return true;
  if (extra == Extra::InvalidateKey) return false;
  return service == Service::Uc ? !fetches(operation) : operation == Operation::Send;
}

/// The operands, then their masks; a fetch-and-add has one of each.
template <class Word>
bool take_masked_operands(ByteReader& reader, WorkRequest& request) {
  const size_t start = reader.position();
  const auto take = [&](uint64_t& value) {
    Be<Word> word{};
    const bool found = reader.take(word);
    value = word.get();
    return found;
  };
  const bool compares = request.operation == Operation::CompareSwap;
  return take(request.swap_or_add) && (!compares || take(request.compare)) &&
         take(request.masks.swap_or_boundary) && (!compares || take(request.masks.compare)) &&
         reader.skip((start - reader.position()) % kSegmentSize);
}

Verdict decode_inline(ByteReader& reader, uint32_t length, uint32_t boundary,
                      WorkRequest& request) {
  const size_t start = reader.position();
  const size_t size = round_up(sizeof(Be32) + uint64_t{length}, kSegmentSize);
  if (!reader.skip(size)) {
    return broke(Rule::WqeInline, "{} inline bytes at offset {} need a WQE of {} bytes, not {}",
                 length, start, start + size, request.bytes.size());
  }
  if (fetches(request.operation)) {
    return broke(
        Rule::WqeInline, "a READ or atomic has an inline segment at offset {}{}", start,
        length == 0 ? "; libmlx4 writes an SGE of length 0 as one, so leave that out" : "");
  }
  if (length == 0) return {};
  if (boundary != 0 && start % boundary + size > boundary) {
    return broke(Rule::WqeInline, "{} inline bytes at offset {} cross a multiple of {}", length,
                 start, boundary);
  }
  request.segments.push_back({start + sizeof(Be32), length, 0, true});
  request.length += length;
  return {};
}

[[gnu::noinline]] bool take_operands(ByteReader& reader, WorkRequest& request) {
  if (request.masked_size == sizeof(uint32_t))
    return take_masked_operands<uint32_t>(reader, request);
  if (request.masked_size == sizeof(uint64_t))
    return take_masked_operands<uint64_t>(reader, request);
  AtomicSegment atomic;
  if (!reader.take(atomic)) return false;
  request.swap_or_add = atomic.swap_or_add.get();
  request.compare = atomic.compare.get();
  return true;
}

}  // namespace

Verdict decode_data(ByteReader& reader, uint32_t inline_boundary, WorkRequest& request) {
  for (DataSegment segment; reader.peek(segment);) {
    if (const uint32_t count = segment.byte_count.get(); count & kInlineFlag) {
      if (auto verdict = decode_inline(reader, count & ~kInlineFlag, inline_boundary, request)) {
        return verdict;
      }
    } else if (reader.skip(sizeof segment)) {
      request.length += request.segments.emplace_back(pointer_of(segment)).length;
    }
  }
  request.parsed |= WorkRequest::kData;
  return {};
}

[[gnu::flatten]] Verdict decode_transfer(ByteReader& reader, Service service,
                                         uint32_t inline_boundary, WorkRequest& request) {
  if (request.operation != Operation::Send) {
    RemoteSegment remote;
    if (!reader.take(remote)) return missing_segment(request, "remote address");
    request.remote_address = remote.address.get();
    request.rkey = remote.rkey.get();
    request.parsed |= WorkRequest::kRemoteRange;
  }
  if (is_atomic(request.operation)) {
    if (!take_operands(reader, request)) return missing_segment(request, "atomic");
    request.parsed |= WorkRequest::kOperands;
  }
  if (auto verdict = decode_data(reader, inline_boundary, request)) return verdict;
  if (request.operation == Operation::Read && request.segments.size() > kMaxReadSge) {
    return broke(Rule::WqeSize, "the READ has {} segments, but max_sge_rd is {}",
                 request.segments.size(), kMaxReadSge);
  }
  return check_length(service, request);
}

Verdict check_length(Service service, const WorkRequest& request) {
  const uint32_t operand_size = request.masked_size != 0 ? request.masked_size : sizeof(uint64_t);
  if (is_atomic(request.operation) && request.length != operand_size) {
    return broke(Rule::AtomicLength, "the atomic's buffer has {} bytes, not {}", request.length,
                 operand_size);
  }
  const uint32_t limit = service == Service::Ud ? kPortMtu : kMaxMessageSize;
  if (request.length > limit) {
    const auto empty = std::ranges::find(request.segments, 1U << 31, &Segment::length);
    if (empty != request.segments.end()) {
      return broke(Rule::SegmentEmpty, "data segment {} has a byte count of 0, which means 2 GiB{}",
                   empty - request.segments.begin(),
                   service == Service::Ud
                       ? "; or it is the rest of an address vector that lacks its extended flag"
                       : "");
    }
    return broke(Rule::MessageTooLong, "the message has {} bytes; {} takes at most {}",
                 request.length, name_of(service), limit);
  }
  return {};
}

uint32_t fetch_send_wqe(const Ring& ring, uint32_t index, WorkRequest& request) {
  // No stride is smaller, and most WQEs are no larger.
  constexpr size_t kBlockSize = 64;
  request.clear();
  WqeBytes& bytes = request.bytes;
  static_assert(WqeBytes::static_capacity >= kBlockSize);
  const auto head = ring.entry(index).load<std::array<Be32, kBlockSize / sizeof(Be32)>>();
  const uint32_t second_word = head[1].get();
  const size_t size = std::clamp<size_t>(claimed_size(second_word), kSegmentSize, ring.size());

  if (size != bytes.size()) bytes.resize(size, boost::container::default_init);
  std::memcpy(bytes.data(), &head, sizeof head);
  if (size <= kBlockSize) return 1;
  const size_t before_end = std::min(size, ring.size() - ring.offset_of(index));
  ring.entry(index).at(kBlockSize).read(&bytes[kBlockSize], before_end - kBlockSize);
  ring.memory.read(bytes.data() + before_end, size - before_end);
  return strides_of(ring, second_word);
}

void fetch_scatter_list(QueueMemory list, uint32_t size, SegmentList& segments) {
  segments.clear();
  for (uint32_t offset = 0; offset < size; offset += kSegmentSize) {
    const auto segment = list.at(offset).load<DataSegment>();
    if (segment.lkey.get() == kEndOfListKey) return;
    segments.push_back(pointer_of(segment));
  }
}

Verdict begin_decoding(std::span<const OpcodeInfo> opcodes, Service service, uint32_t second_word,
                       WorkRequest& request) {
  const auto known = std::ranges::find(opcodes, request.opcode, &OpcodeInfo::opcode);
  if (known == opcodes.end()) {
    return broke(Rule::WqeOpcode, "there is no opcode {:#04x}", request.opcode);
  }
  if (known->unmodelled_name != nullptr) {
    return broke(Rule::NotModelled, "opcode {:#04x}, {}, is not modelled", request.opcode,
                 known->unmodelled_name);
  }
  request.operation = known->operation;
  request.extra = known->extra;

  const uint32_t size = claimed_size(second_word);
  if (size == 0) return broke(Rule::WqeSize, "the size field is 0");
  if (size != request.bytes.size()) {
    return broke(Rule::WqeSize, "the WQE has {} bytes, but its whole ring only {}", size,
                 request.bytes.size());
  }
  if (!has(service, request.operation, request.extra) ||
      (known->ethernet_name != nullptr && service != Service::RawPacket)) {
    return broke(Rule::WqeOpcode, "{} has no opcode {:#04x}", name_of(service), request.opcode);
  }
  // These have no data.
  if (request.operation == Operation::Nop || request.operation == Operation::BindWindow ||
      request.operation == Operation::Invalidate) {
    request.parsed |= WorkRequest::kData;
  }
  return {};
}

[[gnu::noinline]] Violation missing_segment(const WorkRequest& request, const char* segment) {
  return broke(Rule::WqeSize, "a size of {} leaves no room for the {} segment",
               request.bytes.size() / kSegmentSize, segment);
}

}  // namespace hcasim::sim
