#pragma once

#include <optional>

#include "sim/host/exposure.hpp"

namespace hcasim::sim {

class Visit;
struct KeyUse;
struct KeyUser;

/// What a visitor needs to know of a key that can be used, and that lies in one piece.
struct KeyView {
  uint32_t key;
  uint32_t pd;
  /// Or kAnyQp.
  uint32_t qp;
  uint32_t access;
  uint64_t iova;
  uint64_t length;
  /// Where `iova` lies: in `next_key`, or if that is 0 in the process.
  uint64_t target;
  uint32_t next_key;
  bool is_window;
  /// Pin::disturbance, or null.
  const void* disturbance;
};

/// Where all of the range lies in the visited process, by the keys of its adapter at `lid`. Empty
/// if they refuse it, and also if that takes the process's own device to tell.
std::optional<uintptr_t> resolve_in(Visit& visit, uint16_t lid, const KeyUser& user, KeyUse use);

}  // namespace hcasim::sim
