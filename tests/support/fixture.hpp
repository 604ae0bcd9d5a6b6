#pragma once

//   class Writes : public DeviceTest {};
//   HCASIM_TEST_BOTH_PATHS(Writes);
//
//   TEST_P(Writes, Land) {
//     Pair pair(device(), options());
//     auto& [requester, responder] = pair;
//     requester.buffer.fill(1);
//     EXPECT_TRUE(succeeded(
//         requester.run(Request::write(requester.buffer.sge(), responder.buffer.remote()))));
//     EXPECT_TRUE(responder.buffer.holds(1));
//   }

#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

#include <gtest/gtest.h>

#include "tests/support/endpoint.hpp"
#include "tests/support/wait.hpp"

namespace hcasim::test {

struct Target {
  std::string_view device;
  Path path = Path::Verbs;
};

/// Such as mlx5_0_by_hand.
std::string name_of(const testing::TestParamInfo<Target>& info);
std::ostream& operator<<(std::ostream& stream, const Target& target);

class DeviceTest : public testing::TestWithParam<Target> {
 protected:
  static std::string_view device() { return GetParam().device; }
  static Path path() { return GetParam().path; }
  static bool is_mlx5() { return family_of(device()) == Family::Mlx5; }
  /// `base` with this test's path.
  static EndpointOptions options(EndpointOptions base = {});
};

/// A test that starts with a connected pair.
class PairTest : public DeviceTest {
 protected:
  Pair pair_{device(), options()};
  Endpoint& requester_ = pair_.requester;
  Endpoint& responder_ = pair_.responder;
  Buffer& local_ = requester_.buffer;
  Buffer& remote_ = responder_.buffer;
};

testing::AssertionResult has_status(const Completion& completion, ibv_wc_status status);
testing::AssertionResult succeeded(const Completion& completion);
/// Lets the device run, then finds both of the endpoint's CQs empty.
testing::AssertionResult stays_quiet(Endpoint& endpoint);

}  // namespace hcasim::test

#define HCASIM_TEST_ON(suite, ...) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(std::vector<Target>{__VA_ARGS__}), name_of)

// Each runs the suite on both families.
#define HCASIM_TEST_THROUGH_VERBS(suite) HCASIM_TEST_ON(suite, {kConnectX6}, {kConnectX3})
#define HCASIM_TEST_BY_HAND(suite) \
  HCASIM_TEST_ON(suite, {kConnectX6, Path::ByHand}, {kConnectX3, Path::ByHand})
#define HCASIM_TEST_BOTH_PATHS(suite)                                           \
  HCASIM_TEST_ON(suite, {kConnectX6}, {kConnectX3}, {kConnectX6, Path::ByHand}, \
                 {kConnectX3, Path::ByHand})
#define HCASIM_TEST_ON_ETHERNET(suite)                                             \
  HCASIM_TEST_ON(suite, {kEthernetX6}, {kEthernetX3}, {kEthernetX6, Path::ByHand}, \
                 {kEthernetX3, Path::ByHand})
