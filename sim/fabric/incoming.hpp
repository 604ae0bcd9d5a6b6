#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "sim/fabric/directory.hpp"
#include "sim/fabric/link_files.hpp"
#include "sim/fabric/ring.hpp"

namespace hcasim::sim::fabric {

/// The links that bring records to this member.
class Incoming {
 public:
  Incoming(Directory& directory, LinkFiles& files, MemberId self)
      : directory_(directory), files_(files), door_(directory.door_of(self)) {}

  size_t receive(Fabric::Receiver& receiver, size_t limit);
  /// Whether `receive` has something to do. May be called beside the other functions.
  bool has_news() const;
  /// Lets go of the links of members that are gone, once they have been read to the end.
  void note_departures();
  void close();

 private:
  struct Link {
    MemberId from;
    Mapping memory;
    RingReader ring;
    bool made_room = false;
    bool orphaned = false;
    bool damaged = false;
  };

  bool has_offers() const;
  void accept_offers();
  bool read_one(Link& link, Fabric::Receiver& receiver);
  void announce_room();
  void drop_finished_links();

  Directory& directory_;
  LinkFiles& files_;
  Door& door_;

  /// Held to change the list itself, and by `has_news`.
  mutable std::mutex links_mutex_;
  std::vector<Link> links_;
  size_t next_ = 0;
  bool made_room_ = false;
  bool some_are_finishing_ = false;

  std::atomic<uint32_t> offers_seen_{0};
  std::atomic<bool> closed_{false};
  /// Set while an offer cannot be accepted, as when the program has used up its descriptors.
  Nanos retry_at_{};
};

}  // namespace hcasim::sim::fabric
