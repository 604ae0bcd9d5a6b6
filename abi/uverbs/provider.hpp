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

/// The program has been given the address of the context's core clock.
void note_clock_reader(ibv_context* context);

/// Has the provider put the rings and doorbell records of `context` in shared memory, unless the
/// program has chosen their memory itself.
void offer_ring_allocator(const Context& ours, ibv_context* context);

/// As mlx5dv_ctx_allocators and mlx4dv_ctx_allocators have it.
struct RingAllocator {
  void* (*allocate)(size_t size, void* data);
  void (*free)(void* memory, void* data);
  void* data;
};
/// The provider frees all rings through the last allocator that it was given. This makes one that
/// stands for the program's, but keeps our earlier rings from it.
RingAllocator combine_with_ours(ibv_context* context, const RingAllocator& programs);

}  // namespace hcasim::abi
