#pragma once

#include <functional>

#include "tests/e2e/cm/peer.hpp"
#include "tests/sim/fabric/child.hpp"

namespace hcasim::test {

/// A process of host number `host`. It has librdmacm afresh if the test's own never uses that.
inline Child on_host(int host, const std::function<void(Channel&)>& body) {
  return Child([&](Channel& test) {
    use_all_adapters(host);
    body(test);
  });
}

}  // namespace hcasim::test
