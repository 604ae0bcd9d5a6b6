#pragma once

#include <cstddef>
#include <string_view>

#include "tests/sim/fabric/child.hpp"
#include "tests/support/fixture.hpp"

namespace hcasim::test {

inline constexpr size_t kMiB = size_t{1} << 20;
/// What a UD receive sets aside for the global route header.
inline constexpr size_t kHeaderRoom = 40;
/// Gives up on a dead peer after two tries, which take about a second.
inline constexpr ConnectOptions kImpatient{.retry_count = 1};

/// An endpoint whose peer is in the process at the other end of `channel`. The constructor returns
/// once both are ready to send.
struct Connected : Endpoint {
  Connected(Channel& channel, std::string_view device, const EndpointOptions& options = {},
            const ConnectOptions& connection = {});

  /// WRITEs a pattern into the peer's buffer and READs it back.
  testing::AssertionResult reaches_peer(uint32_t seed);
  /// A WRITE ends in "retry exceeded".
  testing::AssertionResult finds_peer_gone();

  Address peer;
};

/// A process that connects an endpoint and leaves it to the device, until it is notified or killed.
Child passive_peer(std::string_view device, const EndpointOptions& options = {},
                   const ConnectOptions& connection = {});

}  // namespace hcasim::test
