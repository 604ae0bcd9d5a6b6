#pragma once

#include <string>
#include <vector>

namespace hcasim::cli {

struct InspectRequest {
  /// Empty if not given.
  std::string fabric;
  bool json = false;
  std::vector<std::string> operands;
};

/// `hcasim inspect`. Returns the exit status.
int inspect_fabric(const InspectRequest& request);

}  // namespace hcasim::cli
