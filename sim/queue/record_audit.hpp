#pragma once

#include <optional>

#include "sim/format/format.hpp"
#include "sim/queue/lateness.hpp"

namespace hcasim::sim {

class WorkQueues;

/// Judges the mlx5 doorbells that reach past their record. To save time, a program may ring first,
/// if it then writes the record and rings again. So such a doorbell is a mistake only once it is
/// clear that the second one does not come.
class RecordAudit {
 public:
  RecordAudit(WorkQueues& owner, SendRing& queue) : owner_(owner), queue_(queue) {}

  /// After the queue has followed it. Without `doorbell` it was a sweep, and without `ringer`
  /// other doorbells may have gone unseen.
  void on_doorbell(const Doorbell* doorbell, const Ringer* ringer, bool has_announced);
  /// The queue follows only its record then.
  void on_doorbell_in_error(const Doorbell* doorbell);
  /// What is wrong with the record has been reported, and explains all that follows.
  void excuse();
  /// Every Watchdog::kPeriod.
  /// Returns whether a record is still owed.
  bool watch();
  /// Also forgets all.
  void end();
  void mark(Snapshot& snapshot) { snapshot.keep(debt_, is_excused_); }

 private:
  struct Early {
    uint16_t reach;
    uint16_t record;
    pid_t thread;
    StackId stack;
  };
  /// The early doorbells that have not been repeated.
  struct Debt {
    Early oldest;
    Early newest;
    uint8_t watches = 0;
    /// How often the thread has raised the record and gone on to its next early doorbell.
    uint8_t omissions = 0;
  };

  bool is_recorded(const Early& early) const;
  void add(const Ringer* ringer);
  void report();

  WorkQueues& owner_;
  SendRing& queue_;
  std::optional<Debt> debt_;
  bool is_excused_ = false;
};

}  // namespace hcasim::sim
