#pragma once

#include <memory>
#include <string>

#include "sim/check/rules.hpp"
#include "sim/memory/key_layout.hpp"
#include "sim/memory/number_table.hpp"
#include "sim/memory/payload.hpp"

namespace hcasim::sim {

/// mlx5's key for the null MR, which belongs to every protection domain.
inline constexpr uint32_t kNullKey = 0x700;
/// In place of a QP number, in a key that is bound to none.
inline constexpr uint32_t kAnyQp = 0xffffff;
/// How many indirect keys an access may pass through.
inline constexpr uint32_t kMaxIndirection = 4;
inline constexpr uint32_t kMaxKeyPieces = 1U << 16;

/// What only a key made by firmware command has.
struct KeyContext {
  bool is_free = false;
  bool local_read = true;
  bool takes_umr = false;
  bool takes_remote_invalidation = false;
  uint32_t qp = kAnyQp;
  /// Of an indirect key: the room for its list, in entries of 16 bytes.
  uint32_t capacity = 0;
  /// Not 0 if all of its pieces are this long, whatever their entries say.
  uint64_t piece_length = 0;
  KeyLayout layout;
};

/// A memory region, window or indirect key. Its key is a 24-bit index and an 8-bit tag.
struct MemoryKey {
  enum class Kind : uint8_t { Region, WindowType1, WindowType2, Indirect };

  Kind kind = Kind::Region;
  uint8_t tag = 0;
  uint32_t pd = 0;
  /// IBV_ACCESS_* bits.
  uint32_t access = 0;
  uint64_t iova = 0;
  uint64_t length = 0;
  /// Where `iova` lies: in the process for a region, in `region_key` for a window.
  uint64_t target = 0;

  /// Of a window; 0 while it is not bound.
  uint32_t region_key = 0;
  uint32_t bound_qp = 0;
  /// Of a region.
  uint32_t bound_windows = 0;

  /// Never null in an indirect key.
  std::unique_ptr<KeyContext> context;
  Number<MemoryKey> index;

  uint32_t key() const { return index.get() << 8 | tag; }
  bool is_window() const { return kind == Kind::WindowType1 || kind == Kind::WindowType2; }
  /// Whether its domain, rights and range say all about its use.
  bool is_plain_region() const {
    return kind == Kind::Region && !context && !(access & IBV_ACCESS_ON_DEMAND);
  }
  /// How much of `size` bytes at `address` lies within the key.
  uint64_t covered(uint64_t address, uint64_t size) const {
    const uint64_t offset = address - iova;
    return offset < length ? std::min(size, length - offset) : 0;
  }
  /// Of a region.
  std::byte* locate(uint64_t address) const {
    return reinterpret_cast<std::byte*>(target + (address - iova));
  }
};

/// Who uses a key.
struct KeyUser {
  uint32_t pd;
  uint32_t qp;
};

struct KeyUse {
  uint32_t key;
  uint64_t address;
  uint32_t length;
  /// One IBV_ACCESS_* bit, or 0 for a local read.
  uint32_t right;

  bool is_remote() const { return right > IBV_ACCESS_LOCAL_WRITE; }
  bool writes() const { return right != 0 && right != IBV_ACCESS_REMOTE_READ; }
};

/// A request to change a key: the bind of a window, or on mlx5 any UMR.
struct WindowBinding {
  enum Field : uint8_t { kTag = 1, kIova = 2, kLength = 4, kFreedom = 8, kQp = 16 };
  enum class Precondition : uint8_t { None, IsFree, IsInUse };

  /// The window's key; only its index counts.
  uint32_t window = 0;
  uint8_t new_tag = 0;
  bool type2 = false;
  /// Only mlx4 keys have a bit for IBV_ACCESS_MW_BIND.
  bool needs_bind_right = false;
  bool frees = false;
  uint32_t region_key = 0;
  uint32_t access = 0;
  uint64_t address = 0;
  uint64_t iova = 0;
  /// 0 unbinds a type 1 window.
  uint64_t length = 0;

  // An indirect key takes only the fields and rights that are named here.
  uint8_t fields = 0;
  uint8_t changed_access = 0;
  Precondition precondition = Precondition::None;
  /// Only the entries from `first_piece` on are replaced, and the rest of the list stays.
  bool is_partial = false;
  uint16_t first_piece = 0;
  uint32_t qp = kAnyQp;
};

/// The one door to registered memory. keys.cpp has the way through it, key_changes.cpp what WQEs
/// do to keys.
class KeyTable {
 public:
  struct Resolved {
    /// Null for the null MR.
    std::byte* data = nullptr;
    uint32_t length = 0;
  };

  explicit KeyTable(Fabric& fabric) : keys_(fabric) {}

  /// Gives `key` its index and tag.
  Status add(MemoryKey& key);
  MemoryKey* find(uint32_t key) const {
    MemoryKey* const found = find_by_index(key);
    return found != nullptr && found->tag == static_cast<uint8_t>(key) ? found : nullptr;
  }
  /// Whatever its tag.
  MemoryKey* find_by_index(uint32_t key) const { return keys_.find(key >> 8); }

  /// As much of the range, from its start, as may be used and lies in one piece.
  Resolved resolve(KeyUser user, const KeyUse& use) const {
    const MemoryKey* const key = find(use.key);
    if (key == nullptr || !key->is_plain_region() || key->pd != user.pd ||
        (key->access & use.right) != use.right) {
      return descend(user, use);
    }
    return {key->locate(use.address), static_cast<uint32_t>(key->covered(use.address, use.length))};
  }
  /// Appends all of the range that may be used, and returns how much that is.
  uint32_t map(KeyUser user, const KeyUse& use, Payload& payload) const;
  /// Whether the key itself allows all of the range. What lies behind it may still refuse.
  bool admits(KeyUser user, const KeyUse& use) const;
  /// Why not all of the range may be used.
  Violation refusal(KeyUser user, const KeyUse& use) const;

  Verdict bind(KeyUser user, const WindowBinding& binding);
  /// Without `layout`, the key keeps its list.
  Verdict configure(KeyUser user, const WindowBinding& change, std::optional<KeyLayout> layout);
  enum class Origin : uint8_t { Local, Remote };
  Verdict invalidate(KeyUser user, uint32_t key, Origin origin);
  void unbind(MemoryKey& window);

 private:
  /// Null if `user` may use the key at all, and otherwise why not.
  const char* objection(KeyUser user, const MemoryKey* key, uint32_t right) const;
  /// The key, if `user` has the right that `use` needs.
  const MemoryKey* open(KeyUser user, const KeyUse& use) const;
  Resolved descend(KeyUser user, KeyUse use) const;
  /// Of a use that its key admits.
  Violation explain_descent(KeyUser user, KeyUse use) const;

  NumberTable<MemoryKey> keys_;
  uint8_t next_tag_ = 0;
};

}  // namespace hcasim::sim
