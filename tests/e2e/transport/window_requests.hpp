#pragma once

// Binding and invalidating memory windows, through verbs or by hand as the endpoint's path says.

#include "tests/support/endpoint.hpp"

namespace hcasim::test {

/// Binds with the next key, which `window` holds afterwards. A length of 0 unbinds a type 1 window.
Completion bind(Endpoint& owner, Path path, ibv_mw* window, const ibv_mw_bind_info& range);
Completion invalidate(Endpoint& owner, Path path, uint32_t key);

}  // namespace hcasim::test
