#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string_view>

// The line `field` of a status file in /proc. No function here allocates or changes errno.

namespace hcasim::sim {

std::optional<uint64_t> read_task_status(const char* path, std::string_view field, int base);
bool task_status_begins(const char* path, std::string_view field, std::string_view start);
/// The letter for the state of any thread, such as 'R' or 'T'. 0 if it cannot be read.
char state_of_task(pid_t task);
/// The same, but 0 for a number that has passed to another process.
char state_of_own_thread(pid_t thread);

}  // namespace hcasim::sim
