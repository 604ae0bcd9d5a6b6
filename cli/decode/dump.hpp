#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "cli/decode/row.hpp"
#include "sim/base/result.hpp"

namespace hcasim::decode {

/// Of all the dumps in one input.
inline constexpr size_t kMaxDumpBytes = size_t{64} << 10;

enum class Entry : uint8_t { Cqe, Wqe };

/// Consecutive bytes, from one or more lines.
struct Dump {
  /// Where it starts, counted from 1.
  size_t line = 0;
  /// As printed, so that groups may still have to be turned around.
  std::vector<std::byte> bytes;
  size_t group_size = 1;
  ByteOrder order = ByteOrder::Unknown;
  /// What the text before it calls it.
  std::optional<Entry> announced;

  std::vector<std::byte> in_memory(ByteOrder assumed) const;
};

/// Finds the hex dumps, if any, among the other lines of what `plain_text` gave.
Result<std::vector<Dump>> find_dumps(std::string_view plain);

}  // namespace hcasim::decode
