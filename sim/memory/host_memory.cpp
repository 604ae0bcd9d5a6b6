#include "sim/memory/host_memory.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>

#include "sim/base/bytes.hpp"
#include "sim/base/descriptor.hpp"
#include "sim/base/text.hpp"
#include "sim/memory/fault_guard.hpp"

namespace hcasim::sim {
namespace {

using CopyFunction = void*(void*, const void*, size_t);

CopyFunction* libc_memmove = memmove;

// Looked up at load time, since dlopen takes a lock that must not nest inside the engine's.
__attribute__((constructor)) void find_libc_memmove() {
  void* const libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
  if (libc == nullptr) return;
  if (void* const found = dlsym(libc, "memmove")) {
    libc_memmove = reinterpret_cast<CopyFunction*>(found);
  }
  dlclose(libc);
}

/// /proc/self/mem, through which Linux reaches pages whatever their protection.
class ProcessMemory {
 public:
  bool read(void* to, const void* from, size_t size) const {
    return try_copy(to, from, size) ||
           pread(descriptor_.get(), to, size, reinterpret_cast<off_t>(from)) == ssize_t(size);
  }

  bool write(void* to, const void* from, size_t size) const {
    return try_copy(to, from, size) ||
           pwrite(descriptor_.get(), from, size, reinterpret_cast<off_t>(to)) == ssize_t(size);
  }

 private:
  Descriptor descriptor_{open("/proc/self/mem", O_RDWR | O_CLOEXEC)};
};

constexpr size_t kSmallestPage = 4096;

size_t left_in_page(const std::byte* address) {
  return kSmallestPage - reinterpret_cast<uintptr_t>(address) % kSmallestPage;
}

/// The byte may be anyone's, so a sanitizer must not take this for the program's access.
__attribute__((no_sanitize("address", "thread", "undefined"))) void touch(std::byte* address,
                                                                          bool writable) {
  auto* const byte = reinterpret_cast<volatile uint8_t*>(address);
  uint8_t value = *byte;
  if (writable) {
    __atomic_compare_exchange_n(byte, &value, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  }
}

bool populate(uint64_t first, uint64_t end, bool writable) {
  constexpr int kPopulateRead = 22;
  constexpr int kPopulateWrite = 23;
  // Kernels before 5.14 refuse the advice, and qemu-user accepts any without following it.
  static const bool kernel_populates =
      madvise(nullptr, page_size(), kPopulateRead) != 0 && errno == ENOMEM;
  if (!kernel_populates) {
    return fault_in(reinterpret_cast<std::byte*>(first), end - first, writable) == end - first;
  }
  return madvise(reinterpret_cast<void*>(first), end - first,
                 writable ? kPopulateWrite : kPopulateRead) == 0;
}

}  // namespace

size_t page_size() {
  static const auto size = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

void raw_copy(void* to, const void* from, size_t size) { libc_memmove(to, from, size); }

bool try_copy(void* to, const void* from, size_t size) {
  return guarded([=] { raw_copy(to, from, size); });
}

bool copy_pinned(std::byte* to, const std::byte* from, size_t size) {
  const int saved_errno = errno;
  const ProcessMemory memory;
  bool intact = true;
  while (size > 0) {
    const size_t piece = std::min({size, left_in_page(to), left_in_page(from)});
    std::array<std::byte, kSmallestPage> buffer{};
    intact &= memory.read(buffer.data(), from, piece);
    intact &= memory.write(to, buffer.data(), piece);
    to += piece;
    from += piece;
    size -= piece;
  }
  errno = saved_errno;
  return intact;
}

size_t fault_in(std::byte* start, size_t size, bool writable) {
  volatile size_t reached = 0;
  guarded([&] {
    while (reached < size) {
      touch(start + reached, writable);
      reached = reached + left_in_page(start + reached);
    }
  });
  return std::min(size, size_t{reached});
}

Status pin_pages(uint64_t address, uint64_t length, bool writable) {
  if (!fits(address, length, UINT64_MAX - page_size())) {
    return Error{EINVAL, "the range wraps around the address space"};
  }
  const uint64_t first = address - address % page_size();
  const uint64_t end = round_up(address + length, page_size());
  if (length == 0) return Error{EINVAL, "the range is empty"};
  if ((end - first) / page_size() > UINT_MAX) return Error{EINVAL, "the range is too long"};
  if (!populate(first, end, writable)) {
    return Error{EFAULT, text("{:#x} + {} is not all mapped and {}", address, length,
                              writable ? "writable" : "readable")};
  }
  return {};
}

}  // namespace hcasim::sim
