// Stock tools between two hosts on the real network, and their packets as tshark and Scapy read
// them.

#include <sys/socket.h>

#include <gmock/gmock.h>

#include "tests/e2e/tools/server_client.hpp"
#include "tests/e2e/udp/network.hpp"
#include "tests/process/temp_dir.hpp"

namespace hcasim::test {
namespace {

using testing::HasSubstr;
using testing::Not;

/// The relay spares the last packets of a run. These programs end without a handshake, so on any
/// adapter a lost last ACK or DREQ would fail the side that is left.
constexpr int kIterations = 100;
constexpr int kDamagedPackets = kIterations - 10;

/// Starts a server, and says when it listens by TCP or by rdma_cm.
constexpr const char* kServe = R"(PATH=$PATH:/sbin; "$@" &
until { ss -Hltn; rdma resource show cm_id; } | grep -q LISTEN || ! kill -0 $!; do sleep 0.01; done
echo listening; wait $!)";

class Tools {
 public:
  Tools(Network& network, bool is_lossy) : network_(network), is_lossy_(is_lossy) {}

  void run_pingpongs() {
    const std::string count = std::to_string(kIterations);
    for (const std::string tool : {"ibv_rc_pingpong", "ibv_ud_pingpong"}) {
      const Arguments command{tool, "-g", "3", "-c", "-n", count};
      // One lost datagram stops it for good.
      const int damaged = tool == "ibv_ud_pingpong" ? 0 : kDamagedPackets;
      const Exchange exchange = run_pair(command, joined(command, {server()}), damaged);
      EXPECT_THAT(exchange.client.out, HasSubstr(count + " iters in"));
      EXPECT_THAT(exchange.server.out, Not(HasSubstr("invalid data")));
    }
    // It reuses its send buffer once the answer has come, which is too soon if the ACK was lost.
    const Arguments rping{
        "env",   is_lossy_ ? "HCASIM_SILENCE=buffer-overwritten" : "HCASIM_SILENCE=",
        "rping", "-V",
        "-v",    "-C",
        "20",    "-a",
        server()};
    const Exchange exchange =
        run_pair(joined(rping, {"-s"}), joined(rping, {"-c"}), kDamagedPackets);
    EXPECT_THAT(exchange.client.out, HasSubstr("ping data: rdma-ping-19: "));
    EXPECT_THAT(exchange.client.err, Not(HasSubstr("mismatch")));
  }

  void run_perftest(const Arguments& options) {
    for (const std::string tool : {"ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_atomic_bw"}) {
      Arguments command = joined({tool, "-F", "-n", std::to_string(kIterations)}, options);
      if (tool != "ib_atomic_bw") command = joined(command, {"-s", "5001"});
      const Exchange exchange = run_pair(command, joined(command, {server()}), kDamagedPackets);
      const auto rows = numeric_rows(exchange.client.out);
      ASSERT_EQ(rows.size(), 1) << exchange;
      EXPECT_EQ(rows[0][1], kIterations);
    }
  }

  void run_ucx(const std::string& transport) {
    SCOPED_TRACE(transport);
    int ends[2];
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    const std::array<Descriptor, 2> sockets{Descriptor(ends[0]), Descriptor(ends[1])};
    network_.damage().packets = int64_t{5} * kDamagedPackets;
    const auto start = [&](size_t rank) {
      network_.enter(rank);
      // UCX 1.13 unmaps a UD QP's receive buffers before it destroys the QP.
      return Process(
          joined(network_.launcher(rank), {"--silence=region-unmapped,packet-dropped", UCP_EXCHANGE,
                                           std::to_string(rank), std::to_string(ends[rank])}),
          {{"UCX_TLS", transport}});
    };
    const Process first = start(0);
    const Process second = start(1);
    const Exchange exchange{first.wait(3 * kProcessDeadline), second.wait()};
    expect_clean(exchange);
    EXPECT_THAT(exchange.server.out, HasSubstr("every byte is right"));
  }

 private:
  const std::string& server() const { return network_.address(0); }

  static void expect_clean(const Exchange& exchange) {
    EXPECT_TRUE(exchange.succeeded()) << exchange;
    EXPECT_THAT(exchange.server.err + exchange.client.err, Not(HasSubstr("hcasim: ")));
  }

