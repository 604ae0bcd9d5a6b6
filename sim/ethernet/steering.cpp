#include "sim/ethernet/steering.hpp"

#include <algorithm>
#include <bit>

#include <boost/container/static_vector.hpp>
#include <infiniband/verbs.h>

namespace hcasim::sim::ethernet {

uint32_t toeplitz(const HashKey& key, Bytes input) {
  uint32_t hash = 0;
  uint64_t window = boost::endian::load_big_u32(key.data());
  for (size_t i = 0; i < input.size(); ++i) {
    window = window << 8 | key[i + sizeof hash];
    for (int bit = 7; bit >= 0; --bit) {
      if (std::to_integer<int>(input[i]) >> bit & 1) hash ^= window >> (bit + 1);
    }
  }
  return hash;
}

Hash Spreading::hash(const Headers& headers) const {
  if (headers.ip_version == 0) return {};
  boost::container::static_vector<std::byte, sizeof(HashKey)> input;
  const auto add = [&](uint64_t field, Bytes bytes) {
    if (fields & field) input.insert(input.end(), bytes.begin(), bytes.end());
  };
  const auto address = [&](const auto& ip) {
    return std::as_bytes(std::span(ip)).first(headers.address_size());
  };
  const bool is_ipv4 = headers.ip_version == 4;
  add(is_ipv4 ? IBV_RX_HASH_SRC_IPV4 : IBV_RX_HASH_SRC_IPV6, address(headers.source_ip));
  add(is_ipv4 ? IBV_RX_HASH_DST_IPV4 : IBV_RX_HASH_DST_IPV6, address(headers.destination_ip));
  const size_t address_bytes = input.size();

  if (headers.transport != 0) {
    const std::array<Be16, 2> ports{headers.source_port, headers.destination_port};
    const Bytes bytes = std::as_bytes(std::span(ports));
    const bool is_tcp = headers.protocol == kTcp;
    add(is_tcp ? IBV_RX_HASH_SRC_PORT_TCP : IBV_RX_HASH_SRC_PORT_UDP, bytes.first(2));
    add(is_tcp ? IBV_RX_HASH_DST_PORT_TCP : IBV_RX_HASH_DST_PORT_UDP, bytes.last(2));
  }
  // Ports do not count in a packet of the IP version that was not asked for.
  constexpr uint64_t kAddresses =
      IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4 | IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6;
  if (address_bytes == 0 && (fields & kAddresses)) return {};
  return {toeplitz(key, {input.data(), input.size()}), address_bytes > 0,
          input.size() > address_bytes};
}

FlowTable::Key FlowTable::key_of(const Fields& fields, const Key& mask) {
  static_assert(std::has_unique_object_representations_v<Fields>);
  auto key = std::bit_cast<Key>(fields);
  for (size_t i = 0; i < key.size(); ++i) key[i] &= mask[i];
  return key;
}

FlowTable::Key FlowTable::mask_of(const FlowRule& rule) { return std::bit_cast<Key>(rule.mask); }

void FlowTable::add(const FlowRule& rule) {
  std::list<Group>& groups = groups_[{rule.stage, rule.level}];
  auto group = std::ranges::find(groups, mask_of(rule), &Group::mask);
  if (group == groups.end()) group = groups.insert(group, {mask_of(rule), {}});
  group->entries[key_of(rule.value, group->mask)].push_back(&rule);
}

void FlowTable::remove(const FlowRule& rule) {
  const auto level = groups_.find({rule.stage, rule.level});
  const auto group = std::ranges::find(level->second, mask_of(rule), &Group::mask);
  const auto entry = group->entries.find(key_of(rule.value, group->mask));
  std::erase(entry->second, &rule);
  if (entry->second.empty()) group->entries.erase(entry);
  if (group->entries.empty()) level->second.erase(group);
  if (level->second.empty()) groups_.erase(level);
}

const FlowRule* FlowTable::twin_of(const FlowRule& rule) const {
  const auto level = groups_.find({rule.stage, rule.level});
  if (level == groups_.end()) return nullptr;
  const auto group = std::ranges::find(level->second, mask_of(rule), &Group::mask);
  if (group == level->second.end()) return nullptr;
  const auto entry = group->entries.find(key_of(rule.value, group->mask));
  return entry != group->entries.end() ? entry->second.front() : nullptr;
}

FlowTable::Outcome FlowTable::steer(const Fields& fields, FlowRule::Stage last) const {
  Outcome outcome;
  for (const auto& [level, groups] : groups_) {
    if (level.first > last) break;
    for (const Group& group : groups) {
      const auto found = group.entries.find(key_of(fields, group.mask));
      if (found == group.entries.end()) continue;
      const Entry& entry = found->second;
      const FlowRule& oldest = *entry.front();
      outcome.is_dropped = oldest.drops;
      if (oldest.drops) return outcome;
      // A QP that gave one rule twice gets one copy.
      const size_t first = outcome.matches.size();
      for (const FlowRule* const rule : entry) {
        if (std::ranges::count(std::span(outcome.matches).subspan(first), rule->qp, &Match::qp))
          continue;
        outcome.matches.push_back(
            {rule->qp, oldest.tag.value_or(0), level.first == FlowRule::Stage::Sniffer});
      }
      if (!oldest.passes_on) return outcome;
      break;
    }
  }
  return outcome;
}

}  // namespace hcasim::sim::ethernet
