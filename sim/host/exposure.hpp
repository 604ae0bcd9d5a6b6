#pragma once

#include <bit>
#include <utility>

#include "sim/base/time.hpp"
#include "sim/host/visit_board.hpp"

// The side of a process that others visit while it is stopped. Only `open` allocates.

namespace hcasim::sim {

struct ExhibitName {
  enum class Kind : uint16_t { None, Key, Responder, Srq };

  Kind kind = Kind::None;
  uint16_t lid = 0;
  uint32_t number = 0;

  bool operator==(const ExhibitName&) const = default;
};

/// An index of plain structures in this process's own memory, which a visitor reads from outside.
/// A process has at most one.
class Exposure {
 public:
  struct Entry {
    ExhibitName name;
    Entry* next = nullptr;
    /// What points here. Null while it is not in the index.
    Entry** link = nullptr;
  };

  struct Door {
    struct State {
      /// Tells this process from a later one with its number.
      uint32_t member;
      /// How many `VisitorsKeptOut` there are.
      uint32_t closings;
      /// The ExhibitName that a `VisitorsKeptFrom` is for.
      uint64_t busy;
    };
    static constexpr uint32_t kBuckets = 4096;

    State state;
    /// Each visit sets it before all else.
    uint8_t was_visited;
    std::array<Entry*, kBuckets> buckets;
  };

  /// It is never destroyed. Null if there is no memory for it.
  static Exposure* open(VisitBoard& board, uint32_t member);
  /// The calling thread.
  static void note_device_thread();
  /// Before our seat is vacated. No visit has any effect afterwards.
  static void close();
  /// For a forked child, which has no board.
  static void forget() { current_ = nullptr; }

  static bool has_unnoticed_visit() {
    const Exposure* const self = current_;
    return self != nullptr && std::atomic_ref(self->door_->was_visited) != 0;
  }
  /// Visits overtake what lies in this process's links. Until it has read all that, this is a
  /// number that tells one stop from another, and otherwise it is 0.
  static uint32_t overtaken_in_stop() {
    const Exposure* const self = current_;
    if (self == nullptr) return 0;
    if (has_unnoticed_visit()) return self->visited_stops_ + 1;
    return self->is_overtaken_ ? self->visited_stops_ : 0;
  }
  /// Under a `VisitorsKeptOut`.
  void note_visits() {
    std::atomic_ref(door_->was_visited) = 0;
    ++visited_stops_;
    is_overtaken_ = true;
  }
  /// Returns whether they had been overtaken.
  bool note_empty_links() { return std::exchange(is_overtaken_, false); }

  /// Under a `VisitorsKeptOut`.
  void add(Entry& entry);
  static void remove(Entry& entry);

  VisitBoard& board() const { return board_; }
  uint32_t member() const { return member_; }
  VisitBoard::Desk& desk() const { return board_.desk_of(member_); }

  /// When we first called that visit off.
  struct CallOff {
    VisitBoard::Pass pass{};
    Nanos at{};
  };
  /// Returns once the visit under `pass` can change nothing more, or false after `patience`. It
  /// waits for a visitor that runs, and calls off the visit of one that does not.
  bool outlast(VisitBoard::Pass pass, Nanos patience, CallOff& call_off) const;

 private:
  friend class VisitorsKeptOut;
  friend class VisitorsKeptFrom;
  friend class AtomicVisitorsKeptOut;

  Exposure(VisitBoard& board, uint32_t member);

  /// Comes after the store that keeps later visitors away.
  void see_visitor_out(bool is_for_atomic) const {
    if (const VisitBoard::Pass pass = board_.pass; pass.thread != 0) see_out(pass, is_for_atomic);
  }
  void see_out(VisitBoard::Pass pass, bool is_for_atomic) const;

  static inline constinit std::atomic<Exposure*> current_{nullptr};

  VisitBoard& board_;
  const uint32_t member_;
  const pid_t process_;
  const uint64_t pid_namespace_;
  Door* door_ = nullptr;
  uint32_t visited_stops_ = 0;
  bool is_overtaken_ = false;
};

/// While it lasts, no visit to this process is under way. Async-signal-safe.
class VisitorsKeptOut {
 public:
  VisitorsKeptOut();
  ~VisitorsKeptOut();
  VisitorsKeptOut(const VisitorsKeptOut&) = delete;
  VisitorsKeptOut& operator=(const VisitorsKeptOut&) = delete;

 private:
  Exposure* const exposure_ = Exposure::current_;
};

/// The same for one exhibit, so that a process that stops meanwhile can be visited for its others.
/// One may exist at a time.
class VisitorsKeptFrom {
 public:
  explicit VisitorsKeptFrom(ExhibitName name) {
    if (exposure_ == nullptr) return;
    busy() = std::bit_cast<uint64_t>(name);
    exposure_->see_visitor_out(/*is_for_atomic=*/false);
  }
  ~VisitorsKeptFrom() {
    if (exposure_ != nullptr) busy().store(0, std::memory_order_release);
  }
  VisitorsKeptFrom(const VisitorsKeptFrom&) = delete;
  VisitorsKeptFrom& operator=(const VisitorsKeptFrom&) = delete;

 private:
  std::atomic_ref<uint64_t> busy() const { return std::atomic_ref(exposure_->door_->state.busy); }

  Exposure* const exposure_ = Exposure::current_;
};

/// A visitor's atomic is a read and then a write, perhaps of memory that the visited process shares
/// with this one. So none is under way anywhere while this lasts.
class AtomicVisitorsKeptOut {
 public:
  AtomicVisitorsKeptOut();
  ~AtomicVisitorsKeptOut();
  AtomicVisitorsKeptOut(const AtomicVisitorsKeptOut&) = delete;
  AtomicVisitorsKeptOut& operator=(const AtomicVisitorsKeptOut&) = delete;

 private:
  Exposure* const exposure_ = Exposure::current_;
};

/// A `View` that visitors can find, from `show` until `withdraw` or its end.
template <class View>
class Exhibit {
 public:
  /// As a visitor reads it.
  struct Shown {
    Exposure::Entry entry;
    View view;
  };

  Exhibit() = default;
  Exhibit(const Exhibit&) = delete;
  Exhibit& operator=(const Exhibit&) = delete;
  ~Exhibit() { withdraw(); }

  void show(Exposure& exposure, ExhibitName name, const View& view) {
    const VisitorsKeptOut kept_out;
    Exposure::remove(shown_.entry);
    shown_ = {{name}, view};
    exposure.add(shown_.entry);
  }
  void withdraw() {
    if (shown_.entry.link == nullptr) return;
    const VisitorsKeptOut kept_out;
    Exposure::remove(shown_.entry);
  }

  ExhibitName name() const { return shown_.entry.name; }
  /// Only while visitors are kept from it.
  View& view() { return shown_.view; }

 private:
  Shown shown_{};
};

}  // namespace hcasim::sim
