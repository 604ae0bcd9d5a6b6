#pragma once

#include <infiniband/verbs.h>

namespace hcasim::abi {

class Context;

/// Has the provider put the rings and doorbell records of `context` in shared memory, unless the
/// program has chosen their memory itself.
void offer_ring_allocator(const Context& ours, ibv_context* context);

}  // namespace hcasim::abi