  Exchange try_pair(const Arguments& server, const Arguments& client, int damaged) {
    network_.damage().packets = damaged;
    network_.enter(0);
    const Process serving(joined(joined(network_.launcher(0), {"sh", "-c", kServe, "sh"}), server));
    serving.wait_for_output("listening");
    network_.enter(1);
    Exchange exchange{.client = run(joined(network_.launcher(1), client))};
    exchange.server =
        serving.wait(exchange.client.succeeded() ? kProcessDeadline : std::chrono::seconds(2));
    return exchange;
  }

  Exchange run_pair(const Arguments& server, const Arguments& client, int damaged) {
    SCOPED_TRACE(testing::PrintToString(client));
    Exchange exchange = try_pair(server, client, damaged);
    // With -R, perftest's server listens a second time after a handshake. If the last ACK of that
    // is lost, the client comes too early on any adapter, and release 4.5 crashes as it tries
    // again.
    const auto came_too_early = [&] {
      return is_lossy_ && exchange.client.err.find("EVENT_REJECTED; error: 8") != std::string::npos;
    };
    for (int tries = 1; tries < 3 && came_too_early(); ++tries) {
      exchange = try_pair(server, client, damaged);
    }
    expect_clean(exchange);
    return exchange;
  }

  Network& network_;
  bool is_lossy_;
};

/// `some` are parts of what tshark says of at least one packet.
void expect_well_formed(const std::string& capture, const std::vector<std::string>& some) {
  const Environment debians{{"LD_LIBRARY_PATH", std::nullopt}};
  // These take a program's data for a protocol of their own.
  Arguments tshark{"tshark", "-n", "-r", capture, "-T", "fields"};
  for (const char* protocol : {"rpcordma", "smb_direct", "nvme-rdma", "iser", "lnet"}) {
    tshark = joined(tshark, {"--disable-protocol", protocol});
  }
  const Outcome read =
      run(joined(tshark, {"-e", "frame.protocols", "-e", "_ws.malformed", "-e", "_ws.col.Info"}),
          debians);
  ASSERT_TRUE(read.succeeded()) << read;
  size_t count = 0;
  std::istringstream lines(read.out);
  for (std::string line; std::getline(lines, line); ++count) {
    ASSERT_THAT(line, testing::AllOf(HasSubstr("ip:udp:infiniband"), Not(HasSubstr("alformed"))));
  }
  for (const std::string& part : some) EXPECT_NE(read.out.find(part), std::string::npos) << part;

  const Outcome checked = run({CHECK_ICRC, capture}, debians);
  EXPECT_EQ(checked.out, std::to_string(count) + " of " + std::to_string(count) + "\n") << checked;
}

class OverUdp : public testing::TestWithParam<Network::Kind> {
 protected:
  static void run_tools(const std::function<void(Tools&)>& body,
                        const std::vector<std::string>& packets) {
    Network::run(GetParam(), [&](Network& network) {
      const TempDir folder;
      const std::string path = folder.path() / "wire.pcap";
      const std::unique_ptr<Child> capture = network.capture(path);
      const bool is_lossy = GetParam() == Network::Kind::Relayed;
      Tools tools(network, is_lossy);
      body(tools);
      capture->notify();
      ASSERT_TRUE(capture->succeeds());
      expect_well_formed(path, packets);
      EXPECT_EQ(network.damage().lost > 0, is_lossy);
    });
  }
};

INSTANTIATE_TEST_SUITE_P(, OverUdp,
                         testing::Values(Network::Kind::Loopback, Network::Kind::Relayed),
                         [](const auto& kind) { return kind.index == 0 ? "loopback" : "lossy"; });

TEST_P(OverUdp, PingpongsAndPerftestRun) {
  run_tools(
      [](Tools& tools) {
        tools.run_pingpongs();
        tools.run_perftest({"-x", "3"});
        tools.run_perftest({"-R"});
      },
      {"RC Send First", "RC RDMA Write Last", "RC RDMA Read Response First", "RC Fetch Add",
       "UD Send Only", "ConnectRequest", "ConnectReply", "ReadyToUse", "DisconnectRequest"});
}

TEST_P(OverUdp, UcxDeliversEveryByte) {
  run_tools(
      [](Tools& tools) {
        tools.run_ucx("rc_x");
        tools.run_ucx("dc_x");
      },
      {"RC RDMA Write Middle", "RC Acknowledge", "Unknown"});
}

}  // namespace
}  // namespace hcasim::test
