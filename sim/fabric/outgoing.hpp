#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "sim/fabric/directory.hpp"
#include "sim/fabric/link_files.hpp"

namespace hcasim::sim::fabric {

/// The links that take records from this member to others, and the waking of their readers.
class Outgoing {
 public:
  /// How long a member that is being polled may leave a record unread before we wake it.
  static constexpr Nanos kGrace = std::chrono::microseconds(5);

  Outgoing(Directory& directory, LinkFiles& files);
  ~Outgoing();

  Fabric::Reservation reserve(MemberId to, size_t least, size_t most, Fabric::WhenFull when_full);
  void commit(size_t size);
  bool has_unread(MemberId member);
  void flush() {
    if (!unsettled_.empty()) settle_links();
  }
  /// Whether a later `flush` may have to wake somebody. May be called beside the other functions.
  bool is_holding_back() const { return holding_back_.load(std::memory_order_relaxed); }

  void note_departures();
  /// Gives kept records a moment to go out. Afterwards every member is gone.
  void close();

 private:
  struct Link;

  Link* find(MemberId member) const;
  Link* connect(MemberId member);
  void drop(std::unique_ptr<Link>& link);
  Fabric::Reservation reserve_in_backlog(Link& link, size_t least, size_t most,
                                         Fabric::WhenFull when_full);
  bool has_stopped_reading(Link& link);
  bool is_gone(Link& link);
  void unsettle(Link& link);
  void settle_links();
  void wake_if_needed(Link& link);

  Directory& directory_;
  LinkFiles& files_;
  std::array<std::unique_ptr<Link>, kMaxMembers> links_;
  /// Those with kept records, or with a reader that may need waking.
  std::vector<Link*> unsettled_;
  std::atomic<bool> holding_back_{false};

  Link* reserved_ = nullptr;
  bool reserved_in_backlog_ = false;
  alignas(8) std::array<std::byte, Fabric::kGuaranteedRecordSize> record_to_keep_{};

  bool reported_failure_ = false;
  bool closed_ = false;
};

}  // namespace hcasim::sim::fabric
