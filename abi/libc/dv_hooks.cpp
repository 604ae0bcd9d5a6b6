// The direct verbs that make queues. They go through no table that could be wrapped, and are hooked
// only to explain what the provider refuses. Also those that set the allocator of rings, and the
// one that gives out the core clock.

#include <infiniband/mlx4dv.h>
#include <infiniband/mlx5dv.h>

#include "abi/process/next.hpp"
#include "abi/uverbs/commands.hpp"
#include "abi/uverbs/context.hpp"
#include "abi/uverbs/provider.hpp"
#include "abi/uverbs/provider_refusals.hpp"

namespace {

using namespace hcasim::abi;

/// Whoever has a context has the provider loaded, though perhaps not in the global scope.
void* find_in_provider(const char* library, const char* name) {
  void* const handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return dlsym(RTLD_NEXT, name);
  void* const function = dlsym(handle, name);
  dlclose(handle);
  return function;
}

/// Of the provider's own attributes, only a work queue's have a cause that can be named.
hcasim::Status diagnose_own(const Context& /*context*/, const void* /*own*/) { return {}; }

hcasim::Status diagnose_own(const Context& context, const mlx5dv_wq_init_attr* own) {
  const bool is_striding = own != nullptr && own->comp_mask & MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ;
  if (!is_striding || context.profile().striding_receives) return {};
  return refusal(EINVAL, "a {} has no striding RQ", context.profile().name);
}

/// `asked` is what counts of the attributes, which the provider may change before it refuses them.
template <class Made, class Attributes, class Own>
Made* create(const char* library, const char* name, const Verb& verb, ibv_context* context,
             Attributes* attributes, Own* own, const Attributes asked) {
  using Function = Made*(ibv_context*, Attributes*, Own*);
  auto* const real = reinterpret_cast<Function*>(find_in_provider(library, name));
  if (real == nullptr) {
    errno = EOPNOTSUPP;
    return nullptr;
  }
  return explained(
      context, verb, [&] { return real(context, attributes, own); },
      [&](const Context& ours) -> hcasim::Status {
        HCASIM_CHECK(diagnose_own(ours, own));
        return diagnose(ours, asked);
      });
}

template <class Allocators, class Attribute>
int set_attribute(const char* library, const char* name, ibv_context* context, Attribute attribute,
                  void* value, bool is_allocator) try {
  using Function = int(ibv_context*, Attribute, void*);
  auto* const real = reinterpret_cast<Function*>(find_in_provider(library, name));
  if (real == nullptr) return EOPNOTSUPP;
  if (!is_allocator) return real(context, attribute, value);
  const auto& given = *static_cast<Allocators*>(value);
  const RingAllocator both = combine_with_ours(context, {given.alloc, given.free, given.data});
  Allocators combined{both.allocate, both.free, both.data};
  return real(context, attribute, &combined);
} catch (const std::bad_alloc&) {
  return ENOMEM;
}

constexpr const char* kLibmlx5 = "libmlx5.so.1";
constexpr const char* kLibmlx4 = "libmlx4.so.1";

}  // namespace

HCASIM_HOOK ibv_qp* mlx5dv_create_qp(ibv_context* context, ibv_qp_init_attr_ex* qp_attr,
                                     mlx5dv_qp_init_attr* mlx5_qp_attr) {
  ibv_qp_init_attr_ex asked = *qp_attr;
  constexpr uint64_t kUmrs = MLX5DV_QP_EX_WITH_MR_INTERLEAVED | MLX5DV_QP_EX_WITH_MR_LIST;
  // These take the room of a bind.
  if (mlx5_qp_attr != nullptr &&
      (mlx5_qp_attr->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS) &&
      (mlx5_qp_attr->send_ops_flags & kUmrs)) {
    asked.send_ops_flags |= IBV_QP_EX_WITH_BIND_MW;
  }
  return create<ibv_qp>(kLibmlx5, __func__, kCreateQp, context, qp_attr, mlx5_qp_attr, asked);
}

HCASIM_HOOK ibv_cq_ex* mlx5dv_create_cq(ibv_context* context, ibv_cq_init_attr_ex* cq_attr,
                                        mlx5dv_cq_init_attr* mlx5_cq_attr) {
  return create<ibv_cq_ex>(kLibmlx5, __func__, kCreateCq, context, cq_attr, mlx5_cq_attr, *cq_attr);
}

HCASIM_HOOK ibv_wq* mlx5dv_create_wq(ibv_context* context, ibv_wq_init_attr* wq_init_attr,
                                     mlx5dv_wq_init_attr* mlx5_wq_attr) {
  return create<ibv_wq>(kLibmlx5, __func__, kCreateWq, context, wq_init_attr, mlx5_wq_attr,
                        *wq_init_attr);
}

HCASIM_HOOK ibv_qp* mlx4dv_create_qp(ibv_context* context, ibv_qp_init_attr_ex* attr,
                                     mlx4dv_qp_init_attr* mlx4_qp_attr) {
  return create<ibv_qp>(kLibmlx4, __func__, kCreateQp, context, attr, mlx4_qp_attr, *attr);
}

HCASIM_HOOK int mlx5dv_query_device(ibv_context* ctx_in, mlx5dv_context* attrs_out) {
  auto* const real =
      reinterpret_cast<decltype(&mlx5dv_query_device)>(find_in_provider(kLibmlx5, __func__));
  if (real == nullptr) return EOPNOTSUPP;
  const int status = real(ctx_in, attrs_out);
  if (status == 0 && (attrs_out->comp_mask & MLX5DV_CONTEXT_MASK_HCA_CORE_CLOCK) != 0) {
    note_clock_reader(ctx_in);
  }
  return status;
}

HCASIM_HOOK int mlx5dv_set_context_attr(ibv_context* context, mlx5dv_set_ctx_attr_type type,
                                        void* attr) {
  return set_attribute<mlx5dv_ctx_allocators>(kLibmlx5, __func__, context, type, attr,
                                              type == MLX5DV_CTX_ATTR_BUF_ALLOCATORS);
}

HCASIM_HOOK int mlx4dv_set_context_attr(ibv_context* context, mlx4dv_set_ctx_attr_type attr_type,
                                        void* attr) {
  return set_attribute<mlx4dv_ctx_allocators>(kLibmlx4, __func__, context, attr_type, attr,
                                              attr_type == MLX4DV_SET_CTX_ATTR_BUF_ALLOCATORS);
}
