#pragma once

#include <atomic>

#include "sim/base/time.hpp"

// A debugger stops at every fault and valgrind reports it, even if a handler then deals with it.

namespace hcasim::sim {

bool is_in_valgrind();
/// Whether the process is being traced, as by gdb, or runs in valgrind. Asks the kernel each time.
bool is_under_debugger();

/// Makes `faults_are_unwelcome` current. A debugger stops every thread when it attaches, so the
/// kernel is asked after a gap between two calls, and otherwise once a second.
/// A caller that has slept on purpose says for how long.
void watch_for_debugger(Nanos now, Nanos planned_gap = {});

namespace detail {
inline std::atomic<bool> saw_debugger{false};
}

inline bool faults_are_unwelcome() { return detail::saw_debugger.load(std::memory_order_relaxed); }

}  // namespace hcasim::sim
