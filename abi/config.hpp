#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sim/base/profile.hpp"
#include "sim/base/result.hpp"

namespace hcasim::abi {

/// What the HCASIM_* variables ask for. The launcher's options set the same variables.
struct Config {
  std::vector<const sim::Profile*> devices;
  std::string fabric;
  std::string host;
  /// 32 or 64, like the mlx4_core parameter enable_64b_cqe_eqe.
  uint32_t mlx4_cqe_size = 64;
  /// Hands libmlx5 a fixed set of UARs when it opens the device, as Linux before 5.7 did.
  bool mlx5_static_uars = false;

  static Result<Config> from_environment();
};

}  // namespace hcasim::abi
