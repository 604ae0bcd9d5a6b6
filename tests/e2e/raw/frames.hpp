#pragma once

// Builds frames with none of the product's code, so that the two check each other.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace hcasim::test {

using Mac = std::array<uint8_t, 6>;

/// No port has it, so the switch floods it.
inline constexpr Mac kNobody{2, 0, 0, 0, 0, 2};
inline constexpr Mac kGroup{1, 0, 0x5e, 0, 0, 1};
inline constexpr Mac kBroadcast{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

struct FrameParts {
  Mac to = kNobody;
  Mac from{2, 0, 0, 0, 0, 1};
  std::optional<uint16_t> vlan;
  /// IPv4 or IPv6.
  std::string source = "192.0.2.1";
  std::string destination = "192.0.2.2";
  uint8_t traffic_class = 0;
  uint16_t identification = 0xffff;
  bool is_tcp = false;
  uint16_t source_port = 1000;
  uint16_t destination_port = 2000;
  uint32_t sequence = 0xffff'ff00;
  uint8_t tcp_flags = 0x10;
  /// The payload is these bytes of one endless pattern.
  size_t offset = 0;
  size_t length = 101;
  /// Otherwise the fields hold rubbish.
  bool has_checksums = true;
};

std::vector<uint8_t> frame_of(const FrameParts& parts = {});
size_t header_size_of(FrameParts parts);
/// RFC 1071's sum, not inverted.
uint16_t ones_complement_sum(const std::vector<uint8_t>& bytes, size_t from = 0);

/// From "Verifying the RSS Hash Calculation" in Microsoft's driver documentation.
struct HashVector {
  const char* destination;
  uint16_t destination_port;
  const char* source;
  uint16_t source_port;
  uint32_t of_addresses;
  uint32_t with_ports;

  FrameParts parts(bool is_tcp) const {
    return {.source = source,
            .destination = destination,
            .is_tcp = is_tcp,
            .source_port = source_port,
            .destination_port = destination_port};
  }
  bool is_ipv6() const { return std::string(source).find(':') != std::string::npos; }
};

inline constexpr std::array<uint8_t, 40> kPublishedKey{
    0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3,
    0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb, 0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3,
    0x80, 0x30, 0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa};

inline constexpr std::array<HashVector, 8> kPublishedHashes{{
    {"161.142.100.80", 1766, "66.9.149.187", 2794, 0x323e8fc2, 0x51ccc178},
    {"65.69.140.83", 4739, "199.92.111.2", 14230, 0xd718262a, 0xc626b0ea},
    {"12.22.207.184", 38024, "24.19.198.95", 12898, 0xd2d0a5de, 0x5c2b394a},
    {"209.142.163.6", 2217, "38.27.205.30", 48228, 0x82989176, 0xafc7327f},
    {"202.188.127.2", 1303, "153.39.163.191", 44251, 0x5d1809c5, 0x10e828a2},
    {"3ffe:2501:200:3::1", 1766, "3ffe:2501:200:1fff::7", 2794, 0x2cc18cd5, 0x40207d3d},
    {"ff02::1", 4739, "3ffe:501:8::260:97ff:fe40:efab", 14230, 0x0f0c461c, 0xdde51bbf},
    {"fe80::200:f8ff:fe21:67cf", 38024, "3ffe:1900:4545:3:200:f8ff:fe21:67cf", 44251, 0x4b61e985,
     0x02d1feef},
}};

}  // namespace hcasim::test
