#include "sim/host/task_status.hpp"

#include <algorithm>
#include <charconv>

#include "sim/host/proc_file.hpp"

namespace hcasim::sim {
namespace {

template <class Use>
void use_status_value(const char* path, std::string_view field, Use use) {
  find_proc_line(path, [&](std::string_view line) {
    if (!line.starts_with(field) || !line.substr(field.size()).starts_with(":\t")) return false;
    use(line.substr(field.size() + 2));
    return true;
  });
}

char state_in(std::string_view folder, pid_t task) {
  std::array<char, 48> path{};
  char* const number = std::ranges::copy(folder, path.data()).out;
  std::ranges::copy(std::string_view("/status"), std::to_chars(number, number + 16, task).ptr);
  char state = 0;
  use_status_value(path.data(), "State", [&](std::string_view value) {
    if (!value.empty()) state = value.front();
  });
  return state;
}

}  // namespace

std::optional<uint64_t> read_task_status(const char* path, std::string_view field, int base) {
  std::optional<uint64_t> found;
  use_status_value(path, field, [&](std::string_view value) {
    uint64_t number = 0;
    if (std::from_chars(value.begin(), value.end(), number, base).ec == std::errc{}) found = number;
  });
  return found;
}

bool task_status_begins(const char* path, std::string_view field, std::string_view start) {
  bool begins = false;
  use_status_value(path, field, [&](std::string_view value) { begins = value.starts_with(start); });
  return begins;
}

char state_of_task(pid_t task) { return state_in("/proc/", task); }

char state_of_own_thread(pid_t thread) { return state_in("/proc/self/task/", thread); }

}  // namespace hcasim::sim
