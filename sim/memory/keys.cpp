#include "sim/memory/keys.hpp"

#include <algorithm>

#include "sim/base/bytes.hpp"
#include "sim/host/heap_poison.hpp"
#include "sim/host/host_memory.hpp"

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

/// The use that a window or indirect key makes of the key behind it, which need only allow it
/// locally. Empty past the end of the key's list.
std::optional<KeyUse> next_use(const MemoryKey& key, const KeyUse& use) {
  const uint32_t right = use.writes() ? IBV_ACCESS_LOCAL_WRITE : 0;
  const uint64_t offset = use.address - key.iova;
  if (key.is_window()) return KeyUse{key.region_key, key.target + offset, use.length, right};
  const std::optional<KeyLayout::Piece> piece = key.context->layout.at(offset);
  if (!piece) return std::nullopt;
  return KeyUse{piece->key, piece->address,
                static_cast<uint32_t>(std::min<uint64_t>(use.length, piece->length)), right};
}

KeyTable::Resolved locate(const MemoryKey& region, const KeyUse& use) {
  auto* const data = reinterpret_cast<std::byte*>(region.target + (use.address - region.iova));
  auto length = static_cast<uint32_t>(region.covered(use.address, use.length));
  if (region.access & IBV_ACCESS_ON_DEMAND) length = fault_in(data, length, use.writes());
  return {data, length, &region};
}

/// For objects that no other process names.
BlockSource private_numbers() {
  return [next = uint32_t{0}]() mutable -> Result<uint32_t> {
    if (next + kNumbersPerBlock >= kNumberLimit) return Error{ENOMEM};
    return next += kNumbersPerBlock;
  };
}

}  // namespace

KeyTable::KeyTable(BlockSource numbers, uint8_t tag, WriteLog& writes, UndoLog& undo)
    : psvs(private_numbers()),
      deks(private_numbers()),
      keys_(std::move(numbers)),
      next_tag_(tag),
      writes_(writes),
      undo_(undo) {}

Status KeyTable::add(MemoryKey& key) {
  // An odd step visits every tag, and makes neighbouring keys differ by more than one.
  next_tag_ += 0x35;
  key.tag = next_tag_;
  HCASIM_CHECK(key.index.take(keys_, key));
  publish(key);
  return {};
}

void KeyTable::mark(Snapshot& snapshot) {
  keys_.mark(snapshot);
  psvs.mark(snapshot);
  deks.mark(snapshot);
  snapshot.keep(next_tag_, conversion_fault_);
  for (uint32_t cursor = 0; Psv* const psv = psvs.next(cursor);) snapshot.keep(psv->crc_state);
  for (uint32_t cursor = 0; MemoryKey* const key = keys_.next(cursor);) {
    if (key->context) snapshot.keep(*key->context);
    if (key->paged_in) snapshot.keep(*key->paged_in);
    if (key->kind != Kind::Region || key->context) {
      snapshot.keep(key->tag, key->access, key->iova, key->length, key->target, key->region_key,
                    key->bound_qp);
    }
    if (key->kind != Kind::Region) continue;
    // What lay behind an on-demand page may since have become anything else.
    key->is_marked = !key->paged_in;
    snapshot.keep(key->bound_windows);
    if (key->context) continue;
    const auto identity = [this, index = key->key()] {
      const MemoryKey* const now = find(index);
      return now != nullptr ? std::optional(std::tuple(now, now->pin.get(), now->paged_in.get(),
                                                       now->access, now->pd))
                            : std::nullopt;
    };
    snapshot.require([identity, before = identity()] {
      return identity() == before ? Status{} : cannot_undo("a region has been registered again");
    });
  }
}

