#pragma once

#include <optional>
#include <vector>

#include "sim/ib/atomics.hpp"
#include "sim/memory/keys.hpp"
#include "sim/net/packet.hpp"

namespace hcasim::sim {

class Qp;

/// What a reliable responder owes its requester, sent in the order of the PSNs.
class Replies {
 public:
  struct Read {
    Psn psn;
    KeyUser user;
    /// What is left to send.
    KeyUse source;
    bool is_duplicate;
  };

  explicit Replies(Qp& qp) : qp_(qp) {}

  void clear();
  void forget_owed() {
    answers_.clear();
    status_.reset();
  }
  void mark(Snapshot& snapshot) { snapshot.keep(answers_, status_, recent_atomics_, messages_); }
  bool is_empty() const { return answers_.empty() && !status_; }
  size_t answers_owed() const { return answers_.size(); }
  /// Whether a fatal NAK is on its way out, after which the QP is in error.
  bool is_failing() const { return status_ && status_->violation.has_value(); }

  uint32_t messages() const { return messages_; }
  void set_messages(uint32_t count) { messages_ = count; }
  void count_message() { ++messages_; }
  void answer_read(const Read& read);
  void answer_atomic(Psn psn, AtomicAnswer original);
  /// Repeats the answer to a recent atomic, which must not be executed twice. False if it is gone.
  bool repeat_atomic(Psn psn);
  /// The requester is starting again from `psn`.
  void forget_from(Psn psn);
  /// A new request shows that the requester needs fewer than `limit` of the answers before it.
  void forget_stale_duplicates(size_t limit);

  /// Each replaces an earlier one that has not gone out, since it covers that.
  void acknowledge(Psn psn);
  void report_gap(Psn expected);
  /// The same for packets that an adapter would not have lost, which costs no retry.
  void ask_again(Psn expected);
  void report_not_ready(Psn psn, Rule cause);
  void refuse(Psn psn, NakCode code, Violation violation);
  /// Acknowledges, unless a NAK says more.
  void acknowledge_duplicate(Psn newest);

  /// Sends what the link takes, and returns whether that was anything.
  bool send();
  /// Sends a lone ACK or NAK at once; all else waits for the QP's turn.
  void send_promptly();
  void send_later();

 private:
  struct Answer {
    Read read;
    std::optional<AtomicAnswer> atomic_original;
    bool has_begun = false;
  };

  struct Status {
    PacketKind kind;
    Psn psn;
    uint8_t code = 0;
    Verdict violation;
    /// A hint. Of an RNR NAK, it is what is broken if the requester does not wait.
    std::optional<Rule> cause;
  };

  /// Each returns false if it has to wait, and sees to it that the QP gets another turn.
  bool send_answer(Answer& answer);
  bool send_status();

  Qp& qp_;
  std::vector<Answer> answers_;
  std::optional<Status> status_;
  std::vector<std::pair<Psn, AtomicAnswer>> recent_atomics_;
  uint32_t messages_ = 0;
};

}  // namespace hcasim::sim
