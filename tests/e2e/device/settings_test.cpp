// Settings are read once in a process, so each of these runs other tests of this program anew.

#include <gmock/gmock.h>

#include "tests/support/fixture.hpp"

namespace hcasim::test {
namespace {

void expect_to_pass(const std::string& filter, const Environment& settings) {
  const Outcome outcome = run({"/proc/self/exe", "--gtest_filter=" + filter}, settings);
  EXPECT_TRUE(outcome.succeeded()) << outcome;
  EXPECT_THAT(outcome.out, testing::HasSubstr("[       OK ]"));
}

TEST(Settings, Mlx4WithCqesOf32Bytes) {
  expect_to_pass(
      "*Operations.*/mlx4*:Cqes.*/mlx4*:Laps.Small*/mlx4*:CqEvents.*/mlx4*:"
      "Errors.Successes*/mlx4*:Timestamps.*/mlx4*",
      {{"HCASIM_MLX4_CQE_SIZE", "32"}});
}

TEST(Settings, Mlx5WithCqesOf128Bytes) {
  expect_to_pass("Operations.*/mlx5*:Laps.Small*/mlx5*:Errors.Successes*/mlx5*:Timestamps.*/mlx5*",
                 {{"MLX5_CQE_SIZE", "128"}});
}

TEST(Settings, Mlx5WithStaticUars) {
  expect_to_pass(
      "Uars.*:Doorbells.*/mlx5*:ManyQps.*/mlx5*:SharedRegisters.*/mlx5*:CqEvents.*/mlx5*",
      {{"HCASIM_MLX5_UARS", "static"}});
}

TEST(Settings, Mlx5WithoutBlueFlame) {
  expect_to_pass("Doorbells.*/mlx5*:ManyQps.*/mlx5*", {{"MLX5_SHUT_UP_BF", "1"}});
}

TEST(Settings, Mlx5WithWqeSignatures) {
  expect_to_pass("Operations.*/mlx5_0_verbs", {{"MLX5_QP_SIGNATURE", "1"}});
}

}  // namespace
}  // namespace hcasim::test
