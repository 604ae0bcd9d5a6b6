#pragma once

#include <memory>
#include <string>

#include "sim/check/rules.hpp"
#include "sim/memory/number_table.hpp"

namespace hcasim::sim {

/// mlx5's key for the null MR, which belongs to every protection domain.
inline constexpr uint32_t kNullKey = 0x700;

/// A memory region or window. Its key is a 24-bit index and an 8-bit tag.
struct MemoryKey {
  enum class Kind : uint8_t { Region, WindowType1, WindowType2 };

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

  Number<MemoryKey> index;

  uint32_t key() const { return index.get() << 8 | tag; }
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
};

struct WindowBinding {
  /// The window's key; only its index counts.
  uint32_t window = 0;
  uint8_t new_tag = 0;
  bool type2 = false;
  /// Only mlx4 keys have a bit for IBV_ACCESS_MW_BIND.
  bool needs_bind_right = false;
  uint32_t region_key = 0;
  uint32_t access = 0;
  uint64_t address = 0;
  uint64_t iova = 0;
  /// 0 unbinds a type 1 window.
  uint64_t length = 0;
};

/// The one door to registered memory.
class KeyTable {
 public:
  struct Resolved {
    /// Null for the null MR.
    std::byte* data = nullptr;
    /// How much of the range, from its start, may be used. If not all, `refusal` says why.
    uint32_t length = 0;
  };

  explicit KeyTable(Fabric& fabric) : keys_(fabric) {}

  /// Gives `key` its index and tag.
  Status add(MemoryKey& key);

  Resolved resolve(KeyUser user, const KeyUse& use) const;
  Violation refusal(KeyUser user, const KeyUse& use) const;

  Verdict bind(KeyUser user, const WindowBinding& binding);
  Verdict invalidate(KeyUser user, uint32_t key);
  void unbind(MemoryKey& window);

 private:
  MemoryKey* find(uint32_t key) const;
  /// Null if `user` may use the key at all, and otherwise why not.
  const char* objection(KeyUser user, const MemoryKey* key, bool remote) const;

  NumberTable<MemoryKey> keys_;
  uint8_t next_tag_ = 0;
};

}  // namespace hcasim::sim
