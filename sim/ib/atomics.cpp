#include "sim/ib/atomics.hpp"

#include <algorithm>
#include <atomic>

#include "sim/host/exposure.hpp"
#include "sim/host/fault_guard.hpp"
#include "sim/host/host_memory.hpp"

namespace hcasim::sim {
namespace {

/// With the processor's own atomics, so that it also holds against other processes that have
/// registered the same memory.
template <class Word>
Word exchange_word(const Packet& request, Word& word) {
  const std::atomic_ref target(word);
  Word original = target.load();
  while (!target.compare_exchange_weak(original, atomic_result(request, original))) {
  }
  return original;
}

template <class Word>
bool apply_in_place(const Packet& request, DmaAddress target, Word& original) {
  if (target.data == nullptr || reinterpret_cast<uintptr_t>(target.data) % sizeof(Word) != 0) {
    return false;
  }
  const auto apply = [&](std::byte* word) {
    return word != nullptr && may_touch(word, sizeof(Word), true) &&
           guarded([&] { original = exchange_word(request, *reinterpret_cast<Word*>(word)); });
  };
  const PagesHeldStill still;
  std::byte* const word =
      target.pin ? target.pin->find(target.data, sizeof(Word)).data : target.data;
  return apply(word) || (word != nullptr && apply(WritableAlias(word).data()));
}

template <class Word>
bool apply_to(const Packet& request, const Payload& target, Word& original) {
  if (apply_in_place(request, target.contiguous(), original)) return true;
  Word copy = 0;
  payload_of(copy).copy_from(target);
  original = exchange_word(request, copy);
  return target.copy_from(payload_of(copy));
}

}  // namespace

uint64_t atomic_result(const Packet& request, uint64_t original) {
  const AtomicHeader& atomic = request.atomic;
  if (request.kind == PacketKind::FetchAdd) {
    // Adds without the top bit of each field, so that nothing is carried out of it.
    const uint64_t tops = atomic.is_masked ? atomic.masks.swap_or_boundary : 0;
    return ((original & ~tops) + (atomic.swap_or_add & ~tops)) ^
           ((original ^ atomic.swap_or_add) & tops);
  }
  const AtomicMasks masks = atomic.is_masked ? atomic.masks : AtomicMasks{UINT64_MAX, UINT64_MAX};
  if ((original ^ atomic.compare) & masks.compare) return original;
  return (original & ~masks.swap_or_boundary) | (atomic.swap_or_add & masks.swap_or_boundary);
}

AtomicAnswer answer_with(uint64_t original, size_t size) {
  AtomicAnswer answer{.size = static_cast<uint8_t>(size)};
  const Be32 narrow(static_cast<uint32_t>(original));
  std::ranges::copy(size == sizeof original ? bytes_in(original) : bytes_in(narrow),
                    answer.bytes.begin());
  return answer;
}

bool apply_atomic(const Packet& request, const Payload& target, AtomicAnswer& answer) {
  const AtomicVisitorsKeptOut kept_out;
  const auto apply = [&](auto original) {
    const bool intact = apply_to(request, target, original);
    answer = answer_with(original, sizeof original);
    return intact;
  };
  return target.size() == sizeof(uint64_t) ? apply(uint64_t{0}) : apply(uint32_t{0});
}

}  // namespace hcasim::sim
