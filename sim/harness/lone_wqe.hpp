#pragma once

#include "sim/format/format.hpp"

// A send WQE that lies in no ring, as an encoder hands it over.

namespace hcasim::sim::harness {

/// Whether `wqe` has all the bytes that it claims. In a ring, the device would take stale ones.
Verdict check_complete(Bytes wqe);

/// Overwrites `request`. An mlx4 address vector may name any protection domain.
Verdict decode(Family family, WqeContext context, Bytes wqe, WorkRequest& request);

}  // namespace hcasim::sim::harness
