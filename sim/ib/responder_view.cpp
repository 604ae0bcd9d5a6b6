// How a responder shows itself to visitors, and takes over from them.

#include "sim/ib/qp.hpp"

namespace hcasim::sim {

void Responder::publish() {
  Visits* const visits = qp_.transport().visits;
  if (visits == nullptr || qp_.service() != Service::Rc) return;
  const QpAttributes& attributes = qp_.attributes();
  const Packet answer = qp_.make_packet(PacketKind::Ack);
  const bool is_shown = qp_.state() >= IBV_QPS_RTR && qp_.state() != IBV_QPS_ERR &&
                        attributes.pkey_index == 0 && attributes.answers_schedule == nullptr &&
                        answer.dlid != kWireLid &&
                        qp_.network().destination_of(answer) != qp_.network().fabric.self();
  if (!is_shown && !shown_) return;
  const VisitorsKeptOut kept_out;
  if (!shown_) visits->add(*(shown_ = std::make_unique<ShownResponder>(*this)));
  follow_visits();
  if (!is_shown) return shown_->exhibit.withdraw();

  const LocalPort& port = qp_.transport().port;
  const uint32_t answered = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  shown_->exhibit.show(
      visits->exposure(), name_of_responder(answer.source_lid, qp_.number()),
      {.answer = answer,
       .grh = answer.grh,
       .roce = answer.roce,
       .pd = qp_.config().pd,
       .access = attributes.access & (attributes.max_responder_reads == 0 ? ~answered : ~0U),
       .takes_masked_atomics = attributes.takes_masked_atomics,
       .adapter_lid = qp_.set().identity.lid,
       .is_port_up = &port.is_up,
       .port_mtu = &port.mtu});
  show_progress();
}

void Responder::show_progress() {
  ResponderView::Progress& progress = shown_->exhibit.view().progress;
  progress.expected = expected_;
  progress.messages = replies_.messages();
  progress.is_failing = replies_.is_failing();
  progress.has_message = message_.has_value();
  if (message_) progress.message = *message_;
}

void Responder::follow_visits() {
  ResponderView::Progress& progress = shown_->exhibit.view().progress;
  if (!std::exchange(progress.was_visited, false)) return;
  if (progress.expected != expected_) awaits_resend_ = false;
  expected_ = progress.expected;
  message_ = progress.has_message ? std::optional(progress.message) : std::nullopt;
  landed_ = 0;
  shown_->awaited_epoch = progress.epoch;
  // The requester asks again for what it still needs.
  replies_.forget_owed();
  replies_.set_messages(progress.messages);
  note_established();

  const ResponderView::Tally tally = std::exchange(progress.tally, {});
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
