#pragma once

#include "sim/harness/endpoint.hpp"
#include "tests/fuzz/registered_memory.hpp"

namespace hcasim::fuzz {

inline constexpr uint32_t kQkey = 0x1234;
/// The group that every UD QP is attached to.
inline constexpr sim::Multicast::Group kGroup{{0xff, 1}, 0xc001};

/// Whom a WQE may name.
struct Addressee {
  uint32_t qp;
  uint32_t srq;
};

/// The next WQE of `sender`: of any opcode and mostly well formed, so that it gets far.
Buffer make_wqe(Input& input, RegisteredMemory& memory, sim::harness::Endpoint& sender,
                Addressee addressee);

}  // namespace hcasim::fuzz
