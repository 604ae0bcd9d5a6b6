#pragma once

#include <array>
#include <list>

#include "sim/format/work_request.hpp"

namespace hcasim::sim {

/// The most data that a CQE can carry.
using CqeData = std::array<std::byte, 64>;

/// A send WQE between its fetch and its completion.
struct Task {
  WorkRequest request;
  uint32_t index = 0;

  /// Its packets, as counts whose low 24 bits are PSNs.
  uint64_t first_packet = 0;
  uint64_t end_packet = 0;
  bool started = false;
  /// Of a datagram or a frame: when it left. Otherwise 0.
  uint64_t timestamp = 0;

  /// Set once the WQE is known to fail, which it does when all before it have completed.
  Verdict fault;
  Syndrome syndrome;

  /// The answer to a READ or atomic, if it goes into the CQE.
  bool scatters_to_cqe = false;
  CqeData answer;
};

/// Tasks move between lists without allocating.
using TaskList = std::list<Task>;

}  // namespace hcasim::sim
