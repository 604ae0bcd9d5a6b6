#include "sim/mlx5/format.hpp"
#include "sim/mlx5/layout.hpp"

namespace hcasim::sim {
namespace {

/// How far the 16-bit `counter` is ahead of `position`; 0 if it is behind.
uint32_t lead(uint32_t position, uint16_t counter) {
  constexpr uint32_t kLargestRing = 1U << 15;
  const auto distance = static_cast<uint16_t>(counter - position);
  return distance <= kLargestRing ? distance : 0;
}

/// How far past `queue.rung` the doorbell's own value reaches. It is the head of the last WQE, or
/// else the next free index with a size of zero.
uint32_t announced(const SendQueue& queue, const Doorbell& doorbell) {
  const auto index = static_cast<uint16_t>(doorbell.first_word.get() >> 8);
  const uint32_t second_word = doorbell.second_word.get();
  const bool is_wqe_head = claimed_size(second_word) != 0;
  const uint32_t blocks =
      lead(queue.rung, index + (is_wqe_head ? strides_of(queue.ring, second_word) : 0));
  if (blocks == 0 || blocks > queue.ring.count) return 0;
  if (!is_wqe_head) return blocks;

  // We may have taken the register between two 32-bit stores.
  const auto head = queue.ring.entry(index).load<Doorbell>();
  return std::memcmp(&head, &doorbell, sizeof head) == 0 ? blocks : 0;
}

}  // namespace

Verdict Mlx5Format::follow_doorbell(SendQueue& queue, const Doorbell* doorbell) const {
  const auto record = static_cast<uint16_t>(queue.record.acquire_be32());
  // A record that the program never writes must not seem to get ahead when the index wraps.
  if (record != queue.last_record) {
    queue.last_record = record;
    queue.rung += lead(queue.rung, record);
  }
  const uint32_t unrecorded = doorbell != nullptr ? announced(queue, *doorbell) : 0;
  if (unrecorded == 0) return {};

  queue.rung += unrecorded;
  return broke(Rule::DoorbellRecord, "the doorbell reaches block {}, but the record says {}",
               queue.rung & 0xffff, record);
}

uint32_t Mlx5Format::flush_limit(const SendQueue& queue, uint32_t oldest) const {
  const uint32_t blocks = lead(oldest, queue.record.acquire_be32());
  return blocks <= queue.ring.count ? oldest + blocks : oldest;
}

// A first arming is all zeros, so it could not be told from a zeroed record.
uint32_t Mlx5Format::unarmed_record() const { return UINT32_MAX; }

std::optional<ArmRequest> Mlx5Format::decode_arm_record(uint32_t record) const {
  if (record == unarmed_record()) return std::nullopt;
  return ArmRequest{.sequence = static_cast<uint8_t>(record >> 28 & 3),
                    .solicited_only = (record & MLX5_CQ_DB_REQ_NOT_SOL) != 0,
                    .consumer_index = record & 0xffffff};
}

std::pair<uint32_t, uint32_t> Mlx5Format::split(const ArmDoorbell& doorbell) const {
  return {doorbell[1].get() & 0xffffff, doorbell[0].get()};
}

}  // namespace hcasim::sim
