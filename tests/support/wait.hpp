#pragma once

// Waiting, with a deadline generous enough for a loaded machine. For any other condition there is
// `eventually`.

#include <chrono>
#include <functional>
#include <optional>
#include <string_view>

#include "tests/process/process.hpp"
#include "tests/support/request.hpp"

namespace hcasim::test {

inline constexpr std::chrono::seconds kDeadline{20};

/// Repeats `attempt` until it yields a completion. Throws at the deadline.
Completion wait_for(const std::function<std::optional<Completion>()>& attempt);

std::optional<Completion> poll_once(ibv_cq* cq);
Completion wait_for_completion(ibv_cq* cq);

bool is_readable(int descriptor);
/// The event is already acknowledged. Throws at the deadline.
ibv_async_event wait_for_async_event(ibv_context* context);
/// The CQ that raised the event, which is already acknowledged. Throws at the deadline.
ibv_cq* wait_for_cq_event(ibv_comp_channel* channel);

/// Gives the device time to do whatever is due, by round trips between two new contexts, which
/// share no doorbell page with the caller. Call it before asserting that something did not happen.
void let_device_run(std::string_view device);

}  // namespace hcasim::test
