#pragma once

#include <memory>

#include <infiniband/verbs.h>

namespace hcasim::abi {

class Context;

/// The user-space side of a context. Everything works without it, but with it rings lie in shared
/// memory, clock reads are fresh, and a thread that calls verbs helps to run the engine.
struct Provider {
  verbs_context* context = nullptr;
  /// mlx5dv_set_context_attr or mlx4dv_set_context_attr.
  void* set_context_attr = nullptr;

  /// Call once libibverbs has filled the context's function table.
  void adopt(const Context& ours) const;
};

/// Null in a forked child.
std::shared_ptr<Context> our_side_of(ibv_context* context);

}  // namespace hcasim::abi
