#pragma once

#include <cstdlib>

#include <hcasim/gtest.hpp>

#include "tests/e2e/raw/station.hpp"
#include "tests/support/fixture.hpp"

namespace hcasim::test {

/// mlx5_0, mlx4_0, mlx5_1 and mlx4_1.
inline const int kDevicesAreChosen =
    setenv("HCASIM_DEVICES", "connectx6:eth,connectx3:eth,connectx7:eth,connectx3:eth", 1);

using Frames = std::vector<Bytes>;

/// Two ports of one family, in manual mode. The receiver has no rule yet.
class RawTest : public gtest::ManualTest, public testing::WithParamInterface<Target> {
 protected:
  static std::string_view device() { return GetParam().device; }
  static bool is_mlx5() { return family_of(device()) == Family::Mlx5; }
  static std::string_view other_device() { return is_mlx5() ? "mlx5_1" : "mlx4_1"; }

  Bytes send(const FrameParts& parts = {}) {
    Bytes frame = frame_of(parts);
    EXPECT_EQ(sender_.send(frame), IBV_WC_SUCCESS);
    return frame;
  }

  Station sender_{other_device()};
  Station receiver_{device()};
};

}  // namespace hcasim::test

#define HCASIM_TEST_ON_MLX5(suite) HCASIM_TEST_ON(suite, {kConnectX6})
#define HCASIM_TEST_ON_MLX4(suite) HCASIM_TEST_ON(suite, {kConnectX3})
