#pragma once

#include <string>
#include <vector>

namespace hcasim::cli {

/// The options as they were typed; empty if not given.
struct DecodeRequest {
  std::string family;
  std::string qp_type;
  std::string byte_order;
  std::string cqe_size;
  std::vector<std::string> operands;
};

/// `hcasim decode`. Returns the exit status.
int decode_dump(const DecodeRequest& request);

}  // namespace hcasim::cli
