#pragma once

#include <hcasim/fuzz.h>

#include "abi/api/boundary.hpp"
#include "sim/format/completion.hpp"

// Translates between the terms of hcasim/fuzz.h, which are those of verbs, and the device's.

namespace hcasim::abi {

/// The pointer in the Result of `body`, or null with the last error set.
template <class Body>
auto pointer_or_null(Body body) noexcept {
  std::remove_reference_t<decltype(*body())> pointer = nullptr;
  at_api_boundary([&]() -> Status {
    HCASIM_TRY(value, body());
    pointer = value;
    return {};
  });
  return pointer;
}

inline Bytes bytes_at(const void* start, size_t size) {
  return {static_cast<const std::byte*>(start), start != nullptr ? size : 0};
}

Result<sim::Family> family_of(hcasim_family family);
Result<sim::Service> service_of(sim::Family family, ibv_qp_type type);

/// Points into `detail`.
hcasim_violation violation_of(sim::Rule rule, const std::string& detail);
ibv_wr_opcode opcode_of(const sim::WorkRequest& request);
ibv_wc work_completion_of(const sim::Completion& completion);

}  // namespace hcasim::abi
