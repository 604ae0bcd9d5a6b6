#include "sim/host/debugger.hpp"

#include <cstdlib>
#include <cstring>

#include "sim/host/task_status.hpp"

namespace hcasim::sim {
namespace {

/// Twice the device thread's longest nap.
constexpr Nanos kGapOfAnAttach = std::chrono::milliseconds(10);
constexpr Nanos kLongestTrust = std::chrono::seconds(1);

std::atomic<Nanos> last_watch{};
std::atomic<Nanos> last_question{};
bool has_valgrind_preload = false;

// Valgrind preloads this into its client, and takes it out again for programs that it leaves alone.
[[gnu::constructor]] void look_for_valgrind() {
  const char* const preload = std::getenv("LD_PRELOAD");
  has_valgrind_preload = preload != nullptr && std::strstr(preload, "/vgpreload_core-") != nullptr;
}

}  // namespace

bool is_in_valgrind() { return has_valgrind_preload; }

bool is_under_debugger() {
  return is_in_valgrind() ||
         read_task_status("/proc/self/status", "TracerPid", 10).value_or(0) != 0;
}

void watch_for_debugger(Nanos now, Nanos planned_gap) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const Nanos gap = now - last_watch.load(kRelaxed);
  if (gap > planned_gap + kGapOfAnAttach || now - last_question.load(kRelaxed) > kLongestTrust) {
    detail::saw_debugger = is_under_debugger();
    last_question.store(now, kRelaxed);
  }
  // Last, so that no other thread relies on the old answer in the meantime.
  if (gap > kGapOfAnAttach / 16) last_watch.store(now, std::memory_order_release);
}

}  // namespace hcasim::sim
