#pragma once

// What the transport tests share, on top of tests/support.

#include <cerrno>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <span>
#include <vector>

#include "tests/support/fixture.hpp"

namespace hcasim::test {

/// Gives up after one acknowledgement timeout.
inline constexpr ConnectOptions kNoRetries{.timeout = 8, .retry_count = 0};
/// Too long for mlx5 to scatter to a CQE, and one packet at any MTU.
inline constexpr size_t kMessage = 200;
/// A UD receive begins with room for a GRH.
inline constexpr size_t kGrhRoom = sizeof(ibv_grh);

/// An asynchronous event, and the QP, CQ or SRQ that it is about.
struct Event {
  ibv_event_type type;
  const void* object;

  bool operator==(const Event&) const = default;
};
using Events = std::vector<Event>;

std::ostream& operator<<(std::ostream& stream, const Event& event);

/// Waits for the context's next event.
Event next_event(const Context& context);
/// Lets the device run, then takes all of the context's events.
Events pending_events(const Context& context);

/// The errno of a verb that should have refused to create `object`, or 0 if it did create it.
template <class T>
int refusal(T* object) {
  return Owned<T>(object) ? 0 : errno;
}

/// For another endpoint in the same context, which must not outlive this one.
std::shared_ptr<Context> borrowed_context(const Endpoint& endpoint);

/// The result of ibv_modify_qp.
int modify(const Endpoint& endpoint, ibv_qp_attr attributes, int mask);
/// Through RESET back to RTS.
void reconnect(Pair& pair, const ConnectOptions& options = {});
testing::AssertionResult reaches(const Endpoint& endpoint, ibv_qp_state state);

/// A WRITE between the same offset of the two buffers.
Request write_at(const Pair& pair, size_t offset, size_t length = kMessage);
ibv_sge with_bad_key(ibv_sge entry);

/// A SEND of new data completes on both sides and arrives intact. Not for UD.
testing::AssertionResult delivers(Endpoint& sender, Endpoint& receiver);
/// The next completions of that queue are flushes, with the ids `first` to `last`.
testing::AssertionResult flushes_sends(Endpoint& endpoint, uint64_t first, uint64_t last);
testing::AssertionResult flushes_receives(Endpoint& endpoint, uint64_t first, uint64_t last);

struct ListResult {
  int error;
  /// The index of `bad_wr`, or the list's length.
  size_t accepted;
};

/// One ibv_post_send for all.
ListResult post_list(ibv_qp* qp, std::span<const Request> requests);
/// Builds a request between ibv_wr_start and ibv_wr_complete.
void build(ibv_qp_ex* qp, const Request& request);
/// One ibv_wr_start and ibv_wr_complete for all. Returns what the latter does.
int post_batch(ibv_qp* qp, const std::vector<Request>& requests);

Owned<ibv_srq> create_srq(ibv_pd* pd, uint32_t depth, uint32_t max_sge = 1);

/// For a QP that takes attributes which an Endpoint does not offer. It is to use the PD and the
/// CQs of `host`.
ibv_qp_init_attr_ex attributes_beside(const Endpoint& host, ibv_qp_type type);
void connect(ibv_qp* qp, const Address& peer = {});
void post_receive(ibv_qp* qp, ibv_sge into);

}  // namespace hcasim::test
