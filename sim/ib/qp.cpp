#include "sim/ib/qp.hpp"

#include "sim/net/neighbours.hpp"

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

std::optional<Counter> counter_of(ibv_wc_status status, bool is_send) {
  using enum Counter;
  switch (status) {
    case IBV_WC_LOC_LEN_ERR: return is_send ? SendLengthErrors : ReceiveLengthErrors;
    case IBV_WC_LOC_PROT_ERR: return is_send ? SendProtectionErrors : ReceiveProtectionErrors;
    case IBV_WC_WR_FLUSH_ERR: return is_send ? SendFlushes : ReceiveFlushes;
    default: break;
  }
  if (!is_send) return std::nullopt;
  switch (status) {
    case IBV_WC_LOC_QP_OP_ERR: return SendOperationErrors;
    case IBV_WC_MW_BIND_ERR: return BindErrors;
    case IBV_WC_BAD_RESP_ERR: return BadResponses;
    case IBV_WC_REM_INV_REQ_ERR: return RemoteInvalidRequests;
    case IBV_WC_REM_ACCESS_ERR: return RemoteAccessErrors;
    case IBV_WC_REM_OP_ERR: return RemoteOperationErrors;
    case IBV_WC_RETRY_EXC_ERR: return RetriesExceeded;
    case IBV_WC_RNR_RETRY_EXC_ERR: return RnrRetriesExceeded;
    default: return std::nullopt;
  }
}

}  // namespace

Qp::Qp(Transport& transport, const QpConfig& config, uint32_t borrowed_number)
    : WorkQueues(transport.queues, config, borrowed_number),
      transport_(&transport),
      options_(config) {
  set_port_number(identity().port_number);
}

Qp::~Qp() { responder_.reset(); }

void Qp::use_port(Transport& transport) {
  if (&transport == transport_) return;
  if (service() == Service::Xrc) transport_->xrc_relay.dismiss_stand_ins(*this);
  transport_ = &transport;
  set_port_number(identity().port_number);
}

void Qp::mark(Snapshot& snapshot) {
  WorkQueues::mark(snapshot);
  snapshot.keep(attributes_);
  requester_.mark(snapshot);
  responder_.mark(snapshot);
}

void Qp::on_transition() {
  if (state() == IBV_QPS_RESET) {
    attributes_ = {};
    requester_.reset();
    responder_.reset();
  } else if (options_.dc_role == DcRole::Target) {
    attributes_.max_responder_reads = kMaxResponderReads;
  }
  // On hardware, a connection needs nothing more of its process from here on.
  const bool has_one_peer = service() != Service::Ud && service() != Service::Dc;
  if (has_one_peer && (state() == IBV_QPS_RTR || state() == IBV_QPS_RTS)) {
    network().connect(network().destination_of(make_packet(PacketKind::Ack)));
  }
  responder_.publish();
  if (!status()) return;
  status()->peer_qp = attributes_.remote_qp;
  status()->peer_lid = attributes_.path.dlid;
}

void Qp::on_error_completion(const Completion& completion) {
  if (attributes_.counters != nullptr) attributes_.counters->count_error(completion);
  const bool is_send = completion.kind == Completion::Kind::Request;
  transport_->port.count(is_send ? Counter::SendErrors : Counter::ReceiveErrors);
  if (const auto counter = counter_of(completion.syndrome.status, is_send))
    transport_->port.count(*counter);
}

void Qp::on_wrong_signature_sent() {
  if (!attributes_.drains_on_signature_error || state() != IBV_QPS_RTS) return;
  attributes_.report_drained = true;
  move_to(IBV_QPS_SQD);
}

Verdict Qp::vet(WorkRequest& request) {
  if (request.operation == Operation::Copy && !attributes_.copies_memory) {
    return broke(Rule::WqeOpcode, "the QP was not created with MLX5DV_QP_EX_WITH_MEMCPY");
  }
  if (request.awaits_cq && !config().may_wait_for_cqs) {
    return broke(Rule::WaitCq, "the QP was not created with cd_master");
  }
  if (is_local(request.operation)) return {};
  if (request.length > uint64_t{1} << attributes_.max_message_log2) {
    return broke(Rule::MessageTooLong, "the message has {} bytes, but the QP's log_msg_max is {}",
                 request.length, attributes_.max_message_log2);
  }
  const bool names_path = service() == Service::Ud || service() == Service::Dc;
  if (names_path && !route(transport_->port, request.destination)) {
    return broke(Rule::WqeAddressVector, "the port has no GID of index {}",
                 request.destination.gid_index);
  }
  return {};
}

bool Qp::run() {
  bool worked = responder_.send_replies();
  if (is_sending()) worked |= requester_.run();
  if (has_failed()) {
    worked |= requester_.stop();
    worked |= flush();
  }
  requester_.publish();
  return worked;
}

Packet Qp::make_packet(PacketKind kind, const AddressVector& path, uint32_t remote_qp) const {
  Packet packet;
  packet.kind = kind;
  packet.service = service();
  packet.mtu_log2 = attributes_.mtu_log2;
  packet.service_level = path.service_level & 0xf;
  packet.source_lid = identity().lid;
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
                  .source_gid = identity().gid(path.gid_index),
                  .dgid = path.dgid};
  }
  if (path.type != GidType::InfiniBand) {
    packet.roce = {.type = path.type,
                   .udp_port = udp_port_of(path, number(), remote_qp),
                   .source_mac = identity().mac(),
                   .destination_mac = path.mac};
  }
  return packet;
}

}  // namespace hcasim::sim
