#include "sim/transport/requester.hpp"

#include <algorithm>
#include <bit>

#include "sim/engine.hpp"
#include "sim/format/segments.hpp"
#include "sim/queue/cq.hpp"
#include "sim/queue/qp.hpp"
#include "sim/transport/framing.hpp"
#include "sim/transport/neighbours.hpp"

namespace hcasim::sim {
namespace {

using LaneState = Network::Lane::State;

constexpr uint32_t kPacketsPerTurn = 256;
/// With the longest message on top, this keeps what is in flight within half of the PSN space.
constexpr uint64_t kPacketsInFlight = 1U << 21;

/// What mlx5 gives the oldest WQE when software moves its QP to the error state.
constexpr Syndrome kInterrupted{IBV_WC_WR_FLUSH_ERR, 0xf5};

PacketKind packet_kind_of(Operation operation) {
  switch (operation) {
    case Operation::Write: return PacketKind::Write;
    case Operation::Read: return PacketKind::ReadRequest;
    case Operation::CompareSwap: return PacketKind::CompareSwap;
    case Operation::FetchAdd: return PacketKind::FetchAdd;
    default: return PacketKind::Send;
  }
}

}  // namespace

Requester::Requester(Qp& qp) : qp_(qp) { reset(); }

void Requester::reset() {
  qp_.cancel_timer();
  discard_tasks();
  cursor_ = tasks_.end();
  queue_ = {.ring = qp_.config().send_ring,
            .record = qp_.config().send_record,
            .has_record = qp_.config().has_send_record,
            .distrusts_record = !qp_.config().has_send_record};
  if (qp_.config().dc_role == DcRole::Initiator) dc_ = std::make_unique<DcInitiator>();
  unannounced_end_.reset();
  reads_in_flight_ = retries_ = rnr_retries_ = epoch_ = 0;
  waits_after_rnr_ = peer_lacks_receive_ = progressed_ = flushing_ = was_disturbed_ = false;
  failed_by_injection_ = false;
  audit_.reset();
  gate_.reset();
  probe_ = 0;
  first_flush_.reset();
  silence_.reset();
  relay_ = MemberId::None;
  set_next_psn({});
}

void Requester::discard_tasks() {
  if (Observer* const observer = qp_.engine().observer) {
    for (const Task& task : tasks_) observer->on_wqe_end(qp_, task, std::nullopt);
  }
  qp_.engine().spare_tasks.splice(qp_.engine().spare_tasks.begin(), tasks_);
}

void Requester::start() {
  if (qp_.adapter().profile().family != Family::Mlx5 || queue_.ring.count == 0) return;
  const bool has_stale = qp_.adapter().format.end_of_written(queue_, qp_.number()) != 0;
  stale_until_ = has_stale ? queue_.ring.count : 0;
  if (!queue_.has_record) return;
  const uint32_t record = queue_.record.acquire_be32();
  queue_.last_record = record;
  if (record == 0) return;
  qp_.report(
      broke(Rule::DoorbellRecordDirty, "the send count is {:#x} as the QP leaves RESET", record));
}

void Requester::set_next_psn(Psn psn) {
  // Starts a lap in, so that a stale PSN can be counted back from here.
  acknowledged_ = next_ = sent_ = assigned_ = (uint64_t{1} << 24) + psn.value();
}

bool Requester::follow_doorbell(const Doorbell* doorbell) {
  const uint32_t rung_before = queue_.rung;
  if (const Verdict verdict = qp_.adapter().format.follow_doorbell(queue_, doorbell)) {
    qp_.report(*verdict);
  }
  if (Engine& engine = qp_.engine(); engine.pacing.is_active() && queue_.rung != rung_before) {
    if (!gate_) gate_ = std::make_unique<FetchGate>(engine.scheduler, qp_);
    gate_->close(rung_before, engine.pacing.fetch_time(engine.time.now()));
    audit_.remember_from(oldest_index());
  }
  if (queue_.distrusts_record) note_unannounced(doorbell == nullptr);
  return queue_.fetched != queue_.rung;
}

void Requester::note_unannounced(bool was_swept) {
  if (queue_.rung >= stale_until_) stale_until_ = 0;
  const uint32_t end = qp_.adapter().format.end_of_written(queue_, qp_.number());
  if (!was_swept || end == queue_.rung || stale_until_ != 0) return unannounced_end_.reset();
  if (std::exchange(unannounced_end_, end) != end) patrols_unannounced_ = 0;
}

// The wait lets a thread that was still writing them finish, and ring.
void Requester::on_patrol() {
  audit_.on_patrol();
  if (!unannounced_end_ || ++patrols_unannounced_ < 2) return;
  const uint32_t end = *std::exchange(unannounced_end_, std::nullopt);
  if (is_before(queue_.rung, end)) queue_.rung = end;
  qp_.engine().scheduler.run_soon(qp_);
}

bool Requester::run() {
  flushing_ = false;
  bool worked = retire();
  uint32_t spent = 0;
  while (const uint32_t cost = send_next()) {
    worked = true;
    retire();
    if ((spent += cost) >= kPacketsPerTurn) {
      qp_.engine().scheduler.run_soon(qp_);
      break;
    }
  }

  if (!tasks_.empty()) {
    audit_.remember_from(oldest_index());
    if (!qp_.has_timer()) start_ack_timer();
    return worked;
  }
  qp_.cancel_timer();
  waits_after_rnr_ = false;
  if (queue_.fetched == queue_.rung) audit_.on_idle();
  if (qp_.state() == IBV_QPS_SQD && std::exchange(qp_.attributes().report_drained, false)) {
    qp_.raise(IBV_EVENT_SQ_DRAINED);
  }
  return worked;
}

bool Requester::fetch() {
  if (queue_.fetched == queue_.rung) return false;
  read_next(spare_task());
  adopt_spare_task();
  return true;
}

Task& Requester::spare_task() {
  TaskList& spare = qp_.engine().spare_tasks;
  return spare.empty() ? spare.emplace_back() : spare.front();
}

void Requester::read_next(Task& task) {
  task.index = queue_.fetched;
  queue_.fetched += fetch_send_wqe(queue_.ring, task.index, task.request);
  if (is_before(queue_.rung, queue_.fetched)) queue_.rung = queue_.fetched;
  task.started = task.scatters_to_cqe = false;
  task.timestamp = 0;
  task.fault.reset();
  if (Verdict verdict = decode(task)) fail(task, std::move(*verdict));
  if (!flushing_) audit_.on_fetch(task);
}

void Requester::adopt_spare_task() {
  TaskList& spare = qp_.engine().spare_tasks;
  tasks_.splice(tasks_.end(), spare, spare.begin());
  cursor_ = std::prev(tasks_.end());
  Task& task = tasks_.back();
  const WorkRequest& request = task.request;
  if (!flushing_ && !task.fault && !qp_.engine().faults.is_empty()) inject_fault(task);

  task.first_packet = assigned_;
  if (!task.fault && !is_local(request.operation)) {
    assigned_ += packets_for(request.length, qp_.attributes().mtu_log2);
  }
  task.end_packet = assigned_;
  task.scatters_to_cqe = fetches(request.operation) && request.signaled &&
                         request.length <= qp_.config().requester_scatter_size;
  if (Observer* const observer = qp_.engine().observer) observer->on_wqe(qp_, task);
}

bool Requester::deliver_by_shortcut(const Task& task) try {
  return shortcut_.deliver(task.request, Psn(assigned_));
} catch (const std::bad_alloc&) {
  // If the peer has taken the message, it acknowledges it again as a duplicate.
  adopt_spare_task();
  qp_.engine().scheduler.run_soon(qp_);
  throw;
}

[[gnu::flatten]] uint32_t Requester::take_shortcut() {
  // The shortcut was opened in RTS, and any other state has closed it.
  if (!tasks_.empty() || gate_ || audit_.remembers_any() || !shortcut_.is_open()) return 0;
  Engine& engine = qp_.engine();
  const uint64_t revision = engine.revision;
  Task& task = spare_task();
  uint32_t count = 0;
  while (queue_.fetched != queue_.rung && count < kPacketsPerTurn && engine.revision == revision) {
    ++count;
    read_next(task);
    if (task.fault || !deliver_by_shortcut(task)) {
      adopt_spare_task();
      break;
    }
    acknowledged_ = next_ = sent_ = ++assigned_;
    ++engine.progress;
    if (!task.request.signaled) continue;
    shortcut_.count();
    write_completion(task, {});
  }
  shortcut_.count();
  return count;
}

Verdict Requester::decode(Task& task) {
  const WqeContext context{qp_.service(), qp_.number(), qp_.config().pd, task.index};
  if (Verdict verdict = qp_.adapter().format.decode(context, task.request)) return verdict;
  if (is_local(task.request.operation)) return {};
  if (const uint8_t limit = qp_.attributes().max_message_log2;
      task.request.length > uint64_t{1} << limit) {
    return broke(Rule::MessageTooLong, "the message has {} bytes, but the QP's log_msg_max is {}",
                 task.request.length, limit);
  }
  AddressVector& vector = task.request.destination;
  if ((qp_.service() == Service::Ud || dc_) && !route(qp_.adapter(), vector)) {
    return broke(Rule::WqeAddressVector, "the port has no GID of index {}", vector.gid_index);
  }
  return {};
}

void Requester::inject_fault(Task& task) {
  if (const Fault* const fault = qp_.engine().faults.hits_wqe(qp_, task.request.operation)) {
    fail(task, broke(Rule::FaultInjected, "the WQE is made to fail"),
         usual_syndrome(fault->status));
  }
}

uint32_t Requester::send_next() {
  const ibv_qp_state state = qp_.state();
  if ((state != IBV_QPS_RTS && state != IBV_QPS_SQD) || waits_after_rnr_) return 0;
  if (cursor_ == tasks_.end()) {
    if (state != IBV_QPS_RTS || assigned_ - acknowledged_ >= kPacketsInFlight) return 0;
    if (queue_.fetched == queue_.rung || (gate_ && gate_->holds(queue_.fetched))) return 0;
    if (const uint32_t count = take_shortcut()) return count;
    fetch();
    // Let the caller retire it, if it is the oldest.
    if (cursor_->fault) return 1;
  }

  Task& task = *cursor_;
  if (dc_ && dc_->failed_streams.contains(task.request.stream)) {
    if (cursor_ != tasks_.begin()) return 0;
    abandon_oldest(kFlushed);
    return 1;
  }
  if (task.fault || (!task.started && !may_start(task))) return 0;
  if (is_local(task.request.operation)) {
    if (!task.started) execute_locally(task);
    if (!task.fault) ++cursor_;
    return 1;
  }
  if (qp_.service() == Service::RawPacket) return send_frames(task);
  if (relay_ != MemberId::None && next_ - acknowledged_ >= XrcRelay::kWindow) return 0;
  return fetches(task.request.operation) ? send_request(task) : send_data(task);
}

bool Requester::may_start(const Task& task) {
  const WorkRequest& request = task.request;
  if (is_fenced(request)) return false;
  if (request.operation == Operation::Nop) return true;
  // An earlier request may yet be sent again, and must find its keys unchanged.
  if (is_local(request.operation)) return cursor_ == tasks_.begin();
  if (exceeds_read_limit(request)) return false;
  if (dc_) return may_address_target(task);
  return qp_.service() != Service::Xrc || may_address_srq(task);
}

bool Requester::exceeds_read_limit(const WorkRequest& request) const {
  return fetches(request.operation) &&
         reads_in_flight_ >= std::bit_ceil(qp_.attributes().max_requester_reads);
}

bool Requester::may_address_srq(const Task& task) {
  const Fabric& fabric = qp_.engine().fabric;
  MemberId owner = fabric.owner_of(task.request.remote_srq);
  if (owner == fabric.owner_of(qp_.attributes().remote_qp)) owner = MemberId::None;
  if (owner == relay_) return true;
  if (cursor_ != tasks_.begin()) return false;
  relay_ = owner;
  ++epoch_;
  epoch_start_ = Psn(task.first_packet);
  return true;
}

Packet Requester::make_request(const Task& task) const {
  const WorkRequest& request = task.request;
  const PacketKind kind = packet_kind_of(request.operation);
  const bool is_datagram = qp_.service() == Service::Ud;
  Packet packet = is_datagram ? qp_.make_packet(kind, request.destination, request.remote_qp)
                              : qp_.make_packet(kind);
  packet.psn = Psn(next_);
  packet.set(Packet::kFirst, next_ == task.first_packet);
  packet.set(Packet::kSolicited, request.solicited);
  packet.set(Packet::kProbe, probe_ == acknowledged_ && next_ < sent_);
  packet.extra = request.extra;
  packet.extra_word = request.extra_word;
  packet.key = request.rkey;
  packet.transfer = {request.remote_address, static_cast<uint32_t>(request.length),
                     request.remote_srq};
  packet.atomic = {request.swap_or_add, request.compare, request.masks, request.masked_size != 0};
  if (dc_) packet.dc = dc_->header;
  packet.xrc.epoch = epoch_;
  packet.xrc.epoch_start = epoch_start_;
  if (is_datagram) {
    // A Q_Key with its top bit set stands for the QP's own.
    packet.key = request.qkey >> 31 ? qp_.attributes().qkey : request.qkey;
    packet.grh.payload_length = datagram_length(packet, request.length);
  }
  return packet;
}

Network::Lane Requester::open_lane(const Packet& packet, uint32_t wanted) {
  Engine& engine = qp_.engine();
  if (relay_ != MemberId::None) wanted = std::min(wanted, packet.mtu());
  const auto when_full =
      qp_.service() == Service::Ud ? Fabric::WhenFull::KeepIfStopped : Fabric::WhenFull::Refuse;
  const Network::Lane lane = engine.network.open(engine.fabric.owner_of(packet.destination_qp),
                                                 wanted, packet.mtu(), when_full);
  if (lane.state == LaneState::Full) engine.scheduler.retry_often(qp_);
  return lane;
}

void Requester::transmit(const Network::Lane& lane, Packet& packet, Payload& payload,
                         uint32_t packets) {
  Task& task = *cursor_;
  if (!std::exchange(task.started, true) && fetches(task.request.operation)) ++reads_in_flight_;
  next_ += packets;
  sent_ = std::max(sent_, next_);
  if (next_ == task.end_packet) ++cursor_;
  if (!is_reliable(qp_.service())) acknowledged_ = next_;
  if (qp_.service() == Service::Ud) stamp_departure(task);

  Engine& engine = qp_.engine();
  qp_.note_sent(packet, payload);
  if (qp_.service() == Service::Ud && packet.destination_qp == kMulticastQp) {
    if (qp_.adapter().port_is_up) engine.multicast.send(packet, payload);
  } else if (lane.state == LaneState::Gone) {
    const bool existed = engine.fabric.owner_of(packet.destination_qp) != MemberId::None;
    on_dropped(packet.psn, existed ? DropReason::PeerDead : DropReason::NoSuchQp, 0);
  } else {
    const uint64_t revision = engine.revision;
    qp_.check_intact(engine.network.send(lane, packet, payload));
    if (qp_.service() == Service::Rc && qp_.state() == IBV_QPS_RTS && acknowledged_ == sent_) {
      shortcut_.open(revision);
    }
  }
}

void Requester::stamp_departure(Task& task) const {
  const QpConfig& config = qp_.config();
  if (task.request.signaled) task.timestamp = config.send_cq->stamp(config.real_time_timestamps);
}

uint32_t Requester::send_request(Task& task) {
  Packet packet = make_request(task);
  const Network::Lane lane = open_lane(packet, 0);
  if (lane.state == LaneState::Full) return 0;

  // A READ that is sent again asks only for what is missing.
  const uint64_t offset = (next_ - task.first_packet) << packet.mtu_log2;
  packet.transfer.address += offset;
  packet.transfer.length -= offset;
  packet.set(Packet::kFirst);
  packet.set(Packet::kLast);
  Payload none;
  transmit(lane, packet, none, task.end_packet - next_);
  return 1;
}

uint32_t Requester::send_data(Task& task) {
  Packet packet = make_request(task);
  const uint64_t offset = (next_ - task.first_packet) << packet.mtu_log2;
  const uint32_t remaining = task.request.length - offset;
  const Network::Lane lane = open_lane(packet, remaining);
  if (lane.state == LaneState::Full) return 0;

  Payload payload;
  if (Verdict verdict = buffers_of(task, 0).map(offset, lane.capacity, payload)) {
    // The packets before the bad byte still go out.
    payload.truncate(payload.size() & ~(packet.mtu() - 1));
    if (payload.size() == 0) {
      fail(task, std::move(*verdict));
      return 1;
    }
  }
  packet.set(Packet::kLast, payload.size() == remaining);
  const uint32_t packets = packets_for(payload.size(), packet.mtu_log2);
  transmit(lane, packet, payload, packets);
  return packets;
}

BufferList Requester::buffers_of(const Task& task, uint32_t right) const {
  return {qp_.engine().keys, qp_.key_user(), right, task.request.segments, task.request.wqe()};
}

void Requester::fail(Task& task, Violation violation, std::optional<Syndrome> syndrome) {
  if (task.fault) return;
  task.syndrome = syndrome.value_or(info(violation.rule).syndrome);
  task.fault = std::move(violation);
}

bool Requester::is_finished(const Task& task) const {
  return task.started && !task.fault && acknowledged_ >= task.end_packet;
}

bool Requester::retire() {
  bool retired = false;
  while (!tasks_.empty() && is_finished(tasks_.front())) {
    complete_oldest({});
    retired = true;
  }
  if (tasks_.empty() || !tasks_.front().fault || flushing_) return retired;

  if (dc_ && fail_stream()) return true;
  qp_.report(*tasks_.front().fault, &tasks_.front());
  first_flush_ = tasks_.front().syndrome;
  failed_by_injection_ = tasks_.front().fault->rule == Rule::FaultInjected;
  flushing_ = true;
  qp_.enter_send_error();
  return true;
}

void Requester::complete_oldest(Syndrome syndrome) {
  const Task& task = tasks_.front();
  const WorkRequest& request = task.request;
  if (task.started && fetches(request.operation)) --reads_in_flight_;
  if (audit_.remembers_any()) audit_.release_before(task.index + 1);
  ++qp_.engine().progress;
  if (Observer* const observer = qp_.engine().observer) {
    observer->on_wqe_end(qp_, task, syndrome.status);
  }
  if (request.signaled || syndrome.status != IBV_WC_SUCCESS) write_completion(task, syndrome);
  if (cursor_ == tasks_.begin()) ++cursor_;
  TaskList& spare = qp_.engine().spare_tasks;
  spare.splice(spare.begin(), tasks_, tasks_.begin());
}

void Requester::write_completion(const Task& task, Syndrome syndrome) {
  const WorkRequest& request = task.request;
  Completion completion{.syndrome = syndrome,
                        .user_index = qp_.config().user_index,
                        .wqe_index = static_cast<uint16_t>(task.index),
                        .opcode = request.opcode,
                        .byte_count = static_cast<uint32_t>(request.length),
                        .timestamp = task.timestamp,
                        .reuses_slot = task.index >= queue_.ring.count};
  if (task.scatters_to_cqe && !completion.failed()) {
    completion.scattered = {task.answer.data(), request.length};
  }
  qp_.complete(*qp_.config().send_cq, completion);
}

void Requester::on_software_error() {
  if (queue_.ring.count == 0 || qp_.adapter().profile().family != Family::Mlx5) return;
  const Task* const oldest = oldest_unfinished();
  const uint32_t index = oldest != nullptr ? oldest->index : queue_.fetched;
  if (!first_flush_ && qp_.adapter().format.flush_limit(queue_, index) != index) {
    first_flush_ = kInterrupted;
  }
}

bool Requester::flush() {
  if (queue_.ring.count == 0) return false;
  qp_.cancel_timer();
  const bool retired = retire();
  flushing_ = true;
  // Whatever follows the first unfinished WQE is flushed, even if it has had its effect.
  acknowledged_ = 0;

  const uint32_t limit = qp_.adapter().format.flush_limit(queue_, oldest_index());
  queue_.rung = is_before(queue_.fetched, limit) ? limit : queue_.fetched;
  uint32_t flushed = 0;
  for (; flushed < kFlushesPerTurn && is_before(oldest_index(), limit); ++flushed) {
    if (tasks_.empty()) fetch();
    complete_oldest(std::exchange(first_flush_, std::nullopt).value_or(kFlushed));
  }
  // An unreliable QP can send again after this.
  if (tasks_.empty()) set_next_psn(Psn(sent_));
  return retired || flushed > 0;
}

}  // namespace hcasim::sim
