#include "tests/support/direct_queues.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>

#include "tests/support/wqe_parts.hpp"

namespace hcasim::test {
namespace {

/// Ends a scatter list that is shorter than its slot.
constexpr ibv_sge kEndOfList{.addr = 0, .length = 0, .lkey = 0x100};

void scatter(std::span<const uint8_t> data, const SgeList& list) {
  for (const ibv_sge& entry : list) {
    const size_t length = std::min<size_t>(entry.length, data.size());
    std::copy_n(data.begin(), length, reinterpret_cast<uint8_t*>(entry.addr));
    data = data.subspan(length);
  }
}

}  // namespace

void Ring::copy_in(uint32_t index, const Bytes& wqe, size_t skip) const {
  for (size_t offset = skip; offset < wqe.size();) {
    const size_t length = std::min(stride - offset % stride, wqe.size() - offset);
    std::memcpy(at(index + offset / stride) + offset % stride, &wqe[offset], length);
    offset += length;
  }
}

void DirectQueues::write(const Bytes& wqe, const Request& request) {
  const size_t used = sends_.empty() ? 0 : next_index_ - sends_.front().index;
  const uint32_t needed = send_ring_.slots_for(wqe.size());
  if (used + needed + headroom() > send_ring_.slots) {
    throw std::length_error("the send ring is full");
  }
  sends_.push_back({next_index_, request.id, request.list});
  last_wqe_ = wqe;
  place(wqe);
  next_index_ += needed;
}

void DirectQueues::post_receive(const SgeList& into, uint64_t id) {
  Bytes wqe;
  append_pointers(wqe, into);
  if (wqe.size() < receive_ring_.stride) append_pointers(wqe, kEndOfList);
  if (receives_.size() == receive_ring_.slots || wqe.size() > receive_ring_.stride) {
    throw std::length_error("the receive does not fit its ring");
  }
  std::copy(wqe.begin(), wqe.end(), receive_ring_.at(receive_count_));
  receives_.push_back({receive_count_, id, into});
  publish(receive_record_, ++receive_count_ & 0xffff);
}

std::optional<Completion> DirectQueues::poll_send() { return poll(send_cq_, sends_); }

std::optional<Completion> DirectQueues::poll_receive() { return poll(receive_cq_, receives_); }

std::optional<Completion> DirectQueues::poll(CompletionRing& cq, std::deque<Posted>& posted) {
  if (!is_valid(cq)) return std::nullopt;
  Completion completion{};
  std::memcpy(completion.slot.data(), cq.at(cq.consumed), cq.stride);
  publish(cq.consumer_record, ++cq.consumed & k24Bits);
  const std::span<const uint8_t> data = parse(completion, cq.stride);

  // A send completion names its WQE and stands for the unsignaled ones before it as well.
  auto request = posted.begin();
  if (&posted == &sends_) {
    request = std::find_if(posted.begin(), posted.end(), [&](const Posted& entry) {
      return static_cast<uint16_t>(entry.index) == completion.wqe_counter;
    });
  }
  if (request == posted.end()) {
    throw std::runtime_error("a CQE names WQE " + std::to_string(completion.wqe_counter) +
                             ", which is not outstanding");
  }
  completion.wr_id = request->id;
  if (completion.scattered_to_cqe) scatter(data, request->list);
  posted.erase(posted.begin(), request + 1);
  return completion;
}

void DirectQueues::restart() {
  next_index_ = 0;
  receive_count_ = 0;
  sends_.clear();
  receives_.clear();
}

}  // namespace hcasim::test
