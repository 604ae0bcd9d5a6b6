#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "abi/runtime/interface.hpp"

namespace hcasim::abi {

/// One entry of /sys or /dev.
struct TreeEntry {
  enum class Kind : uint8_t { Attribute, Link, Directory, DeviceNode };

  Kind kind;
  /// An attribute's bytes, or the absolute path that a link leads to.
  std::string content;
};

/// By absolute path. The directories above an entry are implied.
using TreeLayout = std::map<std::string, TreeEntry, std::less<>>;

/// What Linux shows of these interfaces and their adapters, less what `describe_ports` gives.
TreeLayout describe_host(std::string_view host, std::span<const Interface> interfaces);

/// The ports' fixed attributes, tables and counters, which are most of a tree.
TreeLayout describe_ports(std::span<const sim::AdapterIdentity> adapters);
/// Is part of each of their paths.
inline constexpr std::string_view kPortsFolder = "/ports/";

}  // namespace hcasim::abi
