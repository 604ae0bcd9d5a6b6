#include "abi/uverbs/provider.hpp"

#include <infiniband/mlx4dv.h>
#include <infiniband/mlx5dv.h>

#include "abi/runtime/wrapped.hpp"
#include "abi/uverbs/context.hpp"

namespace hcasim::abi {
namespace {

using Visit = Runtime::Visit;

bool assist(Visit visit) {
  Runtime* const runtime = Runtime::current();
  return runtime != nullptr && runtime->assist(visit);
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
  assist(Visit::Posted);
  return status;
}

[[gnu::noinline]] int req_notify_cq(int (*real)(ibv_cq*, int), ibv_cq* cq, int solicited_only) {
  const int status = real(cq, solicited_only);
  assist(Visit::Armed);
  return status;
}

[[gnu::noinline]] ibv_cq_ex* create_cq_ex(ibv_cq_ex* (*real)(ibv_context*, ibv_cq_init_attr_ex*),
                                          ibv_context* context, ibv_cq_init_attr_ex* attributes) {
  ibv_cq_ex* const cq = real(context, attributes);
  if (cq != nullptr) Wrapped<start_poll>::wrap(cq->start_poll);
  return cq;
}

[[gnu::noinline]] int query_rt_values(int (*real)(ibv_context*, ibv_values_ex*),
                                      ibv_context* context, ibv_values_ex* values) {
  if (const auto ours = std::dynamic_pointer_cast<Context>(find_descriptor(context->cmd_fd))) {
    ours->vendor().clock().refresh_counter();
  }
  return real(context, values);
}

template <class Allocators, class Attribute>
void set_allocators(const Provider& provider, Attribute attribute, Runtime& runtime) {
  Allocators allocators{
      // A forked child still frees what it inherited, which is its parent's to give back.
      .alloc = [](size_t size, void* owner) -> void* {
        return owner == Runtime::current() ? Runtime::current()->allocate_ring(size) : nullptr;
      },
      .free =
          [](void* memory, void* owner) {
            if (owner == Runtime::current()) Runtime::current()->free_ring(memory);
          },
      .data = &runtime};
  using Setter = int(ibv_context*, Attribute, void*);
  reinterpret_cast<Setter*>(provider.set_context_attr)(&provider.context->context, attribute,
                                                       &allocators);
}

}  // namespace

void Provider::adopt(Runtime& runtime, sim::Family family) const {
  if (context == nullptr) return;
  Wrapped<poll_cq>::wrap(context->context.ops.poll_cq);
  Wrapped<post_send>::wrap(context->context.ops.post_send);
  Wrapped<req_notify_cq>::wrap(context->context.ops.req_notify_cq);
  Wrapped<create_cq_ex>::wrap(context->create_cq_ex);
  Wrapped<query_rt_values>::wrap(context->query_rt_values);

  if (set_context_attr == nullptr) return;
  if (family == sim::Family::Mlx5) {
    set_allocators<mlx5dv_ctx_allocators>(*this, MLX5DV_CTX_ATTR_BUF_ALLOCATORS, runtime);
  } else {
    set_allocators<mlx4dv_ctx_allocators>(*this, MLX4DV_SET_CTX_ATTR_BUF_ALLOCATORS, runtime);
  }
}

}  // namespace hcasim::abi
