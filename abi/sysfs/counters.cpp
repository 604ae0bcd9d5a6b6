#include "abi/sysfs/counters.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "abi/machine.hpp"
#include "sim/base/text.hpp"
#include "sim/fabric/directory.hpp"

namespace hcasim::abi {
namespace {

using sim::fabric::Mapping;
using enum sim::Counter;

struct CounterFile {
  std::string_view path;
  /// Its value is their sum. With none, it counts what never happens on this fabric.
  std::array<sim::Counter, 2> terms{Count, Count};
  uint32_t unit = 1;
};

/// InfiniBand counts data in words of four bytes.
constexpr uint32_t kWord = 4;
constexpr std::string_view kMlx5Only = "hw_counters/";

constexpr auto kCounterFiles = std::to_array<CounterFile>({
    {"counters/port_xmit_data", {SentBytes, Count}, kWord},
    {"counters/port_rcv_data", {ReceivedBytes, Count}, kWord},
    {"counters/port_xmit_packets", {SentUnicast, SentMulticast}},
    {"counters/port_rcv_packets", {ReceivedUnicast, ReceivedMulticast}},
    {"counters/unicast_xmit_packets", {SentUnicast, Count}},
    {"counters/unicast_rcv_packets", {ReceivedUnicast, Count}},
    {"counters/multicast_xmit_packets", {SentMulticast, Count}},
    {"counters/multicast_rcv_packets", {ReceivedMulticast, Count}},
    {"counters/link_downed", {LinkDowned, Count}},
    {"counters/VL15_dropped"},
    {"counters/excessive_buffer_overrun_errors"},
    {"counters/link_error_recovery"},
    {"counters/local_link_integrity_errors"},
    {"counters/port_rcv_constraint_errors"},
    {"counters/port_rcv_errors"},
    {"counters/port_rcv_remote_physical_errors"},
    {"counters/port_rcv_switch_relay_errors"},
    {"counters/port_xmit_constraint_errors"},
    {"counters/port_xmit_discards"},
    {"counters/port_xmit_wait"},
    {"counters/symbol_error"},
    {"hw_counters/rx_write_requests", {WriteRequests, Count}},
    {"hw_counters/rx_read_requests", {ReadRequests, Count}},
    {"hw_counters/rx_atomic_requests", {AtomicRequests, Count}},
    {"hw_counters/out_of_buffer", {OutOfBuffer, Count}},
    {"hw_counters/out_of_sequence", {SequenceNaksSent, Count}},
    {"hw_counters/packet_seq_err", {SequenceNaksReceived, Count}},
    {"hw_counters/rnr_nak_retry_err", {RnrNaksReceived, Count}},
});

std::string shares_of(const sim::SharedFabric& fabric, uint16_t lid) {
  return text("{}/counters.{}", fabric.directory().string(), lid);
}

Result<Mapping> open_share(const std::string& path) {
  HCASIM_TRY(file, sim::fabric::open_file(path, O_RDWR));
  return Mapping::of(file.get(), path, sizeof(CounterShare), sizeof(CounterShare));
}

uint64_t sum_of_shares(const std::string& directory, const CounterFile& counter) {
  const auto seats = sim::fabric::list_directory(directory);
  if (!seats) return 0;
  uint64_t sum = 0;
  for (const std::string& seat : *seats) {
    const Result<Mapping> mapping = open_share(text("{}/{}", directory, seat));
    if (!mapping) continue;
    const auto& share = mapping->as<CounterShare>();
    for (const sim::Counter term : counter.terms) {
      const auto index = static_cast<size_t>(term);
      if (term != Count) sum += share.threaded.values[index] + share.manual.values[index];
    }
  }
  return sum;
}

/// By a rename, so that a reader gets one whole value.
void replace_attribute(std::string_view root, std::string_view path, const std::string& content) {
  std::string draft = text("{}/counter-XXXXXX", root);
  const Descriptor file(mkostemp(draft.data(), O_CLOEXEC));
  if (!file) return;
  if (write_calmly(file.get(), content) != content.size() || fchmod(file.get(), 0444) != 0 ||
      std::rename(draft.c_str(), text("{}{}", root, path).c_str()) != 0) {
    unlink(draft.c_str());
  }
}

}  // namespace

Result<Mapping> map_counter_share(const sim::SharedFabric& fabric, uint16_t lid) {
  const std::string directory = shares_of(fabric, lid);
  mkdir(directory.c_str(), S_IRWXU);
  const std::string path = text("{}/{}", directory, sim::fabric::seat_of(fabric.self()));
  if (Result<Mapping> earlier = open_share(path)) return earlier;
  // The seat's last member may have been killed while it made the file.
  unlink(path.c_str());
  return Mapping::create(path, sizeof(CounterShare));
}

std::vector<std::string> counter_files(const sim::Profile& profile) {
  std::vector<std::string> paths;
  for (const CounterFile& counter : kCounterFiles) {
    if (profile.family == sim::Family::Mlx5 || !counter.path.starts_with(kMlx5Only)) {
      paths.emplace_back(counter.path);
    }
  }
  return paths;
}

void refresh_attribute(std::string_view root, std::string_view path) {
  const auto* const counter = std::ranges::find_if(
      kCounterFiles, [&](const CounterFile& each) { return path.ends_with(each.path); });
  if (counter == kCounterFiles.end() || counter->terms[0] == Count) return;
  const Result<Machine*> machine = Machine::get();
  if (!machine) return;
  for (const sim::AdapterIdentity& adapter : (*machine)->adapters()) {
    if (path.find(text("/{}/ports/", adapter.name)) == std::string_view::npos) continue;
    const uint64_t sum = sum_of_shares(shares_of((*machine)->fabric(), adapter.lid), *counter);
    replace_attribute(root, path, text("{}\n", sum / counter->unit));
  }
}

}  // namespace hcasim::abi
