#include "tests/support/wait.hpp"

#include <poll.h>

#include <stdexcept>
#include <thread>

#include "tests/support/endpoint.hpp"

namespace hcasim::test {
namespace {

void wait_until_readable(int descriptor) {
  if (!eventually([descriptor] { return is_readable(descriptor); }, kDeadline)) {
    throw std::runtime_error("no event came before the deadline");
  }
}

}  // namespace

Completion wait_for(const std::function<std::optional<Completion>()>& attempt) {
  // Spinning for longer would keep the device's thread off a busy machine's cores.
  constexpr int kSpins = 200;
  const auto end = std::chrono::steady_clock::now() + kDeadline;
  for (int tries = 0;; ++tries) {
    const bool is_last = std::chrono::steady_clock::now() > end;
    if (const std::optional<Completion> completion = attempt()) return *completion;
    if (is_last) throw std::runtime_error("no completion came before the deadline");
    if (tries > kSpins) std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
}

std::optional<Completion> poll_once(ibv_cq* cq) {
  Completion completion{};
  const int count = ibv_poll_cq(cq, 1, &completion);
  if (count < 0) throw std::runtime_error("ibv_poll_cq could not parse a CQE");
  return count == 1 ? std::optional(completion) : std::nullopt;
}

Completion wait_for_completion(ibv_cq* cq) {
  return wait_for([cq] { return poll_once(cq); });
}

bool is_readable(int descriptor) {
  pollfd entry{.fd = descriptor, .events = POLLIN};
  return poll(&entry, 1, 0) == 1 && (entry.revents & POLLIN) != 0;
}

ibv_async_event wait_for_async_event(ibv_context* context) {
  wait_until_readable(context->async_fd);
  ibv_async_event event{};
  check(ibv_get_async_event(context, &event), "ibv_get_async_event");
  ibv_ack_async_event(&event);
  return event;
}

ibv_cq* wait_for_cq_event(ibv_comp_channel* channel) {
  wait_until_readable(channel->fd);
  ibv_cq* cq = nullptr;
  void* cq_context = nullptr;
  check(ibv_get_cq_event(channel, &cq, &cq_context), "ibv_get_cq_event");
  ibv_ack_cq_events(cq, 1);
  return cq;
}

void let_device_run(std::string_view device) {
  constexpr int kRoundTrips = 8;
  // By hand, since a verb could run the device for this context alone.
  Pair pair(device, {.path = Path::ByHand});
  const Request read =
      Request::read(pair.requester.buffer.sge(0, 8), pair.responder.buffer.remote());
  for (int trip = 0; trip < kRoundTrips; ++trip) {
    if (pair.requester.run(read).status != IBV_WC_SUCCESS) {
      throw std::runtime_error("a READ between two fresh QPs failed");
    }
  }
}

}  // namespace hcasim::test
