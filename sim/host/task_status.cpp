#include "sim/host/task_status.hpp"

#include <sys/stat.h>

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

constexpr std::string_view kOwnThreads = "/proc/self/task/";

std::array<char, 48> path_of(std::string_view folder, pid_t task, std::string_view file) {
  std::array<char, 48> path{};
  char* const number = std::ranges::copy(folder, path.data()).out;
  std::ranges::copy(file, std::to_chars(number, number + 16, task).ptr);
  return path;
}

char state_in(std::string_view folder, pid_t task) {
  char state = 0;
  use_status_value(path_of(folder, task, "/status").data(), "State", [&](std::string_view value) {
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

char state_of_own_thread(pid_t thread) { return state_in(kOwnThreads, thread); }

bool is_reading_pipe(pid_t thread) {
  int descriptor = -1;
  // The number of the call, and then its arguments in hex.
  find_proc_line(path_of(kOwnThreads, thread, "/syscall").data(), [&](std::string_view line) {
    long call = -1;
    std::from_chars(line.begin(), line.end(), call);
    if (const size_t hex = line.find("0x"); call == SYS_read && hex != std::string_view::npos) {
      std::from_chars(line.begin() + hex + 2, line.end(), descriptor, 16);
    }
    return true;
  });
  struct stat status {};
  return system_call(SYS_fstat, descriptor, &status) == 0 && S_ISFIFO(status.st_mode);
}

}  // namespace hcasim::sim
