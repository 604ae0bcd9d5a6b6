#pragma once

#include <functional>
#include <memory>
#include <string>

#include "sim/base/number_table.hpp"
#include "sim/check/origin.hpp"
#include "sim/check/rules.hpp"
#include "sim/format/key_layout.hpp"
#include "sim/host/paged_in.hpp"
#include "sim/memory/key_view.hpp"
#include "sim/memory/offload_state.hpp"
#include "sim/memory/payload.hpp"
#include "sim/memory/undo_log.hpp"
#include "sim/memory/write_log.hpp"

namespace hcasim::sim {

/// mlx5's key for the null MR, which belongs to every protection domain.
inline constexpr uint32_t kNullKey = 0x700;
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
  OffloadState offloads;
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

  /// Of a region in the program's memory, unless it is paged on demand.
  std::shared_ptr<const Pin> pin;
  /// Of one that is.
  std::unique_ptr<PagedIn> paged_in;

  /// Of a window; 0 while it is not bound.
  uint32_t region_key = 0;
  uint32_t bound_qp = 0;
  /// Of a region.
  uint32_t bound_windows = 0;
  /// Of a region: it is in a snapshot, and so outlives the undo log's entries.
  bool is_marked = false;

  /// Never null in an indirect key.
  std::unique_ptr<KeyContext> context;
  Number<MemoryKey> index;
  /// Last, so that it goes before all that it points to.
  Exhibit<KeyView> view;

  uint32_t key() const { return index.get() << 8 | tag; }
  bool is_window() const { return kind == Kind::WindowType1 || kind == Kind::WindowType2; }
  /// Whether it is a signature or crypto key.
  bool converts() const { return context && context->offloads.is_on(); }
  uint64_t converted_length() const;
  /// Its length as its users see it.
  uint64_t reach() const { return converts() ? converted_length() : length; }
  /// How much of `size` bytes at `address` lies within the key.
  uint64_t covered(uint64_t address, uint64_t size) const {
    const uint64_t offset = address - iova;
    const uint64_t end = reach();
    return offset < end ? std::min(size, end - offset) : 0;
  }
};

/// Who uses a key.
struct KeyUser {
  uint32_t pd;
  uint32_t qp;
  /// Whether odp_caps lets this transport and operation use an on-demand region.
  bool may_page = true;
  // For keys that convert.
  bool is_requester = false;
  bool ends_message = false;
  bool is_converting = false;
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

/// The keys of one adapter, and the only way to registered memory. keys.cpp has their use,
/// key_offloads.cpp that of signature and crypto keys, key_misuse.cpp the memory behind them,
/// key_changes.cpp what WQEs do to them, and key_view.cpp what other processes see of them.
class KeyTable {
 public:
  struct Resolved {
    /// Null for the null MR, and if `region` is a key that converts.
    std::byte* data = nullptr;
    uint32_t length = 0;
    const MemoryKey* region = nullptr;

    /// Whether `data` may no longer be the region's.
    bool is_disturbed() const { return region && region->pin && region->pin->is_disturbed(); }
  };

  KeyTable(BlockSource numbers, uint8_t tag, WriteLog& writes, UndoLog& undo);

  /// Of all the process's adapters.
  const WriteLog& writes() const { return writes_; }

  /// Gives `key` its index and tag.
  Status add(MemoryKey& key);
  /// Shows visitors the keys that are added from now on, as those of the adapter at `lid`.
  void expose(Exposure& exposure, uint16_t lid) {
    exposure_ = &exposure;
    lid_ = lid;
  }
  /// Null until then.
  Exposure* exposure() const { return exposure_; }
  /// After every change of the key.
  void publish(MemoryKey& key) const;
  MemoryKey* find(uint32_t key) const {
    MemoryKey* const found = find_by_index(key);
    return found != nullptr && found->tag == static_cast<uint8_t>(key) ? found : nullptr;
  }
  /// Whatever its tag.
  MemoryKey* find_by_index(uint32_t key) const { return keys_.find(key >> 8); }

  /// As much of the range, from its start, as may be used and lies in one piece.
  Resolved resolve(KeyUser user, KeyUse use) const;
  /// Appends all of the range that may be used, and returns how much that is.
  uint32_t map(KeyUser user, const KeyUse& use, Payload& payload) const;
  /// Faults in the range's on-demand pages, and returns whether any needed it.
  bool page_in(KeyUser user, const KeyUse& use) const;
  /// Whether the key itself allows all of the range. What lies behind it may still refuse.
  bool admits(KeyUser user, const KeyUse& use) const;
  /// Why not all of the range may be used.
  Violation refusal(KeyUser user, const KeyUse& use) const;

  /// A mere warning means that the window is bound.
  Verdict bind(KeyUser user, const WindowBinding& binding);
  /// Without `layout`, the key keeps its list, and without `conversion` its BSF.
  Verdict configure(KeyUser user, const WindowBinding& change, std::optional<KeyLayout> layout,
                    const std::optional<Conversion>& conversion = {});
  Verdict set_psv(KeyUser user, uint32_t number, uint64_t signature);
  enum class Origin : uint8_t { Local, Remote };
  Verdict invalidate(KeyUser user, uint32_t key, Origin origin);
  void unbind(MemoryKey& window);

  void mark(Snapshot& snapshot);

  /// Kept by those who make keys for the program.
  KeyRecords records;
  NumberTable<Psv> psvs;
  NumberTable<Dek> deks;
  std::function<void(KeyUser, const SignatureError&, bool gets_cqe)> on_signature_error;

 private:
  class OffloadAccess;

  /// As `resolve`. It leaves in `use` the use of the last key.
  Resolved descend(KeyUser user, KeyUse& use) const;
  /// As `map`, for a range that may lie in several pieces.
  uint32_t map_pieces(KeyUser user, KeyUse use, Payload& payload) const;
  bool page_in_pieces(KeyUser user, KeyUse use) const;
  void append(const Resolved& piece, bool writes, Payload& payload) const;
  Verdict map_converted(KeyUser user, const MemoryKey& key, const KeyUse& use,
                        Payload& payload) const;
  /// Null if `user` may use the key at all, and otherwise why not.
  const char* objection(KeyUser user, const MemoryKey* key, uint32_t right) const;
  /// The key, if `user` has the right that `use` needs.
  const MemoryKey* open(KeyUser user, const KeyUse& use) const;
  Violation explain(KeyUser user, const KeyUse& use) const;
  /// Of a use that its key admits.
  Violation explain_descent(KeyUser user, KeyUse use) const;

  static Verdict check_pages(const KeyUse& use, const Resolved& piece);
  /// Takes from `piece` what must not be written.
  static Verdict check_heap(const KeyUse& use, Resolved& piece);

  NumberTable<MemoryKey> keys_;
  uint8_t next_tag_;
  WriteLog& writes_;
  UndoLog& undo_;
  Exposure* exposure_ = nullptr;
  uint16_t lid_ = 0;
  /// Why a key that converts has just cut `map` short, for the `refusal` that follows.
  mutable Verdict conversion_fault_;
};

}  // namespace hcasim::sim
