#include "sim/memory/key_view.hpp"

#include "sim/host/visit.hpp"
#include "sim/memory/keys.hpp"

namespace hcasim::sim {
namespace {

ExhibitName name_of_key(uint16_t lid, uint32_t key) {
  return {ExhibitName::Kind::Key, lid, key >> 8};
}

std::optional<KeyView> view_of(const MemoryKey& key) {
  const KeyContext* const context = key.context.get();
  if (key.paged_in || key.converts() || (context != nullptr && context->is_free)) return {};
  KeyView view{.key = key.key(),
               .pd = key.pd,
               .qp = context != nullptr ? context->qp : kAnyQp,
               .access = key.access,
               .iova = key.iova,
               .length = key.length,
               .target = key.target,
               .is_window = key.is_window(),
               .disturbance = key.pin ? key.pin->disturbance() : nullptr};
  if (key.kind == MemoryKey::Kind::Region) {
    const bool is_readable = context == nullptr || context->local_read;
    return is_readable ? std::optional(view) : std::nullopt;
  }
  if (key.is_window()) {
    view.next_key = key.region_key;
    if (key.kind == MemoryKey::Kind::WindowType2) view.qp = key.bound_qp;
  } else if (const std::optional<KeyLayout::Piece> first = context->layout.at(0);
             first && context->local_read) {
    view.next_key = first->key;
    view.target = first->address;
    view.length = std::min(view.length, first->length);
  }
  return view.next_key != 0 ? std::optional(view) : std::nullopt;
}

}  // namespace

void KeyTable::publish(MemoryKey& key) const {
  if (exposure_ == nullptr) return;
  const std::optional<KeyView> view = view_of(key);
  view ? key.view.show(*exposure_, name_of_key(lid_, key.key()), *view) : key.view.withdraw();
}

std::optional<uintptr_t> resolve_in(Visit& visit, uint16_t lid, const KeyUser& user, KeyUse use) {
  for (uint32_t depth = 0; depth <= kMaxIndirection; ++depth) {
    KeyView view{};
    if (visit.find(name_of_key(lid, use.key), view) == 0 || view.key != use.key ||
        view.pd != user.pd || (view.qp != kAnyQp && view.qp != user.qp) ||
        (view.access & use.right) != use.right || (view.is_window && !use.is_remote()) ||
        !fits(use.address - view.iova, use.length, view.length)) {
      break;
    }
    const uint64_t address = view.target + (use.address - view.iova);
    if (view.next_key == 0) {
      uint8_t is_disturbed = 0;
      if (view.disturbance != nullptr && !visit.read(is_disturbed, view.disturbance)) break;
      return is_disturbed == 0 ? std::optional(address) : std::nullopt;
    }
    use = {view.next_key, address, use.length, use.writes() ? uint32_t{IBV_ACCESS_LOCAL_WRITE} : 0};
  }
  return std::nullopt;
}

}  // namespace hcasim::sim
