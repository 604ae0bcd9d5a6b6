#pragma once

// Who sits where: the members' kinds, settings and links.

#include <map>

#include "tests/e2e/soak/board.hpp"
#include "tests/process/process.hpp"

namespace hcasim::test::soak {

/// Seats with verbs on one fabric come first, then those with DPDK on the same fabric. The rest are
/// in sites, each a host on a fabric of its own, which reach each other only over UDP.
inline constexpr uint32_t kFirstDpdkSeat = 48;
inline constexpr uint32_t kFirstSiteSeat = 52;
inline constexpr uint32_t kSeatsPerSite = 4;
inline constexpr uint32_t kSites = (kSeats - kFirstSiteSeat) / kSeatsPerSite;

inline bool is_dpdk(uint32_t seat) { return seat >= kFirstDpdkSeat && seat < kFirstSiteSeat; }
inline bool is_in_site(uint32_t seat) { return seat >= kFirstSiteSeat; }
inline uint32_t site_of(uint32_t seat) { return (seat - kFirstSiteSeat) / kSeatsPerSite; }
inline uint32_t seat_in(uint32_t site, uint32_t place) {
  return kFirstSiteSeat + site % kSites * kSeatsPerSite + place % kSeatsPerSite;
}

/// These are never killed, so that a leak has time to grow. Nor is the gateway of site 0.
bool is_survivor(uint32_t seat);
bool has_launcher(uint32_t seat);

void add_links(Board& board);

/// A site that has been wiped out comes back at another address, since its new fabric gives out the
/// same QP numbers, and packets for the old ones are still being sent.
std::string site_address(uint32_t site, uint32_t wipes);

struct Command {
  Arguments words;
  std::map<std::string, std::string> variables;
};

/// `wipes` are those of the seat's site, if it has one.
Command command_for(uint32_t seat, uint32_t wipes, uint32_t seed);

}  // namespace hcasim::test::soak
