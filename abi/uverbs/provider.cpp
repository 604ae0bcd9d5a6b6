#include "abi/uverbs/provider.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include <infiniband/mlx4dv.h>
#include <infiniband/mlx5dv.h>

#include "abi/runtime/wrapped.hpp"
#include "abi/uverbs/context.hpp"

namespace hcasim::abi {
namespace {

using Visit = Runtime::Visit;

/// Of an ibv_context. Null in a forked child.
std::shared_ptr<Context> our_side_of(void* context) {
  return std::dynamic_pointer_cast<Context>(
      find_descriptor(static_cast<ibv_context*>(context)->cmd_fd));
}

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

struct Post {
  const ibv_qp& qp;
  int status;
  bool took_any;
};

/// Tells the engine of a post that was refused or, in manual mode, of any.
bool show(const Post& post) noexcept try {
  const auto context = OwnWork::in_progress() ? nullptr : our_side_of(post.qp.context);
  if (!context) return false;
  if (post.status == 0) {
    context->runtime().notice_post();
    return true;
  }
  const Runtime::Session session(context->runtime());
  sim::Qp* const qp = context->engine().qps.find(post.qp.qp_num);
  if (qp == nullptr || qp->config().uar == nullptr) return false;
  // libmlx5 may have rung with the head of the refused WQE, which it had not yet written.
  if (post.took_any) qp->config().uar->assume_rung();
  if (post.status == ENOMEM) qp->requester().audit().on_post_refused();
  context->engine().scheduler.run_soon(*qp);
  return true;
} catch (const std::bad_alloc&) {
  return false;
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
    with_deferred_cancellation([&] { return show({*qp, status, *refused != first}); });
  }
  return status;
}

[[gnu::noinline]] int post_send_in_manual_mode(int (*real)(ibv_qp*, ibv_send_wr*, ibv_send_wr**),
                                               ibv_qp* qp, ibv_send_wr* first,
                                               ibv_send_wr** refused) {
  const int status = real(qp, first, refused);
  with_deferred_cancellation([&] { return show({*qp, status, status == 0 || *refused != first}); });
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

/// libmlx5 ignores these variables once it has an allocator, so ours has to stand aside for them.
bool program_chooses_ring_memory(sim::Family family) {
  constexpr std::array kVariables{"MLX_CQ_ALLOC_TYPE", "MLX_QP_ALLOC_TYPE", "MLX_SRQ_ALLOC_TYPE",
                                  "MLX_RWQ_ALLOC_TYPE"};
  return family == sim::Family::Mlx5 &&
         std::any_of(kVariables.begin(), kVariables.end(),
                     [](const char* name) { return std::getenv(name) != nullptr; });
}

void free_ring(void* memory, void* context) {
  // A forked child still frees what it inherited, which is its parent's to give back.
  if (const auto ours = our_side_of(context)) ours->runtime().simulator().free_ring(memory);
}

void set_allocator(const Context& ours, ibv_context* context, void* (*allocate)(size_t, void*)) {
  const auto set = [&](auto attribute, auto allocators) {
    using Setter = int(ibv_context*, decltype(attribute), void*);
    reinterpret_cast<Setter*>(ours.provider().set_context_attr)(context, attribute, &allocators);
  };
  if (ours.profile().family == sim::Family::Mlx5) {
    set(MLX5DV_CTX_ATTR_BUF_ALLOCATORS, mlx5dv_ctx_allocators{allocate, free_ring, context});
  } else {
    set(MLX4DV_SET_CTX_ATTR_BUF_ALLOCATORS, mlx4dv_ctx_allocators{allocate, free_ring, context});
  }
}

void* allocate_ring(size_t size, void* context) {
  const auto ours = our_side_of(context);
  if (!ours) return nullptr;
  // A choice made since the device was opened holds from the next ring on.
  const sim::Family family = ours->profile().family;
  if (program_chooses_ring_memory(family)) {
    set_allocator(*ours, static_cast<ibv_context*>(context), nullptr);
  }
  return ours->runtime().simulator().allocate_ring(size);
}

}  // namespace

void Provider::adopt(const Context& ours) const {
  const sim::Family family = ours.profile().family;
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

  if (set_context_attr != nullptr && !program_chooses_ring_memory(family)) {
    set_allocator(ours, &context->context, allocate_ring);
  }
}

}  // namespace hcasim::abi
