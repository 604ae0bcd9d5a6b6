#include "sim/memory/keys.hpp"

#include <algorithm>

#include "sim/base/bytes.hpp"

namespace hcasim::sim {
namespace {

using Kind = MemoryKey::Kind;

const char* name_of_right(uint32_t right) {
  switch (right) {
    case IBV_ACCESS_LOCAL_WRITE: return "IBV_ACCESS_LOCAL_WRITE";
    case IBV_ACCESS_REMOTE_WRITE: return "IBV_ACCESS_REMOTE_WRITE";
    case IBV_ACCESS_REMOTE_READ: return "IBV_ACCESS_REMOTE_READ";
    default: return "IBV_ACCESS_REMOTE_ATOMIC";
  }
}

/// How much of `length` bytes at `address` lies within `key`.
uint64_t covered(const MemoryKey& key, uint64_t address, uint64_t length) {
  const uint64_t offset = address - key.iova;
  return offset < key.length ? std::min(length, key.length - offset) : 0;
}

}  // namespace

Status KeyTable::add(MemoryKey& key) {
  // An odd step visits every tag, and makes neighbouring keys differ by more than one.
  next_tag_ += 0x35;
  key.tag = next_tag_;
  return key.index.take(keys_, key);
}

MemoryKey* KeyTable::find(uint32_t key) const {
  MemoryKey* const found = keys_.find(key >> 8);
  return found != nullptr && found->key() == key ? found : nullptr;
}

const char* KeyTable::objection(KeyUser user, const MemoryKey* key, bool remote) const {
  if (key == nullptr) return "names no region or window of this process";
  if (key->pd != user.pd) return "belongs to another protection domain";
  if (key->kind == Kind::Region) return nullptr;
  if (!remote) return "is a window's, which serves remote access only";
  if (key->region_key == 0) return "names a window that is not bound";
  if (key->kind == Kind::WindowType2 && key->bound_qp != user.qp) {
    return "names a type 2 window that another QP bound";
  }
  if (find(key->region_key) == nullptr) return "names a window whose region is gone";
  return nullptr;
}

KeyTable::Resolved KeyTable::resolve(KeyUser user, const KeyUse& use) const {
  if (use.key == kNullKey && !use.is_remote()) return {nullptr, use.length};
  const MemoryKey* key = find(use.key);
  if (objection(user, key, use.is_remote()) != nullptr) return {};
  if ((key->access & use.right) != use.right) return {};

  uint64_t length = covered(*key, use.address, use.length);
  uint64_t address = key->target + (use.address - key->iova);
  if (key->kind != Kind::Region) {
    // The region may have been registered anew since the bind.
    key = find(key->region_key);
    length = covered(*key, address, length);
    address = key->target + (address - key->iova);
  }
  return {reinterpret_cast<std::byte*>(address), static_cast<uint32_t>(length)};
}

Violation KeyTable::refusal(KeyUser user, const KeyUse& use) const {
  const bool remote = use.is_remote();
  const char* const field = remote ? "rkey" : "lkey";
  const MemoryKey* const key = find(use.key);
  if (const char* const why = objection(user, key, remote)) {
    const bool swapped = key == nullptr && find(boost::endian::endian_reverse(use.key)) != nullptr;
    return broke(remote ? Rule::RkeyInvalid : Rule::LkeyInvalid, "{} {:#x} {}{}", field, use.key,
                 why, swapped ? ", but would with its bytes swapped" : "");
  }
  if ((key->access & use.right) != use.right) {
    return broke(remote ? Rule::RkeyAccess : Rule::LkeyAccess, "{} {:#x} lacks {}", field, use.key,
                 name_of_right(use.right));
  }
  return broke(remote ? Rule::RkeyRange : Rule::LkeyRange,
               "{:#x} + {} leaves the range of {} {:#x}, which is {:#x} + {}", use.address,
               use.length, field, use.key, key->iova, key->length);
}

Verdict KeyTable::bind(KeyUser user, const WindowBinding& binding) {
  const auto refuse = [&](const char* why) {
    return broke(Rule::WindowBind, "cannot bind key {:#x} to {:#x} + {} of lkey {:#x}: {}",
                 binding.window, binding.address, binding.length, binding.region_key, why);
  };

  MemoryKey* const window = keys_.find(binding.window >> 8);
  if (window == nullptr || window->kind == Kind::Region) return refuse("it is not a window's");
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
  if (objection(user, region, false) != nullptr) {
    return refuse("that is no region of the QP's protection domain");
  }
  if (binding.needs_bind_right && !(region->access & IBV_ACCESS_MW_BIND)) {
    return refuse("the region lacks IBV_ACCESS_MW_BIND");
  }
  if ((binding.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) &&
      !(region->access & IBV_ACCESS_LOCAL_WRITE)) {
    return refuse("the region lacks IBV_ACCESS_LOCAL_WRITE");
  }
  if (covered(*region, binding.address, binding.length) < binding.length) {
    return refuse("the range leaves the region");
  }

  unbind(*window);
  ++region->bound_windows;
  window->tag = binding.new_tag;
  window->access = binding.access;
  window->iova = binding.iova;
  window->length = binding.length;
  window->target = binding.address;
  window->region_key = binding.region_key;
  window->bound_qp = user.qp;
  return {};
}

Verdict KeyTable::invalidate(KeyUser user, uint32_t key) {
  MemoryKey* const window = find(key);
  const char* why = nullptr;
  if (window == nullptr || window->kind != Kind::WindowType2) {
    why = "it is not the key of a type 2 window";
  } else if (window->pd != user.pd) {
    why = "it belongs to another protection domain";
  } else if (window->region_key != 0 && window->bound_qp != user.qp) {
    why = "another QP bound it";
  }
  if (why != nullptr) return broke(Rule::InvalidateKey, "cannot invalidate {:#x}: {}", key, why);
  unbind(*window);
  return {};
}

void KeyTable::unbind(MemoryKey& window) {
  MemoryKey* const region = find(window.region_key);
  if (region != nullptr && region->bound_windows > 0) --region->bound_windows;
  window.region_key = 0;
}

}  // namespace hcasim::sim
