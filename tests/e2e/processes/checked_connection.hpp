#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <random>

#include "tests/e2e/processes/peers.hpp"

namespace hcasim::test {

/// One end of an RC connection that carries random requests both ways. It checks every byte that
/// it reads or receives, and that each request takes effect and completes once and in order;
/// otherwise it throws.
///
/// The requests follow from a seed, so each end can tell what the other sends.
class CheckedConnection {
 public:
  static constexpr uint32_t kLongestMessage = 40 << 10;

  /// WRITEs, READs and atomics go to `scratch_size` bytes of the peer's. A message comes `thinning`
  /// times more seldom than usual. Both ends need the same.
  CheckedConnection(std::shared_ptr<Context> context, Path path,
                    uint32_t scratch_size = kLongestMessage, uint32_t thinning = 1);

  Address address() const { return endpoint_.address(); }
  void connect(const Address& peer, uint32_t own_seed, uint32_t peer_seed, ConnectOptions options);
  /// Takes these zeroed bytes of the peer's for the scratch. The peer may then refuse requests.
  void borrow(Remote scratch);
  void move_to_error() { endpoint_.move_to(IBV_QPS_ERR); }

  /// Posts as many requests as there is room for.
  void post_random_requests();
  /// READs all that our WRITEs should have left. Nothing may be in flight.
  void read_back();
  /// Makes sure that a request finds out. From now on the connection must fail.
  void note_that_peer_was_killed();
  /// Every later request to the scratch must fail.
  void note_that_key_was_revoked() { is_revoked_ = true; }
  /// Checks the completions that have come, and returns their number.
  uint32_t poll();

  /// Both ends call it. It ends when each has checked all that the other sent.
  void trade_at_least(uint32_t messages, Channel& peer);

  bool has_failed() const { return failed_; }
  bool has_requests_in_flight() const { return !in_flight_.empty(); }
  /// Every request and every receive has had its completion.
  bool is_flushed() const { return in_flight_.empty() && receives_done_ == receives_posted_; }
  uint32_t messages_sent() const { return messages_sent_; }
  uint32_t messages_received() const { return messages_received_; }
  /// Of those sent, how many have completed.
  uint32_t messages_delivered() const { return messages_delivered_; }

  /// Told of each request that has succeeded.
  std::function<void(ibv_wr_opcode, uint32_t length)> on_success;

 private:
  struct Operation {
    ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE;
    uint32_t offset = 0;
    uint32_t length = 0;
    /// The seed of the data, the immediate and the atomic operand.
    uint32_t value = 0;
    /// A WRITE that the peer looks at when the next message comes.
    bool is_enclosure = false;

    bool is_message() const;
    bool is_atomic() const;
    bool uses_scratch() const { return !is_message() && !is_enclosure; }
  };

  /// The operations of one end.
  struct Script {
    uint32_t scratch_size;
    uint32_t thinning;
    std::mt19937 random;
    uint32_t last_offset = 0;

    Operation next();
  };

  struct InFlight {
    Operation operation;
    /// What it has to bring back.
    Bytes result;
    bool must_fail = false;
  };

  size_t local_slot(uint32_t id) const;
  bool needs_fence(const Operation& operation) const;
  void post(const Operation& operation);
  Request request_for(const Operation& operation, Bytes& result);
  void post_receive();
  void check_send(const Completion& completion);
  void check_receive(const Completion& completion);

  Endpoint endpoint_;
  Remote peer_;
  std::optional<Remote> borrowed_;
  Script own_script_;
  Script peer_script_;

  std::deque<InFlight> in_flight_;
  /// What the peer's memory holds once all that we posted is done.
  Bytes peer_scratch_;

  uint32_t requests_posted_ = 0;
  uint32_t messages_sent_ = 0;
  uint32_t messages_delivered_ = 0;
  uint32_t messages_received_ = 0;
  uint32_t receives_posted_ = 0;
  uint32_t receives_done_ = 0;
  bool failed_ = false;
  bool is_revoked_ = false;
  bool receives_flushing_ = false;
};

}  // namespace hcasim::test
