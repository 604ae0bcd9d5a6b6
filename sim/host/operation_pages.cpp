#include "sim/host/operation_pages.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <optional>
#include <span>
#include <utility>

#include <boost/endian/conversion.hpp>
#include <rdma/mlx5-abi.h>

#include "sim/base/bytes.hpp"
#include "sim/host/exposure.hpp"
#include "sim/host/fault_guard.hpp"
#include "sim/host/host_memory.hpp"
#include "sim/host/store_decoder.hpp"
#include "sim/host/system_call.hpp"

namespace hcasim::sim {
namespace {

constexpr uintptr_t kNoPage = 0;
constexpr uintptr_t kPageInChange = 1;

struct OperationPage {
  /// Where the program has it. Stored last.
  std::atomic<uintptr_t> address;
  /// Our second mapping of the device's page, and the target's part of that.
  std::byte* memory;
  uint32_t first;
  uint32_t end;
  MemoryOperation operation;
  MemoryOperations byte_order;
};

constinit std::array<OperationPage, 4096> operation_pages{};
std::atomic<size_t> operation_pages_used{0};
[[gnu::tls_model("initial-exec")]] constinit thread_local OperationTarget expected_target{};

std::span<OperationPage> used_operation_pages() {
  return {operation_pages.data(), operation_pages_used.load()};
}

OperationPage* take_operation_page() {
  for (size_t index = 0; index < operation_pages.size(); ++index) {
    uintptr_t free = kNoPage;
    if (!operation_pages[index].address.compare_exchange_strong(free, kPageInChange)) continue;
    for (size_t used = operation_pages_used; used <= index;) {
      if (operation_pages_used.compare_exchange_weak(used, index + 1)) break;
    }
    return &operation_pages[index];
  }
  return nullptr;
}

/// Returns what was there.
template <class Word>
uint64_t operate_on_word(const OperationPage& page, size_t offset, Word operand) {
  const std::atomic_ref word(*reinterpret_cast<Word*>(page.memory + offset));
  if (page.operation == MemoryOperation::TestAndSet) return word.exchange(Word(UINT64_MAX));
  if (page.byte_order == MemoryOperations::LittleEndian) return word.fetch_add(operand);
  using boost::endian::endian_reverse;
  Word old = word.load();
  while (!word.compare_exchange_weak(
      old, endian_reverse(Word(endian_reverse(old) + endian_reverse(operand))))) {
  }
  return old;
}

uint64_t operate_on(const OperationPage& page, size_t offset, const DecodedStore& access) {
  const AtomicVisitorsKeptOut kept_out;
  uint64_t operand = 0;
  std::memcpy(&operand, access.bytes.data(), sizeof operand);
  switch (access.size) {
    case 1: return operate_on_word<uint8_t>(page, offset, operand);
    case 2: return operate_on_word<uint16_t>(page, offset, operand);
    case 4: return operate_on_word<uint32_t>(page, offset, operand);
    default: return operate_on_word<uint64_t>(page, offset, operand);
  }
}

const char* unmodelled_in(const OperationPage& page, uintptr_t offset, size_t size, bool loads) {
  if (loads != (page.operation == MemoryOperation::TestAndSet)) {
    return loads ? "a load from the address that increments"
                 : "a store to the address that tests and sets";
  }
  if (!std::has_single_bit(size) || size > sizeof(uint64_t) || offset % size != 0) {
    return "an access that is not one aligned word of 1, 2, 4 or 8 bytes";
  }
  const bool is_inside = offset >= page.first && fits(offset, size, page.end);
  return is_inside ? nullptr : "an access outside the piece of device memory";
}

/// Set while an instruction is decoded, which reads its operands.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_decoding = false;

}  // namespace

uint64_t operation_pages_offset() {
  // libmlx5 puts the index's high byte above the command.
  return (uint64_t{kOperationPageIndex} << 8 | MLX5_IB_MMAP_DEVICE_MEM << 8) * page_size();
}

void expect_operation_pages(const OperationTarget& target) { expected_target = target; }

bool add_operation_pages(void* start, size_t size) {
  // One mmap may be followed at several levels.
  const OperationTarget target = std::exchange(expected_target, {});
  if (target.start == nullptr) return true;
  const auto from = reinterpret_cast<uintptr_t>(target.start);
  const AddressRange source = pages_of(from, target.size);
  const auto address = reinterpret_cast<uintptr_t>(start);
  if (size != source.size() || !tracked_pages.add(pages_of(address, size)) ||
      system_call(SYS_mprotect, start, size, PROT_NONE) != 0) {
    return false;
  }
  for (size_t done = 0; done < size; done += page_size()) {
    const uintptr_t at = source.start + done;
    OperationPage* const page = take_operation_page();
    // A size of zero asks for a second mapping.
    const long memory =
        page != nullptr ? system_call(SYS_mremap, at, 0L, page_size(), MREMAP_MAYMOVE) : -ENOMEM;
    if (memory < 0) {
      if (page != nullptr) page->address = kNoPage;
      forget_operation_pages(start, size);
      return false;
    }
    page->memory = reinterpret_cast<std::byte*>(memory);
    page->first = std::max(from, at) - at;
    page->end = std::min(from + target.size - at, page_size());
    page->operation = target.operation;
    page->byte_order = target.byte_order;
    page->address = address + done;
  }
  return true;
}

void forget_operation_pages(const void* start, size_t size) {
  for (OperationPage& page : used_operation_pages()) {
    uintptr_t address = page.address;
    if (address <= kPageInChange || address - reinterpret_cast<uintptr_t>(start) >= size ||
        !page.address.compare_exchange_strong(address, kPageInChange)) {
      continue;
    }
    system_call(SYS_munmap, page.memory, page_size());
    page.address = kNoPage;
  }
}

OperationOutcome operate(const void* address, ucontext_t& context) {
  const uintptr_t start = pages_of(reinterpret_cast<uintptr_t>(address), 0).start;
  const auto pages = used_operation_pages();
  const auto page =
      std::ranges::find_if(pages, [&](const OperationPage& each) { return each.address == start; });
  if (start == kNoPage || page == pages.end() || is_decoding) return {};

  std::optional<DecodedStore> access;
  bool loads = false;
  is_decoding = true;
  // One that both loads and stores faults again here.
  const bool is_decoded = guarded([&] {
    access = decode_load(context, 0);
    loads = access.has_value();
    if (!loads) access = decode_store(context);
  });
  is_decoding = false;
  if (!is_decoded || !access) {
    // It can go on only if the page is plain memory.
    system_call(SYS_mmap, start, page_size(), long{PROT_READ | PROT_WRITE},
                long{MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED}, -1L, 0L);
    return {true, "an instruction that is no plain load or store of an integer"};
  }

  const uintptr_t offset = access->address - start;
  const char* const unmodelled = unmodelled_in(*page, offset, access->size, loads);
  uint64_t found = UINT64_MAX;
  if (unmodelled == nullptr) found = operate_on(*page, offset, *access);
  if (loads) access = decode_load(context, found);
  if (access) retire(*access, context);
  return {true, unmodelled};
}

}  // namespace hcasim::sim
