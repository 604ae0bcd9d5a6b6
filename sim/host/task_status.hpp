#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string_view>

// What /proc tells of a task. No function here allocates or changes errno.

namespace hcasim::sim {

/// These two take the line `field` of a status file.
std::optional<uint64_t> read_task_status(const char* path, std::string_view field, int base);
bool task_status_begins(const char* path, std::string_view field, std::string_view start);
/// The letter for the state of any thread, such as 'R' or 'T'. 0 if it cannot be read.
char state_of_task(pid_t task);
/// The same, but 0 for a number that has passed to another process.
char state_of_own_thread(pid_t thread);
/// Whether a thread of this process sleeps in such a `read`.
bool is_reading_pipe(pid_t thread);

}  // namespace hcasim::sim
