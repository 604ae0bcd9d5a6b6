#include "sim/ib/dc.hpp"

#include <algorithm>

#include "sim/ib/qp.hpp"
#include "sim/net/neighbours.hpp"

namespace hcasim::sim {
namespace {

/// The real network can make up any number of them, and none says when it has gone.
constexpr size_t kMostInitiators = 16384;

}  // namespace

DcConnections::DcConnections(Qp& target) : target_(target) {}
DcConnections::~DcConnections() = default;

void DcConnections::clear() { by_initiator_.clear(); }

void DcConnections::on_request(Packet& request, Payload& payload) {
  if (request.dc.access_key != target_.options().dc_key) {
    ++key_violations_;
    if (std::exchange(is_armed_, false)) target_.config().events->on_key_violation();
    return target_.transport().drop(request, DropReason::WrongDcKey);
  }
  if (request.source_lid == kWireLid && by_initiator_.size() >= kMostInitiators && !find(request)) {
    return target_.transport().drop(request, DropReason::Overfull);
  }
  // On a real network, a duplicate can come after its connection has ended.
  const auto known = by_initiator_.find({request.source_port(), request.source_qp});
  if (known != by_initiator_.end() &&
      is_earlier_connection(request.dc.connection, known->second.number))
    return;
  responder_for(request).responder().on_request(request, payload);
}

Qp& DcConnections::responder_for(const Packet& request) {
  Connection& connection = by_initiator_[{request.source_port(), request.source_qp}];
  if (!connection.responder || connection.number != request.dc.connection) {
    if (connection.responder) connection.responder->responder().abandon();
    connection = {connect(request), request.dc.connection};
  }
  return *connection.responder;
}

Qp* DcConnections::find(const Packet& packet) const {
  const auto found = by_initiator_.find({packet.source_port(), packet.source_qp});
  return found != by_initiator_.end() ? found->second.responder.get() : nullptr;
}

Qp* DcConnections::find_current(const Packet& request) const {
  const auto found = by_initiator_.find({request.source_port(), request.source_qp});
  const bool is_current =
      found != by_initiator_.end() && found->second.number == request.dc.connection;
  return is_current ? found->second.responder.get() : nullptr;
}

std::unique_ptr<Qp> DcConnections::connect(const Packet& request) {
  QpConfig config{target_.config(), {.dc_role = DcRole::Connection}};
  config.events = this;
  auto responder = std::make_unique<Qp>(target_.transport(), config, target_.number());

  QpAttributes& attributes = responder->attributes();
  attributes = target_.attributes();
  attributes.remote_qp = request.source_qp;
  attributes.path = way_back(target_.identity(), request);
  attributes.path.service_level = request.service_level;
  responder->responder().set_expected_psn(request.dc.first_psn);
  responder->move_to(IBV_QPS_RTR);
  target_.count(QueueCounter::DcConnections);
  target_.transport().port.count(Counter::DcConnections);
  return responder;
}

bool Requester::may_address_target(const SendWqe& wqe) {
  const WorkRequest& request = wqe.request;
  QpAttributes& attributes = qp_.attributes();
  if (dc_->header.connection != 0 && request.remote_qp == attributes.remote_qp &&
      request.destination == attributes.path && request.dc_key == dc_->header.access_key &&
      request.stream == dc_->stream) {
    return true;
  }
  if (cursor_ != wqes_.begin()) return false;
  dc_->header = {request.dc_key, qp_.transport().next_dc_connection(), Psn(wqe.begin)};
  dc_->stream = request.stream;
  attributes.path = request.destination;
  attributes.remote_qp = request.remote_qp;
  return true;
}

bool Requester::fail_stream() {
  const SendWqe& wqe = wqes_.front();
  const uint16_t stream = wqe.request.stream;
  const TransportOptions& options = qp_.options();
  // A malformed WQE may not even name its stream.
  if (options.dc_streams_log2 == 0 || wqe.syndrome.status == IBV_WC_LOC_QP_OP_ERR ||
      qp_.state() != IBV_QPS_RTS) {
    return false;
  }
  if (dc_->failed_streams.contains(stream)) {
    abandon_oldest(kFlushed);
    return true;
  }
  if (dc_->failed_streams.size() + 1 >= size_t{1} << options.dc_failed_streams_log2) return false;

  dc_->failed_streams.insert(stream);
  qp_.report(*wqe.fault, &wqe);
  abandon_oldest(wqe.syndrome);
  while (!wqes_.empty() && wqes_.front().request.stream == stream) abandon_oldest(kFlushed);
  return true;
}

void Requester::abandon_oldest(Syndrome syndrome) {
  acknowledged_ = std::max(acknowledged_, wqes_.front().end);
  sent_ = std::max(sent_, acknowledged_);
  complete_oldest(syndrome);
  dc_->header.connection = 0;
  fences_.reset();
  retries_ = rnr_retries_ = 0;
  waits_after_rnr_ = peer_lacks_receive_ = has_implied_nak_ = false;
  rewind();
  qp_.run_soon();
}

}  // namespace hcasim::sim
