#pragma once

// What every process of the soak does, whatever its traffic: it keeps a connection on each link of
// its seat, and accounts for all that was sent on it.

#include <functional>
#include <memory>
#include <random>

#include "tests/e2e/soak/board.hpp"

namespace hcasim::test::soak {

/// One end of one generation of a link.
struct Place {
  Board& board;
  Link& link;
  uint32_t side;
  uint32_t generation;

  End& own() const { return link.ends[side]; }
  End& peer() const { return link.ends[1 - side]; }
  /// Empty unless the peer is stopped.
  std::optional<Time> peer_resumes_at() const;
  uint32_t link_number() const { return &link - board.all_links.data(); }
  uint32_t seed_of(uint32_t end) const;
  void note_progress() const { own().last_progress = Clock::now(); }
};

/// One end of a connection. It throws at whatever must not happen.
class Traffic {
 public:
  explicit Traffic(const Place& place) : place_(place) {}
  virtual ~Traffic() = default;

  virtual Offer offer() const = 0;
  virtual void connect(const Offer& peer) = 0;

  /// Checks what has come, and keeps `delivered` and `received` up to date.
  virtual void poll() = 0;
  /// Sends as much as there is room for.
  virtual void post() = 0;
  /// Called once in each meeting, at any moment of it.
  virtual void disturb() {}
  /// Called in place of `post` at the end. True once all that it sent has arrived.
  virtual bool drain() = 0;

  virtual bool has_failed() const { return false; }
  /// Whether the peer has given it a reason to.
  virtual bool may_fail() const { return false; }
  /// Called after the peer's death until it returns true. The peer knew so many to have arrived.
  virtual bool outlive_peer(uint32_t /*delivered*/) { return true; }
  /// The last checks.
  virtual void close() {}

 protected:
  const Place place_;
};

using TrafficMaker = std::function<std::unique_ptr<Traffic>(const Place&)>;

/// Takes the seat that HCASIM_TEST_SEAT names on the board of HCASIM_TEST_BOARD, calls `open`, and
/// works until the soak is over. A failure ends the process.
void serve(const std::function<TrafficMaker(uint32_t seat)>& open);

}  // namespace hcasim::test::soak
