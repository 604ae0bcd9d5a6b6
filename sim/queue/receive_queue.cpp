#include "sim/queue/receive_queue.hpp"

#include "sim/format/segments.hpp"

namespace hcasim::sim {

uint32_t ReceiveQueue::count_posted() {
  if (ring_.count == 0) return 0;
  const auto record = static_cast<uint16_t>(record_.acquire_be32());
  // A record further ahead than the ring is long counts nothing that could have been posted.
  posted_ = static_cast<uint16_t>(record - consumed_) <= ring_.count ? record : consumed_;
  return static_cast<uint16_t>(posted_ - consumed_);
}

bool ReceiveQueue::take(ReceiveWqe& wqe) {
  if (posted_ == consumed_ && count_posted() == 0) return false;
  ++consumed_;
  wqe.index = next_;
  const QueueMemory entry = ring_.entry(next_);
  next_ = layout_ == Layout::Linked
              ? entry.load<SrqLinkSegment>().next_index.get() & (ring_.count - 1)
              : consumed_;

  const uint32_t header = layout_ == Layout::Cyclic ? 0 : kSegmentSize;
  fetch_scatter_list(entry.at(header), ring_.stride - header, wqe.segments);
  return true;
}

}  // namespace hcasim::sim