const char* KeyTable::objection(KeyUser user, const MemoryKey* key, uint32_t right) const {
  if (key == nullptr) return "names no region or window that this process has on the adapter";
  if (key->pd != user.pd) return "belongs to another protection domain";
  if (const KeyContext* const context = key->context.get()) {
    if (context->is_free) return "is free: it has not been configured, or has been invalidated";
    if (context->qp != kAnyQp && context->qp != user.qp) {
      return "is bound to another QP; a qpn of 0xffffff in its context stands for any";
    }
    if (right == 0 && !context->local_read) return "lacks the right to read locally";
  }
  if (!user.may_page && (key->access & IBV_ACCESS_ON_DEMAND)) {
    return "is paged on demand, which odp_caps does not offer for this transport and operation";
  }
  if (!key->is_window()) return nullptr;
  if (right <= IBV_ACCESS_LOCAL_WRITE) return "is a window's, which serves remote access only";
  if (key->region_key == 0) return "names a window that is not bound";
  if (key->kind == Kind::WindowType2 && key->bound_qp != user.qp) {
    return "names a type 2 window that another QP bound";
  }
  if (find(key->region_key) == nullptr) return "names a window whose region is gone";
  return nullptr;
}

const MemoryKey* KeyTable::open(KeyUser user, const KeyUse& use) const {
  const MemoryKey* const key = find(use.key);
  if (objection(user, key, use.right) != nullptr) return nullptr;
  return (key->access & use.right) == use.right ? key : nullptr;
}

KeyTable::Resolved KeyTable::resolve(KeyUser user, KeyUse use) const { return descend(user, use); }

KeyTable::Resolved KeyTable::descend(KeyUser user, KeyUse& use) const {
  for (uint32_t depth = 0; depth <= kMaxIndirection; ++depth) {
    if (use.key == kNullKey && !use.is_remote()) return {nullptr, use.length};
    const MemoryKey* const key = open(user, use);
    if (key == nullptr) break;
    if (key->kind == Kind::Region) return locate(*key, use);
    use.length = key->covered(use.address, use.length);
    if (key->converts()) return {nullptr, use.length, key};
    const std::optional<KeyUse> next = next_use(*key, use);
    if (use.length == 0 || !next) break;
    use = *next;
  }
  return {};
}

void KeyTable::append(const Resolved& piece, bool writes, Payload& payload) const {
  const Pin* const pin = piece.data != nullptr ? piece.region->pin.get() : nullptr;
  payload.append(piece.data, piece.length, pin);
  if (!writes || piece.data == nullptr) return;
  writes_.add(piece.data, piece.length);
  if (piece.region->is_marked && undo_.is_on()) undo_.save({piece.data, pin}, piece.length);
}

uint32_t KeyTable::map(KeyUser user, const KeyUse& use, Payload& payload) const {
  const MemoryKey* const key = open(user, use);
  if (key == nullptr || !key->pin || key->pin->is_disturbed() || has_address_sanitizer()) {
    return map_pieces(user, use, payload);
  }
  const Resolved piece = locate(*key, use);
  if (piece.length > 0) append(piece, use.writes(), payload);
  return piece.length;
}

[[gnu::noinline]] uint32_t KeyTable::map_pieces(KeyUser user, KeyUse use, Payload& payload) const {
  KeyUse rest = use;
  while (rest.length > 0) {
    KeyUse last = rest;
    Resolved piece = descend(user, last);
    if (piece.length == 0) break;
    const MemoryKey* const region = piece.region;
    if (region != nullptr && region->kind == Kind::Indirect) [[unlikely]] {
      KeyUser converting = user;
      converting.ends_message &= piece.length == rest.length;
      last.right = use.right;
      conversion_fault_ = map_converted(converting, *region, last, payload);
      if (conversion_fault_) {
        conversion_fault_->key = use.key;
        break;
      }
      rest.address += piece.length;
      rest.length -= piece.length;
      continue;
    }
    if (region != nullptr && region->paged_in) region->paged_in->add(piece.data, piece.length);
    if (piece.is_disturbed() && !payload.misuse) payload.misuse = check_pages(rest, piece);
    if (has_address_sanitizer() && !piece.is_disturbed()) {
      if (Verdict verdict = check_heap(rest, piece); !payload.misuse)
        payload.misuse = std::move(verdict);
    }
    append(piece, use.writes(), payload);
    rest.address += piece.length;
    rest.length -= piece.length;
  }
  return use.length - rest.length;
}

