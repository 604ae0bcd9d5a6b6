#include "sim/queue/qp.hpp"

#include "sim/engine.hpp"
#include "sim/queue/cq.hpp"

namespace hcasim::sim {
namespace {

/// Unless the path names one, as Linux derives it: from the flow label, and that from the QPs.
uint16_t udp_port_of(const AddressVector& path, uint64_t qp, uint32_t remote_qp) {
  if (path.udp_port != 0) return path.udp_port;
  uint64_t mixed = qp * remote_qp;
  mixed ^= mixed >> 20;
  mixed ^= mixed >> 40;
  const uint32_t label = (path.flow_label != 0 ? path.flow_label : mixed) & 0xfffff;
  return 0xc000 | ((label & 0x3fff) ^ label >> 14);
}

}  // namespace

Qp::Qp(Adapter& adapter, const QpConfig& config, uint32_t borrowed_number)
    : adapter_(adapter),
      config_(config),
      number_(borrowed_number),
      requester_(*this),
      responder_(*this) {}

Qp::~Qp() {
  ++engine().revision;
  requester_.audit().on_end();
  requester_.discard_tasks();
  if (config_.uar != nullptr) config_.uar->detach(*this);
  responder_.reset();
}

Status Qp::activate() {
  HCASIM_CHECK(number_.take(engine().qps, *this));
  if (config_.send_ring.count > 0) config_.uar->attach(*this);
  open_status();
  return {};
}

void Qp::move_to(ibv_qp_state state) {
  if (state == IBV_QPS_ERR) {
    if (state_ != IBV_QPS_ERR) requester_.on_software_error();
    return enter_error();
  }
  if (state == IBV_QPS_RESET) requester_.audit().on_end();
  if (state_ == IBV_QPS_RESET && state == IBV_QPS_INIT) requester_.start();
  if (config_.dc_role == DcRole::Target) attributes_.max_responder_reads = kMaxResponderReads;
  if (state == IBV_QPS_RESET) {
    attributes_ = {};
    requester_.reset();
    responder_.reset();
  } else if (state == IBV_QPS_RTS || state == IBV_QPS_SQD) {
    engine().scheduler.run_soon(*this);
  }
  set_state(state);
}

void Qp::set_state(ibv_qp_state state) {
  ++engine().revision;
  note_state(std::exchange(state_, state) != state);
}

void Qp::enter_error() {
  set_state(IBV_QPS_ERR);
  engine().scheduler.run_soon(*this);
}

void Qp::enter_send_error() {
  if (is_reliable(service()) || state_ == IBV_QPS_ERR) return enter_error();
  set_state(IBV_QPS_SQE);
  engine().scheduler.run_soon(*this);
}

bool Qp::ring(const Doorbell* doorbell) {
  if (config_.send_ring.count == 0) return false;
  const uint32_t rung_before = requester_.rung();
  if (state_ == IBV_QPS_RTS || state_ == IBV_QPS_SQD) {
    if (requester_.follow_doorbell(doorbell)) {
      requester_.take_shortcut();
      engine().scheduler.run_soon(*this);
    }
  } else if (doorbell != nullptr && (state_ == IBV_QPS_SQE || state_ == IBV_QPS_ERR)) {
    if (!config_.has_send_record) requester_.follow_doorbell(doorbell);
    engine().scheduler.run_soon(*this);
  }
  note_doorbell(doorbell, rung_before);
  return requester_.rung() != rung_before;
}

bool Qp::run() {
  bool worked = responder_.send_replies();
  if (state_ == IBV_QPS_RTS || state_ == IBV_QPS_SQD) worked |= requester_.run();
  if (state_ == IBV_QPS_SQE || state_ == IBV_QPS_ERR) {
    bool flushed = requester_.flush();
    if (state_ == IBV_QPS_ERR) flushed |= responder_.flush();
    if (flushed) engine().scheduler.run_soon(*this);
    engine().scheduler.retry_rarely(*this);
    worked |= flushed;
  }
  requester_.publish();
  return worked;
}

void Qp::complete(Cq& cq, Completion& completion) {
  completion.qp = number();
  completion.in_real_time = config_.real_time_timestamps;
  if (completion.failed() && attributes_.counters != nullptr)
    attributes_.counters->count_error(completion);
  if (cq.push(completion) || state_ == IBV_QPS_ERR) return;
  enter_error();
  raise(IBV_EVENT_QP_FATAL);
}

void Qp::report(const Violation& violation, const Task* task) const {
  Subject subject{adapter_.identity.name, "QP", number()};
  if (task != nullptr) subject.wqe_index = task->index;
  engine().reporter.report(subject, violation, [task] {
    return task != nullptr ? describe(task->request, task->index) : "";
  });
}

void Qp::report_unmapped() const {
  report(broke(Rule::RegionUnmapped,
               "registered memory has been unmapped; it reads as zeros and writes to it are lost"));
}

Packet Qp::make_packet(PacketKind kind, const AddressVector& path, uint32_t remote_qp) const {
  Packet packet;
  packet.kind = kind;
  packet.service = service();
  packet.mtu_log2 = attributes_.mtu_log2;
  packet.service_level = path.service_level & 0xf;
  packet.source_lid = adapter_.identity.lid;
  packet.dlid = path.dlid;
  packet.source_qp = number();
  packet.destination_qp = remote_qp;
  packet.set(Packet::kInvalidPkey, attributes_.pkey_index != 0);
  if (path.global) {
    packet.set(Packet::kHasGrh);
    packet.grh = {.version_class_flow_label = GlobalRouteHeader::kVersion |
                                              uint32_t{path.traffic_class} << 20 |
                                              (path.flow_label & 0xfffff),
                  .payload_length = 0,
                  .next_header = GlobalRouteHeader::kTransportFollows,
                  .hop_limit = path.hop_limit,
                  .source_gid = adapter_.identity.gid(path.gid_index),
                  .dgid = path.dgid};
  }
  if (path.type != GidType::InfiniBand) {
    packet.roce = {.type = path.type,
                   .udp_port = udp_port_of(path, number(), remote_qp),
                   .source_mac = adapter_.identity.mac(),
                   .destination_mac = path.mac};
  }
  return packet;
}

void Qp::note_sent(const Packet& packet, const Payload& payload) const {
  if (Observer* const observer = engine().observer) {
    observer->on_packet(*this, Observer::Direction::Sent, packet, payload.size());
  }
  sim::note_sent(adapter_, packet, payload);
}

}  // namespace hcasim::sim
