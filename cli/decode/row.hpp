#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace hcasim::decode {

/// How the groups of digits in a dump stand for bytes in memory.
enum class ByteOrder : uint8_t { Unknown, Big, Little };

/// Turns each whole group of `group_size` bytes around.
void reverse_groups(std::vector<std::byte>& bytes, size_t group_size);

/// The hex on one line of text.
struct Row {
  /// As printed. Empty if the line is not part of a dump.
  std::vector<std::byte> bytes;
  size_t group_size = 0;
  /// The digits before the bytes, which may be an offset or an address.
  std::string_view label;
  /// What the line's style suggests, and what its column of characters proves.
  ByteOrder usual_order = ByteOrder::Unknown;
  ByteOrder proven_order = ByteOrder::Unknown;
  /// Of a line that is no row: how many groups of `group_size` it has nonetheless.
  size_t stray_groups = 0;
};

/// Takes a line of ASCII, and refers to it.
Row read_row(std::string_view line);

}  // namespace hcasim::decode
