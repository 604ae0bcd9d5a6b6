#pragma once

#include <optional>

#include "sim/base/result.hpp"
#include "sim/format/work_request.hpp"

// From an address to the port that has it. A port is found for as long as its fabric lasts, also
// when no process is left on its host.

namespace hcasim::sim {

class Engine;
struct Adapter;
struct Packet;

/// The first of this process's adapters that has `address`. Every host has the loopback addresses.
Adapter* adapter_with(Engine& engine, const Gid& address);

std::optional<Port> port_at(const Engine& engine, uint16_t lid);
/// Only Ethernet ports.
std::optional<Port> port_with(const Engine& engine, const Mac& mac);
/// By GID or IP address. The loopback addresses are the default host's.
std::optional<Port> port_with(const Engine& engine, LinkLayer link, const Gid& address);

/// Linux's part in a path from a port: the checks of the source GID and, on Ethernet, the
/// neighbour's MAC and the route's hop limit. An error has the errno and the cause.
Status resolve_path(const Adapter& from, AddressVector& path);

/// The device's part in any path, of a QP or of a WQE. On Ethernet it makes the path global, and
/// puts in the LID of the port with the path's MAC, or 0 if there is none. False if the port has
/// no GID of the path's index.
[[nodiscard]] bool route(const Adapter& from, AddressVector& path);

/// For answering a packet that has come to `adapter`.
AddressVector way_back(const Adapter& adapter, const Packet& packet);

}  // namespace hcasim::sim
