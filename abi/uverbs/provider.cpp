#include "abi/uverbs/provider.hpp"

#include <pthread.h>

#include "abi/process/ample_stack.hpp"
#include "abi/runtime/other_processes.hpp"
#include "abi/runtime/provider_heap.hpp"
#include "abi/runtime/wrapped.hpp"
#include "abi/uverbs/context.hpp"
#include "abi/uverbs/objects.hpp"
#include "abi/uverbs/provider_refusals.hpp"

namespace hcasim::abi {
namespace {

using Occasion = Runtime::Occasion;

template <class Body>
bool with_deferred_cancellation(Body body) {
  const int type = defer_cancellation();
  const bool result = body();
  pthread_setcanceltype(type, nullptr);
  return result;
}

bool assist(Occasion occasion) {
  return with_deferred_cancellation([occasion] {
    Simulator* const simulator = Simulator::current();
    return simulator != nullptr &&
           on_ample_stack([&] { return simulator->threaded().assist(occasion); });
  });
}

/// Calls `body`, if this thread may enter the library.
template <class Body>
void try_to_enter(Body body) {
  with_deferred_cancellation([&]() noexcept {
    try {
      if (!ReentrancyGuard::is_held()) on_ample_stack(body);
      return true;
    } catch (const std::bad_alloc&) {
      return false;
    }
  });
}

template <class Visitor>
void visit_manual_world(Visitor visit) {
  try_to_enter([&] {
    Simulator* const simulator = Simulator::current();
    if (const auto world = simulator != nullptr ? simulator->manual() : nullptr) visit(*world);
  });
}

template <class Visitor>
void visit_senders(Context& context, const ibv_qp& verbs_qp, Visitor visit) {
  if (auto* const qp = context.adapter().queues.work_queues.find(verbs_qp.qp_num)) visit(*qp);
}

/// libmlx5 does not say which of an SRQ's QPs it has made for the commands on the tag list.
template <class Visitor>
void visit_senders(Context& context, const ibv_srq& verbs_srq, Visitor visit) {
  const auto object = context.objects().get<SrqObject>(verbs_srq.handle);
  if (!object) return;
  const sim::Srq& srq = *(*object)->srq;
  for (uint32_t cursor = 0; auto* const qp = context.adapter().queues.work_queues.next(cursor);) {
    if (qp->config().srq == &srq && srq.tags() != nullptr) visit(*qp);
  }
}

template <class Queue>
void tell_of_refusal(const Queue& queue, int status, bool took_any) {
  try_to_enter([&] {
    const std::shared_ptr<Context> context = our_side_of(queue.context);
    if (!context) return;
    const Runtime::Session session(context->runtime());
    const sim::VerbScope verb;
    visit_senders(*context, queue, [&](sim::WorkQueues& qp) {
      if (qp.config().uar == nullptr) return;
      // libmlx5 may have rung with the head of the refused WQE, which it had not yet written.
      if (took_any) qp.config().uar->assume_rung();
      if (status == ENOMEM) qp.send_queue().audit().on_post_refused();
      qp.run_soon();
    });
  });
}

template <class Queue, class Request>
[[gnu::cold]] int refuse_inherited(const Queue& queue, Request* first, Request** refused) {
  const char* const adapter = queue.context->device->name;
  if (!ReentrancyGuard::is_held()) {
    report_inherited_queue(adapter,
                           std::is_same_v<Queue, ibv_qp> ? "posts to a QP" : "posts to an SRQ");
  }
  *refused = first;
  return EACCES;
}

template <class Queue>
[[gnu::noinline]] int post_receive(int (*real)(Queue*, ibv_recv_wr*, ibv_recv_wr**), Queue* queue,
                                   ibv_recv_wr* first, ibv_recv_wr** refused) {
  if (is_inherited(queue->context->cmd_fd)) return refuse_inherited(*queue, first, refused);
  return real(queue, first, refused);
}

// A poll helps only when it finds nothing, so the program gets to repost its receives in between.
[[gnu::noinline]] int poll_cq(int (*real)(ibv_cq*, int, ibv_wc*), ibv_cq* cq, int room,
                              ibv_wc* wc) {
  ProgramTraps::beware_of_debugger();
  const int found = real(cq, room, wc);
  return found == 0 && assist(Occasion::PolledInVain) ? real(cq, room, wc) : found;
}

[[gnu::noinline]] int start_poll(int (*real)(ibv_cq_ex*, ibv_poll_cq_attr*), ibv_cq_ex* cq,
                                 ibv_poll_cq_attr* attributes) {
  const int status = real(cq, attributes);
  return status == ENOENT && assist(Occasion::PolledInVain) ? real(cq, attributes) : status;
}

// These two also serve for the commands on an SRQ's tag list, which go to a send queue.
template <class Queue, class Request>
[[gnu::noinline]] int post_send(int (*real)(Queue*, Request*, Request**), Queue* queue,
                                Request* first, Request** refused) {
  if (is_inherited(queue->context->cmd_fd)) return refuse_inherited(*queue, first, refused);
  ProgramTraps::beware_of_debugger();
  ProgramTraps::is_posting = true;
  const int status = real(queue, first, refused);
  ProgramTraps::is_posting = false;
  if (status == 0) {
    assist(Occasion::Posted);
  } else {
    tell_of_refusal(*queue, status, *refused != first);
  }
  return status;
}

template <class Queue, class Request>
[[gnu::noinline]] int post_send_in_manual_mode(int (*real)(Queue*, Request*, Request**),
                                               Queue* queue, Request* first, Request** refused) {
  if (is_inherited(queue->context->cmd_fd)) return refuse_inherited(*queue, first, refused);
  ProgramTraps::is_posting = true;
  const int status = real(queue, first, refused);
  ProgramTraps::is_posting = false;
  if (status == 0) {
    visit_manual_world([](ManualWorld& world) { world.runtime().notice_post(); });
  } else {
    tell_of_refusal(*queue, status, *refused != first);
  }
  return status;
}

/// So that a loop around a poll ends while fuzzing.
void step_after_vain_poll() {
  visit_manual_world([](ManualWorld& world) { world.step(); });
}

[[gnu::noinline]] int poll_cq_while_fuzzing(int (*real)(ibv_cq*, int, ibv_wc*), ibv_cq* cq,
                                            int room, ibv_wc* wc) {
  const int found = real(cq, room, wc);
  if (found != 0) return found;
  step_after_vain_poll();
  return real(cq, room, wc);
}

[[gnu::noinline]] int start_poll_while_fuzzing(int (*real)(ibv_cq_ex*, ibv_poll_cq_attr*),
                                               ibv_cq_ex* cq, ibv_poll_cq_attr* attributes) {
  const int status = real(cq, attributes);
  if (status != ENOENT) return status;
  step_after_vain_poll();
  return real(cq, attributes);
}

[[gnu::noinline]] int req_notify_cq(int (*real)(ibv_cq*, int), ibv_cq* cq, int solicited_only) {
  const int status = real(cq, solicited_only);
  assist(Occasion::Armed);
  return status;
}

template <auto StartPoll>
[[gnu::noinline]] ibv_cq_ex* create_polled_cq(ibv_cq_ex* (*real)(ibv_context*,
                                                                 ibv_cq_init_attr_ex*),
                                              ibv_context* context,
                                              ibv_cq_init_attr_ex* attributes) {
  ibv_cq_ex* const cq = real(context, attributes);
  if (cq != nullptr) Wrapped<StartPoll>::wrap(cq->start_poll);
  return cq;
}

[[gnu::noinline]] int query_rt_values(int (*real)(ibv_context*, ibv_values_ex*),
                                      ibv_context* context, ibv_values_ex* values) {
  if (const auto ours = our_side_of(context)) ours->vendor().clock().refresh_counter();
  return real(context, values);
}

void prepare_for_fuzzing(verbs_context& context) {
  const auto* const function = reinterpret_cast<const void*>(context.context.ops.poll_cq);
  if (const Status followed = provider_heap::follow(function); !followed) {
    print_error(
        text("hcasim_rewind will not restore the state of the provider, since {}; so post "
             "and poll by direct verbs alone",
             followed.error().why));
  }
  Wrapped<poll_cq_while_fuzzing, 8>::wrap(context.context.ops.poll_cq);
  Wrapped<create_polled_cq<start_poll_while_fuzzing>, 8>::wrap(context.create_cq_ex);
}

}  // namespace

std::shared_ptr<Context> our_side_of(ibv_context* context) {
  return std::dynamic_pointer_cast<Context>(find_descriptor(context->cmd_fd));
}

void Provider::adopt(const Context& ours) const {
  if (context == nullptr) return;
  wrap_control_verbs(*context);
  ProgramTraps::note_provider(set_context_attr);
  if (ours.runtime().mode() == Runtime::Mode::Manual) {
    if (ours.runtime().simulator().manual()->fuzzing() != nullptr) prepare_for_fuzzing(*context);
    Wrapped<post_send_in_manual_mode<ibv_qp, ibv_send_wr>>::wrap(context->context.ops.post_send);
    Wrapped<post_send_in_manual_mode<ibv_srq, ibv_ops_wr>, 8>::wrap(context->post_srq_ops);
  } else {
    Wrapped<poll_cq>::wrap(context->context.ops.poll_cq);
    Wrapped<post_send<ibv_qp, ibv_send_wr>>::wrap(context->context.ops.post_send);
    Wrapped<post_send<ibv_srq, ibv_ops_wr>, 8>::wrap(context->post_srq_ops);
    Wrapped<req_notify_cq>::wrap(context->context.ops.req_notify_cq);
    Wrapped<create_polled_cq<start_poll>>::wrap(context->create_cq_ex);
  }
  Wrapped<post_receive<ibv_qp>, 8>::wrap(context->context.ops.post_recv);
  Wrapped<post_receive<ibv_srq>, 8>::wrap(context->context.ops.post_srq_recv);
  Wrapped<query_rt_values>::wrap(context->query_rt_values);
  if (set_context_attr != nullptr) offer_ring_allocator(ours, &context->context);
}

void note_clock_reader(ibv_context* context) {
  try_to_enter([&] {
    const std::shared_ptr<Context> ours = our_side_of(context);
    if (!ours) return;
    const Runtime::Session session(ours->runtime(), std::defer_lock);
    ours->runtime().thread().note_clock_reader();
  });
}

}  // namespace hcasim::abi
