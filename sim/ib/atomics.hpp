#pragma once

#include <array>

#include "sim/memory/payload.hpp"
#include "sim/net/packet.hpp"

namespace hcasim::sim {

/// The value that an atomic found, as it lands in the requester's buffer: 8 bytes in host order,
/// or 4 bytes big-endian.
struct AtomicAnswer {
  std::array<std::byte, sizeof(uint64_t)> bytes{};
  uint8_t size = 0;
};

/// What the atomic leaves of a word of 4 or 8 bytes.
uint64_t atomic_result(const Packet& request, uint64_t original);
AtomicAnswer answer_with(uint64_t original, size_t size);

/// `target` holds 4 or 8 bytes. False if they have been unmapped.
bool apply_atomic(const Packet& request, const Payload& target, AtomicAnswer& answer);

}  // namespace hcasim::sim
