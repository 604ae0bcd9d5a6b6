// The commands on what QPs are made of: domains, CQs, shared receive queues and counter sets.

#include <bit>

#include "abi/devx/command.hpp"
#include "abi/uverbs/commands.hpp"
#include "sim/format/segments.hpp"

namespace hcasim::abi::devx {
namespace {

using Kind = Resource::Kind;
using Layout = sim::ReceiveQueue::Layout;
using sim::QueueCounter;
using sim::mlx5::MiniCqeFormat;

enum CqeSize : uint8_t { k64Bytes, k128Bytes, k128BytesPadded };
enum QueueType : uint8_t { kLinkedList, kCyclic };
constexpr uint32_t kReady = 1;

Status read_compression(const Command& command, Fields context, sim::CqConfig& config) {
  if (context[cqc::kCqeCompEn] == 0) return {};
  HCASIM_CHECK(command.forbid(context, {cqc::kCqeCompLayout}));
  const auto format = static_cast<MiniCqeFormat>(context[cqc::kMiniCqeResFormat]);
  if (format > MiniCqeFormat::Checksum && format != MiniCqeFormat::ChecksumAndStride) {
    return command.not_modelled("a mini_cqe_res_format of 2");
  }
  if (config.collapsed) {
    return command.refuse(Refusal::BadParameter, cqc::kCqeCompEn, 1, "the CQ is collapsed");
  }
  config.compression = format;
  return {};
}

Status create_shared_queue(Command& command, Kind kind, Fields queue, bool has_header) {
  Context& context = command.context;
  const sim::Profile& profile = context.profile();
  if (queue[wq::kWqType] > kCyclic) return command.not_modelled("a striding shared receive queue");
  const Layout layout = queue[wq::kWqType] == kLinkedList ? Layout::Linked
                        : has_header                      ? Layout::CyclicWithSignature
                                                          : Layout::Cyclic;
  constexpr uint32_t kSegmentLog2 = std::countr_zero(sim::kSegmentSize);
  const uint32_t header = layout != Layout::Cyclic ? 1 : 0;
  HCASIM_TRY(stride_log2, command.within(queue, wq::kLogWqStride, kSegmentLog2 + header,
                                         kSegmentLog2 + std::bit_width(sim::kMaxSrqSge)));
  HCASIM_TRY(count_log2,
             command.within(queue, wq::kLogWqSz, 0, std::bit_width(profile.max_srq_wr)));
  sim::Ring ring{.count = 1U << count_log2, .stride = 1U << stride_log2};
  HCASIM_TRY(limit, command.within(queue, wq::kLwm, 0, ring.count - 1));
  HCASIM_TRY(pd, command.need<PdObject>(queue, wq::kPd, "protection domain"));
  HCASIM_TRY(address, command.need_memory({queue, wq::kWqUmemId, wq::kWqUmemOffset}, ring.size(),
                                          kRingAlignment, false));
  HCASIM_CHECK(context.pin(ring, address));
  HCASIM_TRY(record, command.need_record({queue, wq::kDbrUmemId, wq::kDbrAddr}, 1));

  const auto object = std::make_shared<SrqObject>(EventStream(nullptr, 0));
  HCASIM_CHECK(object->quota.take(context.usage().srqs, profile.max_srq));
  object->dependencies = std::move(command.dependencies);
  const sim::SrqConfig config{{ring, record, layout}, pd->number(), command.events.get()};
  sim::Srq& srq = object->srq.emplace(context.adapter(), config);
  HCASIM_CHECK(srq.activate());
  srq.set_limit(limit);
  context.objects().enrol(srq.number(), object);
  command.resource = {kind, srq.number(), object};
  command.out.set(rmp_box::kRmpn, srq.number());
  return {};
}

void describe_shared_queue(const Command& command, Fields out) {
  const sim::Srq& srq = *command.resource.as<SrqObject>().srq;
  const sim::ReceiveQueue& queue = srq.config().queue;
  out.set(wq::kWqType, queue.layout() == Layout::Linked ? kLinkedList : kCyclic)
      .set(wq::kLwm, srq.limit())
      .set(wq::kPd, srq.config().pd)
      .set(wq::kHwCounter, queue.consumed())
      .set(wq::kSwCounter, queue.record().acquire_be32() & 0xffff)
      .set(wq::kLogWqStride, std::countr_zero(queue.ring().stride))
      .set(wq::kLogWqSz, std::countr_zero(queue.ring().count));
}

Status set_limit(const Command& command, Fields fields, const Field& field) {
  sim::Srq& srq = *command.resource.as<SrqObject>().srq;
  HCASIM_TRY(limit, command.within(fields, field, 0, srq.config().queue.ring().count - 1));
  srq.set_limit(limit);
  return {};
}

constexpr auto kCounterFields = std::to_array<std::pair<QueueCounter, Field>>({
    {QueueCounter::WriteRequests, {"rx_write_requests", 0x80, 32}},
    {QueueCounter::ReadRequests, {"rx_read_requests", 0xc0, 32}},
    {QueueCounter::AtomicRequests, {"rx_atomic_requests", 0x100, 32}},
    {QueueCounter::DcConnections, {"rx_dct_connect", 0x140, 32}},
    {QueueCounter::OutOfBuffer, {"out_of_buffer", 0x180, 32}},
    {QueueCounter::OutOfSequence, {"out_of_sequence", 0x1c0, 32}},
    {QueueCounter::DuplicateRequests, {"duplicate_request", 0x200, 32}},
    {QueueCounter::RnrNaks, {"rnr_nak_retry_err", 0x240, 32}},
    {QueueCounter::SequenceNaks, {"packet_seq_err", 0x280, 32}},
    {QueueCounter::AckTimeouts, {"local_ack_timeout_err", 0x300, 32}},
    {QueueCounter::ReceiveErrors, {"resp_cqe_error", 0x480, 32}},
    {QueueCounter::SendErrors, {"req_cqe_error", 0x4a0, 32}},
    {QueueCounter::RemoteInvalidRequests, {"req_remote_invalid_request", 0x500, 32}},
    {QueueCounter::RemoteAccessErrors, {"req_remote_access_errors", 0x540, 32}},
    {QueueCounter::RetriesExceeded, {"req_transport_retries_exceeded", 0x5a0, 32}},
    {QueueCounter::ReceiveFlushes, {"resp_cqe_flush_error", 0x5e0, 32}},
    {QueueCounter::SendFlushes, {"req_cqe_flush_error", 0x600, 32}},
});
static_assert(kCounterFields.size() == static_cast<size_t>(QueueCounter::Count));

}  // namespace

Status allocate_pd(Command& command) {
  HCASIM_TRY(pd, make_pd(command.context));
  command.resource = {Kind::Pd, pd->number(), pd};
  command.out.set(pd_box::kPd, pd->number());
  return {};
}

Status create_cq(Command& command) {
  Context& context = command.context;
  const Fields cq = command.in.part(cq_box::kCqc);
  HCASIM_TRY(size, command.within(cq, cqc::kCqeSz, k64Bytes, k128BytesPadded));
  HCASIM_TRY(count_log2,
             command.within(cq, cqc::kLogCqSize, 0, std::bit_width(sim::kMaxCqEntries)));
  if (cq[cqc::kCEqn] - kFirstEventQueue >= completion_vectors()) {
    return command.refuse(Refusal::BadResource, cqc::kCEqn, cq[cqc::kCEqn],
                          "there is no such event queue; ask mlx5dv_devx_query_eqn for one");
  }
  HCASIM_TRY(uar, command.need_uar(cq, cqc::kUarPage));
  HCASIM_TRY(record, command.need_record({cq, cqc::kDbrUmemId, cqc::kDbrAddr}, 2));
  sim::CqConfig config{.ring = {.count = 1U << count_log2, .stride = size == k64Bytes ? 64U : 128U},
                       .record = record,
                       .uar = uar,
                       .clock = &context.vendor().clock(),
                       .timestamps = sim::TimestampFormat::FreeRunning,
                       .ignore_overrun = cq[cqc::kOi] != 0,
                       .collapsed = cq[cqc::kCc] != 0,
                       .padded = size == k128BytesPadded,
                       .events = command.events.get()};
  HCASIM_CHECK(read_compression(command, cq, config));
  HCASIM_TRY(address, command.need_memory({command.in, cq_box::kCqUmemId, cq_box::kCqUmemOffset},
                                          config.ring.size(), kRingAlignment, true));
  HCASIM_CHECK(context.pin(config.ring, address));

  const auto object = std::make_shared<CqObject>(EventStream(nullptr, 0), EventStream(nullptr, 0));
  HCASIM_CHECK(object->quota.take(context.usage().cqs, context.profile().max_cq));
  object->dependencies = std::move(command.dependencies);
  HCASIM_CHECK(object->cq.emplace(context.adapter(), config).activate());
  context.objects().enrol(object->cq->number(), object);
  command.resource = {Kind::Cq, object->cq->number(), object};
  command.out.set(cq_box::kCqn, object->cq->number());
  return {};
}

Status modify_cq(Command& command) {
  constexpr uint32_t kModeration = 1 << 0 | 1 << 1;
  constexpr uint32_t kOverrun = 1 << 2;
  if (command.in[header::kOpMod] != 0) return command.not_modelled("resizing a CQ through DEVX");
  const uint32_t changed = command.in.word(cq_box::kModifyFieldSelect);
  if (changed & ~(kModeration | kOverrun))
    return command.not_modelled("changing a CQ's event queue or mode");
  if (changed & kOverrun) {
    command.resource.as<CqObject>().cq->set_ignore_overrun(
        command.in.part(cq_box::kCqc)[cqc::kOi] != 0);
  }
  return {};
}

Status query_cq(Command& command) {
  constexpr uint8_t kOverflow = 9;
  constexpr uint8_t kArmedForSolicited = 6;
  constexpr uint8_t kArmed = 9;
  constexpr uint8_t kFired = 10;
  const sim::Cq& cq = *command.resource.as<CqObject>().cq;
  const sim::CqConfig& config = cq.config();
  const uint8_t size = config.padded              ? k128BytesPadded
                       : config.ring.stride == 64 ? k64Bytes
                                                  : k128Bytes;
  const uint8_t arming = !cq.armed()                  ? kFired
                         : cq.armed()->solicited_only ? kArmedForSolicited
                                                      : kArmed;
  command.out.part(cq_box::kCqc)
      .set(cqc::kStatus, cq.is_overrun() ? kOverflow : 0)
      .set(cqc::kCqeSz, size)
      .set(cqc::kCc, config.collapsed)
      .set(cqc::kOi, config.ignore_overrun)
      .set(cqc::kCqeCompEn, config.compression.has_value())
      .set(cqc::kMiniCqeResFormat,
           static_cast<uint8_t>(config.compression.value_or(MiniCqeFormat::Hash)))
      .set(cqc::kSt, arming)
      .set(cqc::kLogCqSize, std::countr_zero(config.ring.count))
      .set(cqc::kUarPage, config.uar->page)
      .set(cqc::kConsumerCounter, config.record.acquire_be32())
      .set(cqc::kProducerCounter, cq.produced());
  return {};
}

Status create_rmp(Command& command) {
  HCASIM_CHECK(command.within(command.in, rmp_box::kState, kReady, kReady));
  return create_shared_queue(command, Kind::Rmp, command.in.part(rmp_box::kWq),
                             command.in[rmp_box::kBasicCyclicRcvWqe] == 0);
}

Status modify_rmp(Command& command) {
  constexpr uint32_t kError = 3;
  if (command.in[rmp_box::kRmpState] != kReady) {
    return command.refuse(Refusal::BadResourceState, rmp_box::kRmpState,
                          command.in[rmp_box::kRmpState], "the RMP is ready, which is 1");
  }
  if (command.in[rmp_box::kState] == kError)
    return command.not_modelled("an RMP in the error state");
  HCASIM_CHECK(command.within(command.in, rmp_box::kState, kReady, kReady));
  if (command.in[rmp_box::kBitmaskLwm] == 0) return {};
  return set_limit(command, command.in.part(rmp_box::kWq), wq::kLwm);
}

Status query_rmp(Command& command) {
  const Layout layout = command.resource.as<SrqObject>().srq->config().queue.layout();
  command.out.set(rmp_box::kState, kReady)
      .set(rmp_box::kBasicCyclicRcvWqe, layout == Layout::Cyclic);
  describe_shared_queue(command, command.out.part(rmp_box::kWq));
  return {};
}

Status create_xrq(Command& command) {
  if (command.in[xrq_box::kTopology] != 0 || command.in[xrq_box::kOffload] != 0) {
    return command.not_modelled("tag matching");
  }
  return create_shared_queue(command, Kind::Xrq, command.in.part(xrq_box::kWq), true);
}

Status query_xrq(Command& command) {
  describe_shared_queue(command, command.out.part(xrq_box::kWq));
  return {};
}

Status arm_shared_queue(Command& command) { return set_limit(command, command.in, xrq_box::kLwm); }

Status allocate_counters(Command& command) {
  ObjectTable& objects = command.context.objects();
  const auto set = std::make_shared<CounterSet>();
  // Set 0 is the kernel's.
  do {
    if (++set->id == 0) return Error{ENOMEM};
  } while (objects.by_number<CounterSet>(set->id));
  objects.enrol(set->id, set);
  command.resource = {Kind::Counters, set->id, set};
  command.out.set({"counter_set_id", 0x58, 8}, set->id);
  return {};
}

Status query_counters(Command& command) {
  sim::QueueCounters& counts = command.resource.as<CounterSet>().counts;
  for (const auto& [counter, field] : kCounterFields) command.out.set(field, counts[counter]);
  if (command.in[counter_box::kClear] != 0) counts = {};
  return {};
}

}  // namespace hcasim::abi::devx
