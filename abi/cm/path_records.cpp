#include "abi/cm/path_records.hpp"

#include <infiniband/sa.h>

namespace hcasim::abi::cm {
namespace {

/// How a path record says "exactly this MTU, rate or lifetime".
constexpr uint8_t kExactly = 2;

}  // namespace

ib_path_rec_data packed(const Path& path) {
  ibv_path_record record{
      .service_id = htobe64(path.service_id),
      .dlid = htons(path.destination_lid),
      .slid = htons(path.source_lid),
      .flowlabel_hoplimit = htonl(path.flow_label << 8 | path.hop_limit),
      .tclass = path.traffic_class,
      .reversible_numpath = IBV_PATH_RECORD_REVERSIBLE,
      .pkey = htons(path.pkey),
      .qosclass_sl = htons(path.service_level),
      .mtu = static_cast<uint8_t>(kExactly << 6 | path.mtu),
      .rate = static_cast<uint8_t>(kExactly << 6 | path.rate),
      .packetlifetime = static_cast<uint8_t>(kExactly << 6 | path.packet_lifetime)};
  std::ranges::copy(path.destination, record.dgid.raw);
  std::ranges::copy(path.source, record.sgid.raw);
  ib_path_rec_data data{.flags = kPrimaryPath};
  static_assert(sizeof data.path_rec == sizeof record);
  std::memcpy(data.path_rec, &record, sizeof record);
  return data;
}

Path unpacked(const ib_path_rec_data& data) {
  ibv_path_record record;
  std::memcpy(&record, data.path_rec, sizeof record);
  Path path{.service_id = be64toh(record.service_id),
            .flow_label = ntohl(record.flowlabel_hoplimit) >> 8 & 0xf'ffff,
            .source_lid = ntohs(record.slid),
            .destination_lid = ntohs(record.dlid),
            .pkey = ntohs(record.pkey),
            .hop_limit = static_cast<uint8_t>(ntohl(record.flowlabel_hoplimit)),
            .traffic_class = record.tclass,
            .service_level = static_cast<uint8_t>(ntohs(record.qosclass_sl) & 0xf),
            .mtu = static_cast<uint8_t>(record.mtu & 0x3f),
            .rate = static_cast<uint8_t>(record.rate & 0x3f),
            .packet_lifetime = static_cast<uint8_t>(record.packetlifetime & 0x3f)};
  std::ranges::copy(record.dgid.raw, path.destination.begin());
  std::ranges::copy(record.sgid.raw, path.source.begin());
  return path;
}

ib_user_path_rec in_older_form(const Path& path) {
  ib_user_path_rec record{.dlid = htons(path.destination_lid),
                          .slid = htons(path.source_lid),
                          .flow_label = htonl(path.flow_label),
                          .reversible = 1,
                          .mtu = path.mtu,
                          .pkey = htons(path.pkey),
                          .hop_limit = path.hop_limit,
                          .traffic_class = path.traffic_class,
                          .sl = path.service_level,
                          .mtu_selector = kExactly,
                          .rate_selector = kExactly,
                          .rate = path.rate,
                          .packet_life_time_selector = kExactly,
                          .packet_life_time = path.packet_lifetime};
  std::ranges::copy(path.destination, record.dgid);
  std::ranges::copy(path.source, record.sgid);
  return record;
}

}  // namespace hcasim::abi::cm
