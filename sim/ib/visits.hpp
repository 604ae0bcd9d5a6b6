#pragma once

#include <bitset>
#include <vector>

#include "sim/base/scheduler.hpp"
#include "sim/host/visit.hpp"
#include "sim/ib/shown_responder.hpp"
#include "sim/net/network.hpp"

namespace hcasim::sim {

class Requester;

/// A real adapter answers for a process that is stopped, and ours stops with it. So a requester
/// that waits for one does the responder's work itself, in that process's memory. It does only what
/// succeeds and gives no CQE there. All else waits until the process resumes.
class Visits final : Job {
 public:
  /// The most data of one visit, for which the visited process may have to wait.
  static constexpr uint32_t kLongestRun = 128 << 10;

  /// Why a request to a stopped process waits.
  enum class Hindrance : uint8_t {
    None,
    IsRunning,
    Unseen,
    NoRight,
    Busy,
    NeedsReceive,
    OtherService,
    OwnBuffers,
    NotConnected,
    OtherPsn,
    Relayed,
    QpRefuses,
    KeyRefuses,
    OddMemory,
    Count
  };

  enum class Purpose : uint8_t {
    /// Only sets the epoch, if the request could be executed.
    TakeOver,
    Execute,
  };

  struct Errand {
    Purpose purpose;
    const Packet& request;
    const Payload& data;
    /// How many packets from the request's on have ever been sent.
    uint64_t sent;
    /// How many READs and atomics a link could have brought at once.
    uint32_t fetches;
  };

  Visits(Exposure& exposure, Network& network, Scheduler& scheduler, WriteLog& writes);
  ~Visits();

  Exposure& exposure() const { return exposure_; }

  // As the one that is visited.
  void add(ShownResponder& responder) { shown_.push_back(responder); }
  /// Before anything else looks at a responder.
  void follow() {
    if (Exposure::has_unnoticed_visit()) follow_all();
  }
  /// After a step that has left nothing on its way to this process.
  void note_empty_links() {
    if (exposure_.note_empty_links()) release_held_sends();
  }

  // As a visitor.
  /// Until all its WQEs have completed.
  void watch(Requester& requester);
  /// None if that member is stopped.
  Hindrance look_at(MemberId member) const;
  /// With no hindrance, `answer` and `answer_data` are what the responder would have sent first,
  /// and hold until the next call.
  Hindrance execute(const Errand& errand, Packet& answer, Payload& answer_data);
  /// Null if that has been told before.
  const char* explain_once(Hindrance hindrance);

 private:
  void follow_all();
  void release_held_sends();
  void on_timer() override;

  Exposure& exposure_;
  Network& network_;
  Scheduler& scheduler_;
  WriteLog& writes_;
  List<ShownResponder> shown_;
  List<Requester, Visits> watched_;
  Nanos period_{};
  std::vector<std::byte> buffer_;
  std::bitset<static_cast<size_t>(Hindrance::Count)> explained_;
};

}  // namespace hcasim::sim
