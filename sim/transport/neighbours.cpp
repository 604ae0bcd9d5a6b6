#include "sim/transport/neighbours.hpp"

#include "sim/base/text.hpp"
#include "sim/engine.hpp"

namespace hcasim::sim {
namespace {

/// Linux's default for IPv4 and IPv6.
constexpr uint8_t kRouteHopLimit = 64;
/// A GUID has the LID above its last four bits, and a MAC ends in it.
constexpr uint16_t kLidMask = 0xfff;

template <class Matches>
std::optional<Port> own_port(const Engine& engine, Matches matches) {
  for (const Adapter& adapter : engine.adapters) {
    if (matches(adapter.identity)) return adapter.identity.port();
  }
  return std::nullopt;
}

}  // namespace

Adapter* adapter_with(Engine& engine, const Gid& address) {
  for (Adapter& adapter : engine.adapters) {
    if (adapter.identity.has_address(address)) return &adapter;
  }
  return is_loopback(address) && !engine.adapters.empty() ? &engine.adapters.front() : nullptr;
}

std::optional<Port> port_at(const Engine& engine, uint16_t lid) {
  const auto own = own_port(engine, [&](const AdapterIdentity& each) { return each.lid == lid; });
  return own ? own : engine.fabric.port_at(lid);
}

std::optional<Port> port_with(const Engine& engine, const Mac& mac) {
  const std::optional<Port> port = port_at(engine, boost::endian::load_big_u16(&mac[4]) & kLidMask);
  return port && port->link == LinkLayer::Ethernet && port->mac() == mac ? port : std::nullopt;
}

std::optional<Port> port_with(const Engine& engine, LinkLayer link, const Gid& address) {
  const auto own = own_port(engine, [&](const AdapterIdentity& each) {
    return each.link == link && each.has_address(address);
  });
  if (own) return own;

  const uint16_t last_bits = boost::endian::load_big_u16(&address[14]);
  const std::optional<Port> named =
      port_at(engine, (link == LinkLayer::Ethernet ? last_bits : last_bits >> 4) & kLidMask);
  if (named && named->link == link && named->gid() == address) return named;

  uint16_t lid = engine.fabric.lid_with(link, address);
  if (lid == 0 && is_loopback(address)) lid = engine.fabric.lid_with(link, kLoopbackV4);
  return port_at(engine, lid);
}

Status resolve_path(const Adapter& from, AddressVector& path) {
  const AdapterIdentity& identity = from.identity;
  if (!path.global) {
    if (!identity.is_ethernet()) return {};
    return Error{EINVAL, "an Ethernet port is addressed by GID, so ah_attr.is_global must be set"};
  }
  if (path.gid_index >= identity.gid_table_length()) {
    return Error{EINVAL, text("there is no GID of index {}", path.gid_index)};
  }
  if (!identity.is_ethernet()) return {};

  const std::optional<GidEntry> source = identity.gid_entry(path.gid_index);
  if (!source) return Error{ENODATA, text("entry {} of the GID table is empty", path.gid_index)};
  if (is_multicast(path.dgid)) {
    path.mac = multicast_mac(path.dgid);
    return {};
  }
  if (source->type == GidType::RoceV1 && is_link_local(path.dgid)) {
    path.mac = mac_in(path.dgid);
    return {};
  }
  if (is_ipv4(source->gid) != is_ipv4(path.dgid)) {
    return Error{EINVAL, text("of the source GID {} and the destination {}, only one is IPv4",
                              ip_text(source->gid), ip_text(path.dgid))};
  }
  const std::optional<Port> neighbour = port_with(from.engine, LinkLayer::Ethernet, path.dgid);
  if (!neighbour) {
    return Error{ETIMEDOUT,
                 text("no Ethernet port on the fabric has the address {}", ip_text(path.dgid))};
  }
  path.mac = neighbour->mac();
  path.hop_limit = kRouteHopLimit;
  return {};
}

bool route(const Adapter& from, AddressVector& path) {
  if (from.identity.is_ethernet()) {
    // All ports name one net device, so its MAC stands for whichever has the GID.
    const std::optional<Port> port = path.mac == from.identity.net_device_mac
                                         ? port_with(from.engine, LinkLayer::Ethernet, path.dgid)
                                         : port_with(from.engine, path.mac);
    path.dlid = port ? port->lid : 0;
    path.global = true;
  }
  if (!path.global) return true;
  const std::optional<GidEntry> source = from.identity.gid_entry(path.gid_index);
  if (source) path.type = source->type;
  return source.has_value();
}

AddressVector way_back(const Adapter& adapter, const Packet& packet) {
  if (!packet.has(Packet::kHasGrh)) return {.dlid = packet.source_lid};
  const GidType type = packet.roce.type;
  // A loopback address is in no table, and is answered from the port's first of its kind.
  const uint32_t first = (is_ipv4(packet.grh.dgid) ? 2 : 0) + (type == GidType::RoceV2 ? 1 : 0);
  return {.dlid = packet.source_lid,
          .global = true,
          .gid_index = static_cast<uint8_t>(
              adapter.identity.gid_index_of(packet.grh.dgid, type).value_or(first)),
          .hop_limit = packet.grh.hop_limit,
          .dgid = packet.grh.source_gid,
          .mac = packet.roce.source_mac,
          .udp_port = packet.roce.udp_port,
          .type = type};
}

}  // namespace hcasim::sim
