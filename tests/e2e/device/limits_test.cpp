// Going past the limits of docs/limits.md that take many objects to reach.

#include <cerrno>
#include <cstdlib>
#include <stdexcept>

#include <gmock/gmock.h>

#include "sim/fabric/shared_fabric.hpp"
#include "tests/process/temp_dir.hpp"
#include "tests/support/fixture.hpp"

namespace hcasim::test {
namespace {

std::unique_ptr<sim::SharedFabric> member_of(std::string_view fabric) {
  auto member = sim::SharedFabric::join(fabric);
  if (!member) throw std::runtime_error(member.error().why);
  return std::move(*member);
}

/// Creates objects until one is refused, which must be for lack of room. Giving one back must make
/// room for another.
template <class Create>
auto fill_up_with(Create create, size_t most = 4096) {
  std::vector<decltype(own(create()))> objects;
  objects.push_back(own(create()));
  while (auto* const object = create()) {
    objects.emplace_back(object);
    if (objects.size() > most) throw std::runtime_error("nothing is refused");
  }
  EXPECT_EQ(errno, ENOMEM);
  objects.pop_back();
  objects.push_back(own(create()));
  return objects;
}

void run_out_of_numbers(const std::string& fabric) {
  setenv("HCASIM_FABRIC", fabric.c_str(), 1);
  const Endpoint endpoint(kConnectX6);
  ibv_pd* const pd = endpoint.context().pd();
  ibv_qp_init_attr shape{.send_cq = endpoint.send_cq(),
                         .recv_cq = endpoint.receive_cq(),
                         .cap = {1, 1, 1, 1},
                         .qp_type = IBV_QPT_RC};
  char byte = 0;
  const auto create_qp = [&] { return ibv_create_qp(pd, &shape); };
  const auto create_region = [&] { return ibv_reg_mr(pd, &byte, 1, 0); };

  const auto hoarder = member_of(fabric);
  while (hoarder->claim_block()) {
  }
  const auto qps = fill_up_with(create_qp);
  const auto regions = fill_up_with(create_region);

  hoarder->leave();
  EXPECT_NE(Owned<ibv_qp>(create_qp()), nullptr);
  EXPECT_NE(Owned<ibv_mr>(create_region()), nullptr);
}

TEST(Limits, QpsAndRegionsRunOutWithTheFabricsNumbersUntilTheirOwnerLeaves) {
  // A new process on a fabric of its own, so that no other test is starved.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(
      {
        run_out_of_numbers(TempDir().name());
        std::exit(HasFailure() ? 1 : 0);
      },
      testing::ExitedWithCode(0), "");
}

// The adapter's other kinds of object are counted in the same way, and take far longer to use up.
TEST(Limits, ProtectionDomainsRunOutAtTheAdvertisedNumber) {
  const Endpoint endpoint(kConnectX3);
  ibv_context* const context = endpoint.context().get();
  ibv_device_attr device{};
  ASSERT_EQ(ibv_query_device(context, &device), 0);

  testing::internal::CaptureStderr();
  const auto domains = fill_up_with([&] { return ibv_alloc_pd(context); }, device.max_pd);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::HasSubstr("32764 such objects, which is the limit"));
  // The endpoint has one.
  EXPECT_EQ(domains.size() + 1, device.max_pd);
}

class FullFabric : public testing::Test {
 protected:
  Outcome launch() const {
    return run({HCASIM_LAUNCHER, "run", "--fabric", directory_.name(), "--", "true"});
  }

  void expect_refusal(const std::string& cause) const {
    const Outcome outcome = launch();
    EXPECT_EQ(outcome.exit_code, 125) << outcome;
    EXPECT_THAT(outcome.err, testing::HasSubstr(cause + ", which is the limit"));
  }

  TempDir directory_;
  std::unique_ptr<sim::SharedFabric> member_ = member_of(directory_.name());
};

TEST_F(FullFabric, RefusesAProcessUntilAnotherLeaves) {
  std::vector<std::unique_ptr<sim::SharedFabric>> others(255);
  for (auto& other : others) other = member_of(directory_.name());
  expect_refusal("256 processes");
  others.pop_back();
  EXPECT_TRUE(launch().succeeded());
}

TEST_F(FullFabric, RefusesAnAdapter) {
  for (int host = 0; host < 4000; ++host) {
    ASSERT_TRUE(member_->address_of(std::to_string(host), "mlx5_0"));
  }
  expect_refusal("4000 adapters");
}

}  // namespace
}  // namespace hcasim::test
