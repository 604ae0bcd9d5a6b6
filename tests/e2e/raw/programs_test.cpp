// perftest's raw Ethernet tools between two hosts, and the example, all under --strict.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/e2e/tools/server_client.hpp"
#include "tests/process/temp_dir.hpp"

namespace hcasim::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

struct Hosts {
  std::string name;
  std::string server_device;
  std::string client_device;
  Arguments launcher_options;
};

void PrintTo(const Hosts& hosts, std::ostream* stream) { *stream << hosts.name; }

class RawEthernet : public testing::TestWithParam<Hosts> {
 protected:
  Arguments on(const std::string& host, const Arguments& command) const {
    const Hosts& hosts = GetParam();
    const std::string& device = host == "server" ? hosts.server_device : hosts.client_device;
    const Arguments launcher{HCASIM_LAUNCHER, "run", "--strict", "--fabric",     fabric_.name(),
                             "--host",        host,  "--device", device + ":eth"};
    return joined(joined(joined(launcher, hosts.launcher_options), {"--"}), command);
  }

  Arguments side(const std::string& role, const Arguments& tool, int frames) const {
    const std::string count = std::to_string(frames);
    const std::string server = "02:00:00:00:00:01";
    const std::string client = "02:00:00:00:00:02";
    const bool serves = role == "server";
    return on(role, joined(tool, {"-F", "-n", count, "-r", count, "--" + role, "-B",
                                  serves ? server : client, "-E", serves ? client : server}));
  }

  /// The tools do not meet over TCP, so the client starts once the server has posted its receives.
  /// There is one for each frame, since Ethernet would lose any other.
  bool becomes_ready(const Process& server, int frames) const {
    return eventually([&] {
      const Outcome seen = run({HCASIM_LAUNCHER, "inspect", "--fabric", fabric_.name()});
      return !server.running() ||
             seen.out.find("producer " + std::to_string(frames) + ",") != std::string::npos;
    });
  }

  /// What is under way must fit in a link, since the client may exit while a loaded machine keeps
  /// the server from reading.
  void run_both(const Arguments& tool, int frames) {
    const Process server(side("server", tool, frames));
    ASSERT_TRUE(becomes_ready(server, frames));
    exchange_.client = run(side("client", tool, frames));
    exchange_.server = server.wait();
    ASSERT_TRUE(exchange_.succeeded()) << exchange_;
    EXPECT_THAT(exchange_.server.err + exchange_.client.err, Not(HasSubstr("hcasim: ")));
  }

  /// Each side's table has a row that starts with the size and the count.
  void expect_results(double bytes, double frames) const {
    for (const Outcome& outcome : {exchange_.server, exchange_.client}) {
      const auto rows = numeric_rows(outcome.out);
      ASSERT_FALSE(rows.empty()) << outcome;
      EXPECT_EQ(rows.back().at(0), bytes);
      EXPECT_EQ(rows.back().at(1), frames);
    }
  }

  TempDir fabric_;
  Exchange exchange_;
};

INSTANTIATE_TEST_SUITE_P(
    , RawEthernet,
    testing::Values(Hosts{"connectx6", "connectx6", "connectx6"},
                    Hosts{"connectx3", "connectx3", "connectx3"},
                    Hosts{"mixed_chaos", "connectx3", "connectx6", {"--chaos", "1"}}),
    testing::PrintToStringParamName());

TEST_P(RawEthernet, Bandwidth) {
  ASSERT_NO_FATAL_FAILURE(run_both({"raw_ethernet_bw", "-s", "1518"}, 64));
  expect_results(1518, 64);
}

TEST_P(RawEthernet, FarMoreJumboFramesThanALinkHoldsAllArrive) {
  const Arguments tool{"raw_ethernet_bw", "-m", "9000", "-s", "9000"};
  const Process server(side("server", tool, 1000));
  ASSERT_TRUE(becomes_ready(server, 1000));
  const Process client(side("client", joined(tool, {"--wait_destroy=600"}), 1000));
  const Outcome outcome = server.wait();
  ASSERT_TRUE(outcome.succeeded()) << outcome << client.err();
  EXPECT_THAT(outcome.out, ContainsRegex("\n 9000 +1000 "));
  EXPECT_THAT(client.err(), Not(HasSubstr("hcasim: ")));
}

TEST_P(RawEthernet, BandwidthOfOneUdpFlow) {
  ASSERT_NO_FATAL_FAILURE(run_both({"raw_ethernet_bw", "-s", "128", "-J", "192.0.2.1", "-j",
                                    "192.0.2.2", "-K", "1000", "-k", "2000"},
                                   400));
  expect_results(128, 400);
}

TEST_P(RawEthernet, Latency) {
  ASSERT_NO_FATAL_FAILURE(run_both({"raw_ethernet_lat", "-s", "64"}, 200));
  expect_results(64, 200);
}

Arguments layer_times(const Arguments& options) {
  return joined(joined({HCASIM_LAUNCHER, "run", "--strict", "--private"}, options),
                {"--", LAYER_TIMES});
}

TEST(LayerTimes, PrintsEveryQueueOfBothFamiliesWithNoNegativeTime) {
  const Outcome outcome = run(layer_times(
      {"--device", "connectx6:eth", "--device", "connectx3:eth", "--device", "connectx5"}));
  ASSERT_TRUE(outcome.succeeded()) << outcome;
  for (const std::string row :
       {"mlx5_0 +UD", "mlx5_0 +RAW_PACKET", "mlx4_0 +UD", "mlx4_0 +RAW_PACKET", "mlx5_1 +UD"}) {
    EXPECT_THAT(outcome.out, ContainsRegex(row + "( +[0-9]+){3}\n"));
  }
}

TEST(LayerTimes, EachOfItsFramesIsCapturedOnce) {
  const TempDir directory;
  const std::string file = directory.path() / "wire.pcap";
  const Outcome outcome = run(layer_times({"--device", "connectx3:eth", "--pcap", file}));
  ASSERT_TRUE(outcome.succeeded()) << outcome;
  const std::string capture = read_file(file);
  const std::string header("\3\0\0\0\0\1\2\0\0\0\0\1\x88\xb5", 14);
  int frames = 0;
  for (size_t at = 0; (at = capture.find(header, at)) != capture.npos; ++at) ++frames;
  EXPECT_EQ(frames, 201);
}

TEST(RawWqes, AreDecodedFromADump) {
  const TempDir directory;
  const std::string file = directory.write("dump",
                                           "0000000a 00012303 00000008 00000000\n"
                                           "00000000 c0000000 00000000 80000007\n"
                                           "00000040 00000b02 00007f00 00002000\n");
  const Outcome outcome = run({HCASIM_LAUNCHER, "decode", "wqe", "--qp-type", "raw", file});
  EXPECT_THAT(outcome.out,
              HasSubstr("SEND of 64 bytes, IP checksum, TCP or UDP checksum, inserts VLAN 0x7"))
      << outcome;
}

TEST(LayerTimes, ItsFramesAreInTheTrace) {
  const Outcome outcome =
      run(layer_times({"--device", "connectx6:eth", "--trace", "--trace-format", "json"}));
  ASSERT_TRUE(outcome.succeeded()) << outcome;
  for (const std::string direction : {"tx", "rx"}) {
    EXPECT_THAT(outcome.err, HasSubstr(R"("direction":")" + direction +
                                       R"(","length":64,"destination_mac":"03:00:00:00:00:01",)"
                                       R"("source_mac":"02:00:00:00:00:01","ether_type":34997})"));
  }
}

}  // namespace
}  // namespace hcasim::test
