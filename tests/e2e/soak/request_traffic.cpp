#include "tests/e2e/soak/verbs_traffic.hpp"

namespace hcasim::test::soak {

RequestTraffic::RequestTraffic(const Place& place, const Device& device)
    : Traffic(place),
      connection_(device.context, device.path, place.link.scratch_size,
                  place.link.is_one_sided ? 50 : 1) {
  connection_.on_success = [this](ibv_wr_opcode opcode, uint32_t length) { count(opcode, length); };
}

void RequestTraffic::connect(const Offer& peer) {
  // Over UDP, a peer that is stopped or waits for a core uses up retries.
  const uint8_t timeout = place_.link.is_over_udp ? 17 : 14;
  connection_.connect(peer.address, place_.seed_of(place_.side), place_.seed_of(1 - place_.side),
                      {.timeout = timeout});
}

void RequestTraffic::poll() {
  connection_.poll();
  place_.own().delivered = connection_.messages_delivered();
  place_.own().received = connection_.messages_received();
}

void RequestTraffic::post() {
  if (!connection_.has_requests_in_flight()) posted_in_stop_ = place_.peer_resumes_at();
  connection_.post_random_requests();
}

bool RequestTraffic::drain() {
  if (connection_.has_requests_in_flight()) return false;
  if (std::exchange(has_read_back_, true)) return true;
  connection_.read_back();
  return false;
}

bool RequestTraffic::outlive_peer(uint32_t delivered) {
  if (!std::exchange(is_bereaved_, true)) connection_.note_that_peer_was_killed();
  connection_.poll();
  if (!connection_.has_failed() || !connection_.is_flushed()) return false;
  require(connection_.messages_received() >= delivered,
          "a message that had completed was lost with its sender");
  place_.board.count(Count::DeadPeersFound);
  return true;
}

void RequestTraffic::count(ibv_wr_opcode opcode, uint32_t length) const {
  Board& board = place_.board;
  switch (opcode) {
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM: board.count(Count::Sends); break;
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM: board.count(Count::Writes); break;
    case IBV_WR_RDMA_READ: board.count(Count::Reads); break;
    default: board.count(Count::Atomics); break;
  }
  board.count(Count::Bytes, length);
  if (length > 256 << 10) board.count(Count::LongRequests);
  if (place_.link.is_over_udp) board.count(Count::RequestsOverUdp);
  if (place_.link.kind == Kind::Regions) board.count(Count::RequestsToRegions);
  if (posted_in_stop_ && posted_in_stop_ == place_.peer_resumes_at())
    board.count(Count::RequestsToTheStopped);
  place_.note_progress();
}

}  // namespace hcasim::test::soak
