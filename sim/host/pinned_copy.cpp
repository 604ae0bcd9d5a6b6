#include "sim/host/pinned_copy.hpp"

#include <sys/mman.h>

#include <array>
#include <cstring>

#include "sim/base/text.hpp"
#include "sim/host/fault_guard.hpp"
#include "sim/host/host_memory.hpp"
#include "sim/host/proc_file.hpp"
#include "sim/host/system_call.hpp"

namespace hcasim::sim {
namespace {

constexpr std::array<std::byte, kSmallestPage> kPageOfZeros{};

template <class Word>
void copy_ending_with(std::byte* to, const std::byte* from, size_t size) {
  const size_t head = size - sizeof(Word);
  Word last;
  std::memcpy(&last, from + head, sizeof last);
  if (head > 0) raw_copy(to, from, head);
  __atomic_store_n(reinterpret_cast<Word*>(to + head), last, __ATOMIC_RELEASE);
}

bool try_copy_in_order(std::byte* to, const std::byte* from, size_t size) {
  return may_touch(from, size, false) && may_touch(to, size, true) && guarded([=] {
           const uintptr_t end = reinterpret_cast<uintptr_t>(to) + size;
           if (size >= 8 && end % 8 == 0) return copy_ending_with<uint64_t>(to, from, size);
           if (size >= 4 && end % 4 == 0) return copy_ending_with<uint32_t>(to, from, size);
           if (size >= 2 && end % 2 == 0) return copy_ending_with<uint16_t>(to, from, size);
           copy_ending_with<uint8_t>(to, from, size);
         });
}

/// /proc/self/mem, through which Linux reaches private pages whatever their protection.
class ProcessMemory {
 public:
  bool read(void* to, const void* from, size_t size) const {
    return file_.read(to, size, reinterpret_cast<uintptr_t>(from)) == long(size);
  }
  bool write(void* to, const void* from, size_t size) const {
    return file_.write(from, size, reinterpret_cast<uintptr_t>(to)) == long(size);
  }

 private:
  ProcFile file_{"/proc/thread-self/mem", O_RDWR};
};

[[gnu::cold, gnu::noinline]] bool copy_past_protection(std::byte* to, const std::byte* from,
                                                       size_t size) {
  const ProcessMemory memory;
  const auto write_shared = [&](const std::byte* bytes, size_t piece) {
    const WritableAlias alias(to);
    return alias.data() != nullptr && try_copy_in_order(alias.data(), bytes, piece);
  };
  bool intact = true;
  while (size > 0) {
    const size_t piece = std::min({size, left_in_page(to), left_in_page(from)});
    std::array<std::byte, kSmallestPage> buffer{};
    intact &= try_copy(buffer.data(), from, piece) || memory.read(buffer.data(), from, piece);
    intact &= try_copy_in_order(to, buffer.data(), piece) ||
              memory.write(to, buffer.data(), piece) || write_shared(buffer.data(), piece);
    to += piece;
    from += piece;
    size -= piece;
  }
  return intact;
}

bool copy_runs(DmaAddress to, DmaAddress from, size_t size) {
  const auto find = [](DmaAddress address, size_t wanted) {
    return address.pin != nullptr ? address.pin->find(address.data, wanted)
                                  : Pin::Place{address.data, wanted, {}};
  };
  bool intact = true;
  for (size_t done = 0; done < size;) {
    const Pin::Place target = find(to + done, size - done);
    const Pin::Place source = find(from + done, target.size);
    const std::byte* const bytes = source.data != nullptr ? source.data : kPageOfZeros.data();
    const size_t piece =
        source.data != nullptr ? source.size : std::min(source.size, kSmallestPage);
    if (target.data != nullptr && !try_copy_in_order(target.data, bytes, piece)) {
      intact &= copy_past_protection(target.data, bytes, piece);
    }
    done += piece;
  }
  return intact;
}

bool has_left(DmaAddress address, size_t size) {
  if (address.pin == nullptr || address.data == nullptr) return false;
  for (size_t done = 0; done < size;) {
    const Pin::Place place = address.pin->find(address.data + done, size - done);
    if (place.loss.kind != PageLoss::Kind::None) return true;
    done += place.size;
  }
  return false;
}

/// After a signal handler has taken the pages away, the interrupted copy went on at their address.
[[gnu::cold, gnu::noinline]] bool copy_again(DmaAddress to, DmaAddress from, size_t size) {
  // print_error would allocate.
  write_calmly(STDERR_FILENO,
               "hcasim: a signal handler unmapped or replaced registered memory while its own "
               "thread was making the device's copy to or from it; unlike on hardware, what is at "
               "that address now may have got part of the data\n");
  return copy_runs(to, from, size);
}

}  // namespace

[[gnu::flatten, gnu::noinline]] bool copy_pinned(DmaAddress to, DmaAddress from, size_t size) {
  if (to.pin == nullptr && from.pin == nullptr) return copy_runs(to, from, size);
  const PagesHeldStill still;
  const bool intact = copy_runs(to, from, size);
  if (still.was_overruled() && (has_left(to, size) || has_left(from, size))) [[unlikely]] {
    return copy_again(to, from, size);
  }
  return intact;
}

void read_unseen(std::byte* to, const std::byte* from, size_t size) {
  ProcessMemory().read(to, from, size);
}

WritableAlias::WritableAlias(const std::byte* address) {
  const size_t offset = reinterpret_cast<uintptr_t>(address) % page_size();
  page_ = system_call(SYS_mremap, address - offset, 0, page_size(), MREMAP_MAYMOVE);
  if (page_ >= 0 && system_call(SYS_mprotect, page_, page_size(), PROT_READ | PROT_WRITE) == 0) {
    data_ = reinterpret_cast<std::byte*>(page_) + offset;
  }
}

WritableAlias::~WritableAlias() {
  if (page_ >= 0) system_call(SYS_munmap, page_, page_size());
}

}  // namespace hcasim::sim
