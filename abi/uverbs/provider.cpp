#include "abi/uverbs/provider.hpp"

#include <pthread.h>

#include "abi/runtime/wrapped.hpp"
#include "abi/uverbs/context.hpp"
#include "abi/uverbs/ring_allocator.hpp"

namespace hcasim::abi {
namespace {

using Visit = Runtime::Visit;

/// Disabling cancellation is not enough: glibc acts on an asynchronous one that is already on its
/// way. This is no guard object, since the cancellation must not then begin in a destructor.
template <class Body>
bool with_deferred_cancellation(Body body) {
  int type = 0;
  pthread_setcanceltype(PTHREAD_CANCEL_DEFERRED, &type);
  const bool result = body();
  pthread_setcanceltype(type, nullptr);
  return result;
}

bool assist(Visit visit) {
  return with_deferred_cancellation([visit] {
    Simulator* const simulator = Simulator::current();
    return simulator != nullptr && simulator->threaded().assist(visit);
  });
}

/// Calls `tell` with our side of `qp`'s context, if this thread may enter it.
template <class Tell>
void tell_of_post(const ibv_qp& qp, Tell tell) {
  with_deferred_cancellation([&]() noexcept {
    try {
      const auto context = OwnWork::in_progress() ? nullptr : our_side_of(qp.context);
      if (context) tell(*context);
      return true;
    } catch (const std::bad_alloc&) {
      return false;
    }
  });
}

void tell_of_refusal(const ibv_qp& verbs_qp, int status, bool took_any) {
  tell_of_post(verbs_qp, [&](Context& context) {
    const Runtime::Session session(context.runtime());
    sim::Qp* const qp = context.engine().qps.find(verbs_qp.qp_num);
    if (qp == nullptr || qp->config().uar == nullptr) return;
    // libmlx5 may have rung with the head of the refused WQE, which it had not yet written.
    if (took_any) qp->config().uar->assume_rung();
    if (status == ENOMEM) qp->requester().audit().on_post_refused();
    context.engine().scheduler.run_soon(*qp);
  });
}

// A poll helps only when it finds nothing, so the program gets to repost its receives in between.
[[gnu::noinline]] int poll_cq(int (*real)(ibv_cq*, int, ibv_wc*), ibv_cq* cq, int room,
                              ibv_wc* wc) {
  const int found = real(cq, room, wc);
  return found == 0 && assist(Visit::PolledInVain) ? real(cq, room, wc) : found;
}

[[gnu::noinline]] int start_poll(int (*real)(ibv_cq_ex*, ibv_poll_cq_attr*), ibv_cq_ex* cq,
                                 ibv_poll_cq_attr* attributes) {
  const int status = real(cq, attributes);
  return status == ENOENT && assist(Visit::PolledInVain) ? real(cq, attributes) : status;
}

[[gnu::noinline]] int post_send(int (*real)(ibv_qp*, ibv_send_wr*, ibv_send_wr**), ibv_qp* qp,
                                ibv_send_wr* first, ibv_send_wr** refused) {
  const int status = real(qp, first, refused);
  if (status == 0) {
    assist(Visit::Posted);
  } else {
    tell_of_refusal(*qp, status, *refused != first);
  }
  return status;
}

[[gnu::noinline]] int post_send_in_manual_mode(int (*real)(ibv_qp*, ibv_send_wr*, ibv_send_wr**),
                                               ibv_qp* qp, ibv_send_wr* first,
                                               ibv_send_wr** refused) {
  const int status = real(qp, first, refused);
  if (status == 0) {
    tell_of_post(*qp, [](Context& context) { context.runtime().notice_post(); });
  } else {
    tell_of_refusal(*qp, status, *refused != first);
  }
  return status;
}

[[gnu::noinline]] int req_notify_cq(int (*real)(ibv_cq*, int), ibv_cq* cq, int solicited_only) {
  const int status = real(cq, solicited_only);
  assist(Visit::Armed);
  return status;
}

[[gnu::noinline]] ibv_cq_ex* create_polled_cq(ibv_cq_ex* (*real)(ibv_context*,
                                                                 ibv_cq_init_attr_ex*),
                                              ibv_context* context,
                                              ibv_cq_init_attr_ex* attributes) {
  ibv_cq_ex* const cq = real(context, attributes);
  if (cq != nullptr) Wrapped<start_poll>::wrap(cq->start_poll);
  return cq;
}

[[gnu::noinline]] int query_rt_values(int (*real)(ibv_context*, ibv_values_ex*),
                                      ibv_context* context, ibv_values_ex* values) {
  if (const auto ours = our_side_of(context)) ours->vendor().clock().refresh_counter();
  return real(context, values);
}

}  // namespace

std::shared_ptr<Context> our_side_of(ibv_context* context) {
  return std::dynamic_pointer_cast<Context>(find_descriptor(context->cmd_fd));
}

void Provider::adopt(const Context& ours) const {
  if (context == nullptr) return;
  if (ours.runtime().mode() == Runtime::Mode::Manual) {
    Wrapped<post_send_in_manual_mode>::wrap(context->context.ops.post_send);
  } else {
    Wrapped<poll_cq>::wrap(context->context.ops.poll_cq);
    Wrapped<post_send>::wrap(context->context.ops.post_send);
    Wrapped<req_notify_cq>::wrap(context->context.ops.req_notify_cq);
    Wrapped<create_polled_cq>::wrap(context->create_cq_ex);
  }
  Wrapped<query_rt_values>::wrap(context->query_rt_values);
  if (set_context_attr != nullptr) offer_ring_allocator(ours, &context->context);
}

}  // namespace hcasim::abi
