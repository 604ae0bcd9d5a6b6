#include "tests/e2e/raw/frames.hpp"

#include <arpa/inet.h>

#include <stdexcept>

namespace hcasim::test {
namespace {

using Octets = std::vector<uint8_t>;

constexpr uint16_t kRubbish = 0xdead;

void put_number(Octets& bytes, uint64_t value, int size) {
  while (size-- > 0) bytes.push_back(value >> 8 * size);
}

template <class Range>
void put_all(Octets& bytes, const Range& more) {
  bytes.insert(bytes.end(), more.begin(), more.end());
}

void set_checksum(Octets& bytes, size_t offset, uint16_t value) {
  bytes[offset] = value >> 8;
  bytes[offset + 1] = value;
}

Octets ip_address(const std::string& text) {
  Octets address(16);
  if (inet_pton(AF_INET6, text.c_str(), address.data()) == 1) return address;
  if (inet_pton(AF_INET, text.c_str(), address.data()) != 1) throw std::invalid_argument(text);
  address.resize(4);
  return address;
}

Octets transport_segment(const FrameParts& parts, const Octets& addresses, uint8_t protocol) {
  Octets segment;
  put_number(segment, parts.source_port, 2);
  put_number(segment, parts.destination_port, 2);
  if (parts.is_tcp) {
    put_number(segment, parts.sequence, 4);
    put_number(segment, 1, 4);
    put_all(segment, Octets{5 << 4, parts.tcp_flags, 0x10, 0, 0, 0, 0, 0});
  } else {
    put_number(segment, (8 + parts.length) << 16, 4);
  }
  for (size_t i = 0; i < parts.length; ++i) segment.push_back((parts.offset + i) % 251);

  Octets summed = addresses;
  put_number(summed, segment.size(), 4);
  put_number(summed, protocol, 2);
  put_all(summed, segment);
  set_checksum(segment, parts.is_tcp ? 16 : 6,
               parts.has_checksums ? ~ones_complement_sum(summed) : kRubbish);
  return segment;
}

}  // namespace

uint16_t ones_complement_sum(const Octets& bytes, size_t from) {
  uint32_t sum = 0;
  for (size_t i = from; i < bytes.size(); ++i) {
    sum += (i - from) % 2 == 0 ? bytes[i] << 8 : bytes[i];
    if (sum > 0xffff) sum -= 0xffff;
  }
  return sum;
}

Octets frame_of(const FrameParts& parts) {
  Octets addresses = ip_address(parts.source);
  const bool is_ipv4 = addresses.size() == 4;
  put_all(addresses, ip_address(parts.destination));
  const uint8_t protocol = parts.is_tcp ? IPPROTO_TCP : IPPROTO_UDP;
  const Octets segment = transport_segment(parts, addresses, protocol);

  Octets ip;
  if (is_ipv4) {
    ip = {0x45, parts.traffic_class};
    put_number(ip, 20 + segment.size(), 2);
    put_number(ip, parts.identification, 2);
    put_all(ip, Octets{0x40, 0, 64, protocol, 0, 0});
  } else {
    put_number(ip, 6 << 28 | parts.traffic_class << 20, 4);
    put_number(ip, segment.size(), 2);
    put_all(ip, Octets{protocol, 64});
  }
  put_all(ip, addresses);
  if (is_ipv4) set_checksum(ip, 10, parts.has_checksums ? ~ones_complement_sum(ip) : kRubbish);

  Octets frame(parts.to.begin(), parts.to.end());
  put_all(frame, parts.from);
  if (parts.vlan) put_number(frame, 0x8100U << 16 | *parts.vlan, 4);
  put_number(frame, is_ipv4 ? 0x0800 : 0x86dd, 2);
  put_all(frame, ip);
  put_all(frame, segment);
  return frame;
}

size_t header_size_of(FrameParts parts) {
  parts.length = 0;
  return frame_of(parts).size();
}

}  // namespace hcasim::test