bool KeyTable::page_in(KeyUser user, const KeyUse& use) const {
  const MemoryKey* const key = find(use.key);
  return key != nullptr && !key->pin && page_in_pieces(user, use);
}

[[gnu::noinline]] bool KeyTable::page_in_pieces(KeyUser user, KeyUse use) const {
  bool has_faulted = false;
  for (Resolved piece; use.length > 0 && (piece = resolve(user, use)).length > 0;) {
    if (piece.region != nullptr && piece.region->paged_in) {
      has_faulted |= piece.region->paged_in->add(piece.data, piece.length);
    }
    use.address += piece.length;
    use.length -= piece.length;
  }
  return has_faulted;
}

bool KeyTable::admits(KeyUser user, const KeyUse& use) const {
  if (use.length == 0 || (use.key == kNullKey && !use.is_remote())) return true;
  const MemoryKey* const key = open(user, use);
  return key != nullptr && key->covered(use.address, use.length) == use.length;
}

[[gnu::noinline]] Violation KeyTable::refusal(KeyUser user, const KeyUse& use) const {
  if (Verdict fault = std::exchange(conversion_fault_, std::nullopt);
      fault && fault->key == use.key)
    return std::move(*fault);
  return explain(user, use).with_key(use.key);
}

Violation KeyTable::explain(KeyUser user, const KeyUse& use) const {
  if (admits(user, use)) return explain_descent(user, use);
  const bool remote = use.is_remote();
  const char* const field = remote ? "rkey" : "lkey";
  const MemoryKey* const key = find(use.key);
  if (const char* const why = objection(user, key, use.right)) {
    const bool swapped = key == nullptr && find(boost::endian::endian_reverse(use.key)) != nullptr;
    return broke(remote ? Rule::RkeyInvalid : Rule::LkeyInvalid, "{} {:#x} {}{}", field, use.key,
                 why, swapped ? ", but would with its bytes swapped" : "");
  }
  if ((key->access & use.right) != use.right) {
    return broke(remote ? Rule::RkeyAccess : Rule::LkeyAccess, "{} {:#x} lacks {}", field, use.key,
                 name_of_right(use.right));
  }
  return broke(remote ? Rule::RkeyRange : Rule::LkeyRange,
               "{:#x} + {} leaves the range of {} {:#x}, which is {:#x} + {}{}", use.address,
               use.length, field, use.key, key->iova, key->reach(),
               key->converts() ? " as the wire counts it" : "");
}

Violation KeyTable::explain_descent(KeyUser user, KeyUse use) const {
  const Rule rule = use.is_remote() ? Rule::RkeyRange : Rule::LkeyRange;
  for (Resolved piece; use.length > 0 && (piece = resolve(user, use)).length > 0;) {
    use.address += piece.length;
    use.length -= piece.length;
  }
  use.length = 1;
  const std::string place =
      text("at {:#x}, {} {:#x}", use.address, use.is_remote() ? "rkey" : "lkey", use.key);

  for (uint32_t depth = 0; depth <= kMaxIndirection; ++depth) {
    if (!admits(user, use)) {
      return broke(rule, "{} leads to another key, and {}", place, refusal(user, use).detail);
    }
    const MemoryKey* const key = find(use.key);
    if (key == nullptr || key->kind == Kind::Region) {
      return broke(rule, "{} is paged on demand, and that page is not mapped{}", place,
                   use.writes() ? " for writing" : "");
    }
    const std::optional<KeyUse> next = next_use(*key, use);
    if (!next) return broke(rule, "{} is longer than the list of key {:#x}", place, use.key);
    use = *next;
  }
  return broke(rule, "{} leads through more than {} indirect keys", place, kMaxIndirection);
}

}  // namespace hcasim::sim
