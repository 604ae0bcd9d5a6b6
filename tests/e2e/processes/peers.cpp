#include "tests/e2e/processes/peers.hpp"

namespace hcasim::test {

Connected::Connected(Channel& channel, std::string_view device, const EndpointOptions& options,
                     const ConnectOptions& connection)
    : Endpoint(device, options), peer(channel.trade(address())) {
  connect(peer, connection);
  channel.meet();
}

testing::AssertionResult Connected::reaches_peer(uint32_t seed) {
  constexpr size_t kLength = 5000;
  buffer.fill(seed, 0, kLength);
  post(Request::write(buffer.sge(0, kLength), peer.buffer).unsignaled());
  auto read = succeeded(run(Request::read(buffer.sge(kLength, kLength), peer.buffer)));
  if (!read || buffer.holds(seed, kLength, kLength)) return read;
  return testing::AssertionFailure() << "other bytes came back";
}

testing::AssertionResult Connected::finds_peer_gone() {
  return has_status(run(Request::write(buffer.sge(0, 8), peer.buffer)), IBV_WC_RETRY_EXC_ERR);
}

Child passive_peer(std::string_view device, const EndpointOptions& options,
                   const ConnectOptions& connection) {
  return Child([&](Channel& test) {
    const Connected endpoint(test, device, options, connection);
    test.await();
    EXPECT_TRUE(endpoint.buffer.canaries_intact());
  });
}

}  // namespace hcasim::test
