// What WQEs do to keys: bind a window, configure an indirect key, invalidate either.

#include <algorithm>

#include "sim/memory/keys.hpp"

namespace hcasim::sim {

using Kind = MemoryKey::Kind;

namespace {

/// Null unless the window offers what its region does not.
const char* excess_of(const WindowBinding& binding, const MemoryKey& region) {
  if ((binding.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) &&
      !(region.access & IBV_ACCESS_LOCAL_WRITE)) {
    return "the region lacks IBV_ACCESS_LOCAL_WRITE";
  }
  const bool is_inside = region.covered(binding.address, binding.length) == binding.length;
  return is_inside ? nullptr : "the range leaves the region";
}

}  // namespace

Verdict KeyTable::bind(KeyUser user, const WindowBinding& binding) {
  const auto refuse = [&](const char* why) {
    return broke(Rule::WindowBind, "cannot bind key {:#x} to {:#x} + {} of lkey {:#x}: {}",
                 binding.window, binding.address, binding.length, binding.region_key, why)
        .with_key(binding.region_key);
  };

  MemoryKey* const window = find_by_index(binding.window);
  if (window != nullptr && window->kind == Kind::Indirect) {
    if (binding.frees) return configure(user, binding, std::nullopt);
    return configure(user, binding,
                     KeyLayout({{binding.region_key, binding.address, binding.length}}));
  }
  if (window == nullptr || !window->is_window()) return refuse("it is not a window's");
  if (window->pd != user.pd) return refuse("the window is of another protection domain");
  if (binding.type2 != (window->kind == Kind::WindowType2)) {
    return refuse("the window is of the other type");
  }
  if (binding.type2 && window->region_key != 0) return refuse("the window is still bound");
  if (binding.length == 0) {
    if (binding.type2) return refuse("a type 2 window cannot be empty");
    unbind(*window);
    window->tag = binding.new_tag;
    return {};
  }

  MemoryKey* const region = find(binding.region_key);
  if (objection({user.pd, user.qp}, region, 0) != nullptr) {
    return refuse("that is no region of the QP's protection domain");
  }
  if (binding.checks_region && !(region->access & IBV_ACCESS_MW_BIND)) {
    return refuse("the region lacks IBV_ACCESS_MW_BIND");
  }
  const char* const excess = excess_of(binding, *region);
  if (excess != nullptr && binding.checks_region) return refuse(excess);

  unbind(*window);
  ++region->bound_windows;
  window->tag = binding.new_tag;
  window->access = binding.access;
  window->iova = binding.iova;
  window->length = binding.length;
  window->target = binding.address;
  window->region_key = binding.region_key;
  window->bound_qp = user.qp;
  publish(*window);
  if (excess == nullptr) return {};
  return broke(Rule::WindowExcess, "key {:#x} is bound to {:#x} + {} of lkey {:#x}, but {}",
               window->key(), binding.address, binding.length, binding.region_key, excess)
      .with_key(binding.region_key);
}

Verdict KeyTable::configure(KeyUser user, const WindowBinding& change,
                            std::optional<KeyLayout> layout,
                            const std::optional<Conversion>& conversion) {
  using Precondition = WindowBinding::Precondition;
  const auto refuse = [&](const std::string& why) {
    return broke(Rule::KeyConfigure, "cannot configure key {:#x}: {}", change.window, why)
        .with_key(change.window);
  };

  MemoryKey* const key = find_by_index(change.window);
  if (key != nullptr && key->is_window()) {
    return broke(Rule::NotModelled, "a UMR on a window, other than libmlx5's, is not modelled");
  }
  if (key == nullptr || key->kind != Kind::Indirect) return refuse("it is no indirect key");
  KeyContext& context = *key->context;
  if (key->pd != user.pd) return refuse("it belongs to another protection domain");
  if (!context.takes_umr) return refuse("it was created without umr_en");
  if (change.precondition == Precondition::IsFree && !context.is_free) {
    return refuse("it is in use, and the UMR checks that it is free");
  }
  if (change.precondition == Precondition::IsInUse && context.is_free) {
    return refuse("it is free, and the UMR checks that it is in use");
  }

  OffloadState& offloads = context.offloads;
  if (change.bsf_size > offloads.bsf_room) {
    return refuse(
        text("it has room for a BSF of {} bytes, not {}", offloads.bsf_room, change.bsf_size));
  }
  if ((change.fields & WindowBinding::kBsfUse) && change.uses_bsf && offloads.bsf_room == 0) {
    return refuse("it was created without room for a BSF");
  }
  if (conversion && conversion->encryption && !offloads.needs_encryption) {
    return refuse("it was created without crypto_en");
  }

  if (layout) {
    const size_t end = change.first_piece + layout->entries();
    if (end > context.capacity) {
      return refuse(text("its list has room for {} entries, not {}", context.capacity, end));
    }
    if (change.is_partial && layout->entries() == layout->pieces().size()) {
      std::vector<KeyLayout::Piece> pieces = context.layout.pieces();
      pieces.resize(std::max(pieces.size(), end), {.length = context.piece_length});
      std::ranges::copy(layout->pieces(), pieces.begin() + change.first_piece);
      layout = KeyLayout(std::move(pieces));
    }
    context.layout = std::move(*layout);
  }
  if (conversion) offloads.conversion = conversion;
  if (change.fields & WindowBinding::kBsfUse) offloads.uses_bsf = change.uses_bsf;
  if (change.fields & WindowBinding::kErrorCount) offloads.expects_odd_errors = change.odd_errors;
  offloads.forget_transfers();
  if (change.fields & WindowBinding::kTag) key->tag = change.new_tag;
  if (change.fields & WindowBinding::kIova) key->iova = change.iova;
  if (change.fields & WindowBinding::kLength) key->length = change.length;
  if (change.fields & WindowBinding::kFreedom) context.is_free = change.frees;
  if (change.fields & WindowBinding::kQp) context.qp = change.qp;
  key->access = (key->access & ~change.changed_access) | (change.access & change.changed_access);
  publish(*key);
  return {};
}

Verdict KeyTable::invalidate(KeyUser user, uint32_t key, Origin origin) {
  MemoryKey* const window = find(key);
  KeyContext* const context = window != nullptr ? window->context.get() : nullptr;
  const char* why = nullptr;
  if (window == nullptr || (window->kind != Kind::WindowType2 && context == nullptr)) {
    why = "it is not the key of a type 2 window";
  } else if (window->pd != user.pd) {
    why = "it belongs to another protection domain";
  } else if (context != nullptr && origin == Origin::Local && !context->takes_umr) {
    why = "it was created without umr_en";
  } else if (context != nullptr && origin == Origin::Remote &&
             !context->takes_remote_invalidation) {
    why = "it was created without leave for remote invalidation";
  } else if (window->region_key != 0 && window->bound_qp != user.qp) {
    why = "another QP bound it";
  }
  if (why != nullptr)
    return broke(Rule::InvalidateKey, "cannot invalidate {:#x}: {}", key, why).with_key(key);
  if (context != nullptr) context->is_free = true;
  unbind(*window);
  return {};
}

void KeyTable::unbind(MemoryKey& window) {
  MemoryKey* const region = find(window.region_key);
  if (region != nullptr && region->bound_windows > 0) --region->bound_windows;
  window.region_key = 0;
  window.view.withdraw();
}

}  // namespace hcasim::sim
