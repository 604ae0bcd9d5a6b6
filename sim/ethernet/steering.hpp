#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <vector>

#include "sim/ethernet/frame.hpp"

// Which queues a frame goes to: flow rules choose QPs, and the hash of an RSS QP one of its queues.

namespace hcasim::sim {
class Qp;
}

namespace hcasim::sim::ethernet {

using HashKey = std::array<uint8_t, 40>;

/// `input` has at most 36 bytes.
uint32_t toeplitz(const HashKey& key, Bytes input);

struct Hash {
  uint32_t value = 0;
  bool covers_addresses = false;
  bool covers_ports = false;
};

/// Receive-side scaling.
struct Spreading {
  HashKey key{};
  /// IBV_RX_HASH_* bits.
  uint64_t fields = 0;
  /// Its length is a power of two.
  std::vector<Qp*> table;

  /// Over those of `fields` that the frame has.
  Hash hash(const Headers& headers) const;
  Qp& queue_of(const Hash& hash) const { return *table[hash.value & (table.size() - 1)]; }
};

struct FlowRule {
  /// The order in which frames meet rules.
  enum class Stage : uint8_t {
    /// Gets a copy of all that the port receives and sends.
    Sniffer,
    Normal,
    /// Gets what neither a normal rule nor the net device takes.
    Default,
  };

  Stage stage = Stage::Normal;
  /// Within the stage, lowest first.
  uint32_t level = 0;
  Fields mask;
  Fields value;
  /// Later levels still see the frame.
  bool passes_on = false;
  bool drops = false;
  std::optional<uint32_t> tag;
  Qp* qp = nullptr;
};

/// The rules of one direction of a port. A lookup costs a search for each distinct mask.
class FlowTable {
 public:
  /// Rules that differ only in their QP and actions, which all get the frame.
  using Entry = std::vector<const FlowRule*>;

  bool empty() const { return groups_.empty(); }
  /// `rule` stays where it is until it is removed.
  void add(const FlowRule& rule);
  void remove(const FlowRule& rule);
  /// The oldest rule of the entry that `rule` would join, or null.
  const FlowRule* twin_of(const FlowRule& rule) const;

  struct Match {
    Qp* qp;
    uint32_t tag;
    bool is_sniffer;
  };
  struct Outcome {
    std::vector<Match> matches;
    bool is_dropped = false;
  };
  /// Takes the frame through the stages up to `last`.
  Outcome steer(const Fields& fields, FlowRule::Stage last) const;

 private:
  using Key = std::array<uint32_t, sizeof(Fields) / sizeof(uint32_t)>;
  using Level = std::pair<FlowRule::Stage, uint32_t>;
  struct Group {
    Key mask;
    std::map<Key, Entry> entries;
  };

  static Key key_of(const Fields& fields, const Key& mask);
  static Key mask_of(const FlowRule& rule);

  /// The groups of a level are in the order of their making.
  std::map<Level, std::list<Group>> groups_;
};

}  // namespace hcasim::sim::ethernet
