#pragma once

#include <algorithm>

#include "cli/decode/decode.hpp"

namespace hcasim::decode {

/// These take bytes as they lay in memory. `place` says where in the input they were.
Result<std::string> explain_cqes(Bytes bytes, const std::string& place, const Options& options);
Result<std::string> explain_wqes(Bytes bytes, const std::string& place, const Options& options);

/// The higher, the more the first entry looks like one that was really written. 0 for nonsense.
int cqe_likelihood(Bytes bytes, const Options& options);
int wqe_likelihood(Bytes bytes, const Options& options);

/// Explains the syndromes that UCX and the kernel log without a dump. Empty if there are none.
std::string explain_logged_syndromes(std::string_view plain);

/// The lines for the syndromes of an error CQE. `hardware` is mlx5's alone.
std::string explain_syndromes(uint8_t syndrome, uint8_t vendor, std::optional<uint8_t> hardware);
bool is_known_syndrome(uint8_t syndrome);

/// One line of a table of fields.
inline std::string field(std::string_view name, std::string_view value) {
  return text("  {:<19}{}\n", name, value);
}

inline std::string hex_field(std::string_view name, uint64_t value) {
  return field(name, text("{:#x}", value));
}

/// Zeros where `bytes` end too soon.
template <class T>
T view(Bytes bytes, size_t offset = 0) {
  T value{};
  if (fits(offset, sizeof value, bytes.size())) std::memcpy(&value, &bytes[offset], sizeof value);
  return value;
}

inline bool is_zero(Bytes bytes) {
  return std::ranges::all_of(bytes, [](std::byte byte) { return byte == std::byte{}; });
}

}  // namespace hcasim::decode
