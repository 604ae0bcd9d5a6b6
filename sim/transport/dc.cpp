#include "sim/transport/dc.hpp"

#include <algorithm>

#include "sim/engine.hpp"
#include "sim/queue/qp.hpp"
#include "sim/transport/neighbours.hpp"

namespace hcasim::sim {

DcConnections::DcConnections(Qp& target) : target_(target) {}
DcConnections::~DcConnections() = default;

void DcConnections::clear() { by_initiator_.clear(); }

void DcConnections::on_request(Packet& request, Payload& payload) {
  Engine& engine = target_.engine();
  if (request.dc.access_key != target_.config().dc_key) {
    ++key_violations_;
    if (std::exchange(is_armed_, false)) target_.config().events->on_key_violation();
    return engine.network.drop(request, DropReason::WrongDcKey);
  }
  const std::pair identity{engine.fabric.owner_of(request.source_qp), request.dc.connection};
  Connection& connection = by_initiator_[request.source_qp];
  if (!connection.responder || connection.identity != identity) {
    if (connection.responder) connection.responder->responder().abandon();
    connection = {connect(request), identity};
  }
  connection.responder->responder().on_request(request, payload);
}

std::unique_ptr<Qp> DcConnections::connect(const Packet& request) {
  QpConfig config = target_.config();
  config.dc_role = DcRole::Connection;
  config.events = this;
  auto responder = std::make_unique<Qp>(target_.adapter(), config, target_.number());

  QpAttributes& attributes = responder->attributes();
  attributes = target_.attributes();
  attributes.remote_qp = request.source_qp;
  attributes.path = way_back(target_.adapter(), request);
  attributes.path.service_level = request.service_level;
  responder->responder().set_expected_psn(request.dc.first_psn);
  responder->move_to(IBV_QPS_RTR);
  target_.count(QueueCounter::DcConnections);
  return responder;
}

bool Requester::may_address_target(const Task& task) {
  const WorkRequest& request = task.request;
  QpAttributes& attributes = qp_.attributes();
  if (dc_->header.connection != 0 && request.remote_qp == attributes.remote_qp &&
      request.destination == attributes.path && request.dc_key == dc_->header.access_key &&
      request.stream == dc_->stream) {
    return true;
  }
  if (cursor_ != tasks_.begin()) return false;
  uint32_t& connections = qp_.engine().dc_connections;
  connections = std::max(connections + 1, 1U);
  dc_->header = {request.dc_key, connections, Psn(task.first_packet)};
  dc_->stream = request.stream;
  attributes.path = request.destination;
  attributes.remote_qp = request.remote_qp;
  return true;
}

bool Requester::fail_stream() {
  const Task& task = tasks_.front();
  const uint16_t stream = task.request.stream;
  const QpConfig& config = qp_.config();
  // A malformed WQE may not even name its stream.
  if (config.dc_streams_log2 == 0 || task.syndrome.status == IBV_WC_LOC_QP_OP_ERR ||
      qp_.state() != IBV_QPS_RTS) {
    return false;
  }
  if (dc_->failed_streams.contains(stream)) {
    abandon_oldest(kFlushed);
    return true;
  }
  if (dc_->failed_streams.size() + 1 >= size_t{1} << config.dc_failed_streams_log2) return false;

  dc_->failed_streams.insert(stream);
  qp_.report(*task.fault, &task);
  abandon_oldest(task.syndrome);
  while (!tasks_.empty() && tasks_.front().request.stream == stream) abandon_oldest(kFlushed);
  return true;
}

void Requester::abandon_oldest(Syndrome syndrome) {
  acknowledged_ = std::max(acknowledged_, tasks_.front().end_packet);
  sent_ = std::max(sent_, acknowledged_);
  complete_oldest(syndrome);
  dc_->header.connection = 0;
  retries_ = rnr_retries_ = 0;
  waits_after_rnr_ = peer_lacks_receive_ = false;
  rewind();
  qp_.engine().scheduler.run_soon(qp_);
}

}  // namespace hcasim::sim
