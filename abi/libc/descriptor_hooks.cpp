// Hooks for the calls that use, copy and close descriptors.

#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdarg>

#include <rdma/rdma_user_ioctl_cmds.h>

#include "abi/libc/descriptors.hpp"
#include "abi/libc/next.hpp"

using namespace hcasim::abi;

namespace {

int note_new_copy(int original, int copy) {
  if (copy < 0) return copy;
  verify_descriptor(copy);
  after_duplicate(original, copy);
  return copy;
}

template <class Duplicate, class... Flags>
int duplicate_onto(Duplicate next, int original, int copy, Flags... flags) {
  verify_descriptor(copy);
  const int result = next(original, copy, flags...);
  if (result >= 0) after_duplicate(original, copy);
  return result;
}

int note_control(int descriptor, int command, int result) {
  const bool copies = command == F_DUPFD || command == F_DUPFD_CLOEXEC;
  return copies ? note_new_copy(descriptor, result) : result;
}

}  // namespace

/// Like libc, this fetches one word whether or not the caller passed it.
#define HCASIM_LAST_ARGUMENT(name, after) \
  va_list list;                           \
  va_start(list, after);                  \
  void* const name = va_arg(list, void*); \
  va_end(list)

HCASIM_HOOK int ioctl(int descriptor, unsigned long request, ...) noexcept {
  HCASIM_LAST_ARGUMENT(argument, request);
  // Linux reads only the low half, so callers get away with a sign-extended int.
  if (static_cast<unsigned>(request) == RDMA_VERBS_IOCTL) {
    if (const std::optional<int> result = serve_verbs_ioctl(descriptor, argument)) return *result;
  }
  return HCASIM_NEXT(ioctl)(descriptor, request, argument);
}

HCASIM_HOOK ssize_t write(int descriptor, const void* bytes, size_t size) {
  if (const std::optional<ssize_t> result = serve_write(descriptor, bytes, size)) return *result;
  return HCASIM_NEXT(write)(descriptor, bytes, size);
}

HCASIM_HOOK int fcntl(int descriptor, int command, ...) {
  HCASIM_LAST_ARGUMENT(argument, command);
  return note_control(descriptor, command, HCASIM_NEXT(fcntl)(descriptor, command, argument));
}

HCASIM_HOOK int fcntl64(int descriptor, int command, ...) {
  HCASIM_LAST_ARGUMENT(argument, command);
  return note_control(descriptor, command, HCASIM_NEXT(fcntl64)(descriptor, command, argument));
}

HCASIM_HOOK int dup(int original) noexcept {
  return note_new_copy(original, HCASIM_NEXT(dup)(original));
}

HCASIM_HOOK int dup2(int original, int copy) noexcept {
  return duplicate_onto(HCASIM_NEXT(dup2), original, copy);
}

HCASIM_HOOK int dup3(int original, int copy, int flags) noexcept {
  return duplicate_onto(HCASIM_NEXT(dup3), original, copy, flags);
}

HCASIM_HOOK int close(int descriptor) {
  before_close(descriptor, descriptor);
  return HCASIM_NEXT(close)(descriptor);
}

HCASIM_HOOK int close_range(unsigned first, unsigned last, int flags) noexcept {
  if ((flags & ~CLOSE_RANGE_UNSHARE) == 0) before_close(first, last);
  return HCASIM_NEXT(close_range)(first, last, flags);
}

HCASIM_HOOK void closefrom(int first) noexcept {
  before_close(std::max(first, 0), UINT_MAX);
  HCASIM_NEXT(closefrom)(first);
}

/// Where this socket opens, rdma-core lists the host's own adapters and never looks at sysfs.
HCASIM_HOOK int socket(int domain, int type, int protocol) noexcept {
  if (domain == AF_NETLINK && protocol == NETLINK_RDMA) {
    errno = EPROTONOSUPPORT;
    return -1;
  }
  return HCASIM_NEXT(socket)(domain, type, protocol);
}
