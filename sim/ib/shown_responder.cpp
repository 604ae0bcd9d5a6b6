#include "sim/ib/shown_responder.hpp"

#include "sim/host/heap_poison.hpp"
#include "sim/ib/qp.hpp"

namespace hcasim::sim {
namespace {

/// So many new initiators can reach a DC target during one stop.
constexpr size_t kSpareConnections = 64;

}  // namespace

void Responder::publish() {
  if (!shown_ && ShownResponder::is_wanted_for(qp_)) shown_ = std::make_unique<ShownResponder>(qp_);
  if (shown_) shown_->publish();
}

void Responder::describe(ConnectionView& view) const {
  view.expected = expected_;
  view.messages = replies_.messages();
  view.landed = landed_psn_ == expected_ ? landed_ : 0;
  view.has_message = message_.has_value();
  if (message_) view.message = *message_;
  view.is_closed = replies_.is_failing() || qp_.state() == IBV_QPS_ERR ||
                   (qp_.service() == Service::Xrc && qp_.transport().xrc_relay.has_relayed(qp_));
}

void Responder::continue_from(const ConnectionView& view) {
  if (view.expected != expected_) awaits_resend_ = false;
  expected_ = view.expected;
  message_ = view.has_message ? std::optional(view.message) : std::nullopt;
  landed_ = view.landed;
  is_catching_up_ = true;
  // The requester asks again for what it still needs.
  replies_.forget_owed();
  replies_.set_messages(view.messages);
  note_established();
}

bool ShownResponder::is_wanted_for(Qp& qp) {
  const QpAttributes& attributes = qp.attributes();
  if (qp.transport().visits == nullptr || qp.state() < IBV_QPS_RTR || qp.state() == IBV_QPS_ERR ||
      attributes.pkey_index != 0 || attributes.answers_schedule != nullptr ||
      qp.transport().find(qp.number()) != &qp) {
    return false;
  }
  if (qp.options().dc_role == DcRole::Target) return true;
  const Network& network = qp.network();
  return (qp.service() == Service::Rc || qp.config().xrc_domain != 0) &&
         attributes.path.dlid != kWireLid &&
         network.destination_of(qp.make_packet(PacketKind::Ack)) != network.fabric.self();
}

ShownResponder::ShownResponder(Qp& qp) : qp_(qp), connections_(is_dc() ? kSpareConnections : 1) {
  qp.transport().visits->add(*this);
}

bool ShownResponder::is_dc() const { return qp_.service() == Service::Dc; }

void ShownResponder::publish() {
  const VisitorsKeptOut kept_out;
  follow_visits();
  if (!is_wanted_for(qp_)) return exhibit_.withdraw();

  const QpAttributes& attributes = qp_.attributes();
  const Packet answer = qp_.make_packet(PacketKind::Ack);
  const LocalPort& port = qp_.transport().port;
  const uint32_t reads = attributes.max_responder_reads;
  if (!is_dc()) qp_.responder().describe(connections_.front());
  exhibit_.show(qp_.transport().visits->exposure(),
                name_of_responder(answer.source_lid, qp_.number()),
                {.answer = answer,
                 .grh = answer.grh,
                 .roce = answer.roce,
                 .pd = qp_.config().pd,
                 .xrc_domain = qp_.config().xrc_domain,
                 .dc_key = qp_.options().dc_key,
                 .access = attributes.access,
                 .most_fetches = reads == 0 ? 0 : std::bit_ceil(reads),
                 .takes_masked_atomics = attributes.takes_masked_atomics,
                 .adapter_lid = qp_.set().identity.lid,
                 .is_port_up = &port.is_up,
                 .port_mtu = &port.mtu,
                 .shadow_offset = shadow_offset(),
                 .connections = connections_.data(),
                 .connection_count = static_cast<uint32_t>(connections_.size())});
}

void ShownResponder::follow_visits() {
  for (size_t index = 0; index < connections_.size(); ++index) {
    ConnectionView& connection = connections_[index];
    if (!connection.is_ahead) continue;
    count(std::exchange(connection.tally, {}));
    Qp* responder = &qp_;
    if (is_dc()) {
      by_initiator_.try_emplace({connection.initiator_lid, connection.initiator_qp}, index);
      Packet request;
      request.source_lid = connection.initiator_lid;
      request.source_qp = connection.initiator_qp;
      request.dc.connection = connection.number;
      responder = qp_.responder().connections()->find_current(request);
    }
    // Otherwise the next request makes one.
    connection.is_ahead = responder == nullptr;
    if (responder != nullptr) responder->responder().continue_from(connection);
  }
  if (is_dc()) keep_spares();
}

void ShownResponder::keep_spares() {
  connections_.resize(by_initiator_.size() + kSpareConnections);
  exhibit_.view().connections = connections_.data();
  exhibit_.view().connection_count = connections_.size();
}

ConnectionView* ShownResponder::connection_of(const Packet& request) {
  if (!is_dc()) return &connections_.front();
  if (request.source_lid == kWireLid || request.source_qp == 0) return nullptr;
  const auto [known, is_new] =
      by_initiator_.try_emplace({request.source_lid, request.source_qp}, by_initiator_.size());
  if (is_new) {
    connections_[known->second] = {request.source_lid, request.source_qp};
    keep_spares();
  }
  return &connections_[known->second];
}

bool ShownResponder::admits(ConnectionView& connection, const Packet& request) {
  const bool is_same = !is_dc() || request.dc.connection == connection.number;
  if (is_same ? request.code != connection.epoch
              : is_earlier_connection(request.dc.connection, connection.number)) {
    return false;
  }
  if (is_same && connection.is_ahead) {
    qp_.responder().connections()->responder_for(request).responder().continue_from(connection);
  }
  connection.awaits_epoch = connection.is_ahead = false;
  return true;
}

void ShownResponder::show(ConnectionView& connection, const Packet& request) {
  if (!is_dc()) return qp_.responder().describe(connection);
  if (Qp* const current = qp_.responder().connections()->find_current(request)) {
    connection.number = request.dc.connection;
    current->responder().describe(connection);
  }
}

void ShownResponder::count(const ConnectionView::Tally& tally) const {
  const LocalPort& port = qp_.transport().port;
  port.count(Counter::ReceivedBytes, tally.received_bytes);
  port.count(Counter::ReceivedUnicast, tally.received_packets);
  port.count(Counter::SentBytes, tally.sent_bytes);
  port.count(Counter::SentUnicast, tally.sent_packets);
  port.count(Counter::WriteRequests, tally.writes);
  port.count(Counter::ReadRequests, tally.reads);
  port.count(Counter::AtomicRequests, tally.atomics);
  qp_.count(QueueCounter::WriteRequests, tally.writes);
  qp_.count(QueueCounter::ReadRequests, tally.reads);
  qp_.count(QueueCounter::AtomicRequests, tally.atomics);
}

}  // namespace hcasim::sim
