// hcasim inspect, run on this process and its children.

#include <fcntl.h>
#include <sys/mman.h>

#include <random>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "sim/queue/status.hpp"
#include "tests/e2e/processes/peers.hpp"
#include "tests/process/temp_dir.hpp"

namespace hcasim::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;
using testing::Not;

/// The launcher inherits the name of this program's private fabric.
std::string inspect(const Arguments& options = {}, const Environment& environment = {}) {
  const Outcome outcome = run(joined({HCASIM_LAUNCHER, "inspect"}, options), environment);
  EXPECT_TRUE(outcome.succeeded() && outcome.err.empty()) << outcome;
  return outcome.out;
}

/// Null if there is none.
json entry_with(const json& list, const char* key, const json& value) {
  for (const json& entry : list) {
    if (entry.at(key) == value) return entry;
  }
  return {};
}

json process(pid_t pid = getpid()) {
  return entry_with(json::parse(inspect({"--json"})).at("processes"), "pid", pid);
}

json qp(uint32_t number, pid_t pid = getpid()) {
  return entry_with(process(pid).at("qps"), "number", number);
}

json qp(const Endpoint& endpoint) { return qp(endpoint.qp()->qp_num); }

testing::AssertionResult comes_to_wait_for(const Endpoint& endpoint, const json& what,
                                           const char* queue = "send") {
  if (eventually([&] { return qp(endpoint).at(queue).at("waiting_for") == what; }, kDeadline)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << qp(endpoint);
}

class Inspect : public DeviceTest {};
HCASIM_TEST_BOTH_PATHS(Inspect);

TEST_P(Inspect, ShowsStatePeerAndIndices) {
  auto [requester, responder] = Pair(device(), options());
  for (int i = 0; i < 5; ++i) responder.post_receive(responder.buffer.sge(0, 8));
  for (int i = 0; i < 3; ++i)
    ASSERT_TRUE(succeeded(requester.run(Request::send(requester.buffer.sge(0, 8)))));
  ASSERT_TRUE(succeeded(responder.next_receive()));
  ASSERT_EQ(requester.state(), IBV_QPS_RTS);

  const json sender = qp(requester);
  EXPECT_EQ(sender.at("device"), device());
  EXPECT_EQ(sender.at("type"), "RC");
  EXPECT_EQ(sender.at("state"), "RTS");
  EXPECT_EQ(sender.at("peer"),
            json({{"qp", responder.address().qpn}, {"lid", responder.address().lid}}));
  const json& send = sender.at("send");
  for (const char* index : {"producer", "fetched", "consumer"})
    EXPECT_EQ(send.at(index), 3) << index;
  EXPECT_EQ(send.at("record"), is_mlx5() ? json(3) : json());
  EXPECT_TRUE(send.at("last_doorbell").is_string());
  EXPECT_EQ(send.at("waiting_for"), nullptr);

  const json receive = qp(responder).at("receive");
  EXPECT_EQ(receive.at("producer"), 5);
  EXPECT_EQ(receive.at("consumer"), 3);
  const json cq = entry_with(process().at("cqs"), "number", receive.at("cq"));
  EXPECT_EQ(cq.at("producer"), 3);
  EXPECT_EQ(cq.at("consumer"), 1);
  EXPECT_EQ(cq.at("waiting_for"), "poll");
  EXPECT_THAT(inspect(), HasSubstr("waiting for a poll: 2 unread"));

  requester.move_to(IBV_QPS_RESET);
  EXPECT_EQ(qp(requester).at("peer"), nullptr);
  EXPECT_EQ(qp(requester).at("send").at("producer"), 0);
}

TEST_P(Inspect, AMissingReceiveShowsOnBothSides) {
  auto [requester, responder] = Pair(device(), options());
  requester.post(Request::send(requester.buffer.sge(0, 8)));
  EXPECT_TRUE(comes_to_wait_for(requester, "rnr"));
  EXPECT_TRUE(comes_to_wait_for(responder, "receive", "receive"));
  responder.post_receive(responder.buffer.sge(0, 8));
  EXPECT_TRUE(comes_to_wait_for(requester, nullptr));
  EXPECT_TRUE(comes_to_wait_for(responder, nullptr, "receive"));
}

TEST_P(Inspect, ALostPacketShowsWithItsCause) {
  Endpoint requester(device(), options());
  const Endpoint unready(device());
  requester.connect(unready.address(), {.timeout = 0});
  requester.post(Request::send({}));
  EXPECT_TRUE(comes_to_wait_for(requester, "retry"));
  EXPECT_THAT(inspect(), HasSubstr("that QP has not reached RTR"));
}

TEST_P(Inspect, AStoppedPeerAndThoseWhoWaitForIt) {
  const EndpointOptions large{.buffer_size = 4 * kMiB};
  const auto with_stopped_peer = [&](const char* wait, const auto& post) {
    Child peer = passive_peer(device(), large);
    Connected own(peer, device(), options(large), {.max_rd_atomic = 1});
    ASSERT_TRUE(own.reaches_peer(1));
    const pid_t pid = peer.pid();
    peer.stop();
    // With a good one, the requests would reach it.
    ++own.peer.buffer.key;
    post(own, Request::read(own.buffer.sge(0, 8), own.peer.buffer));
    EXPECT_TRUE(comes_to_wait_for(own, wait));
    EXPECT_EQ(process(pid).at("stopped"), true);
    EXPECT_EQ(qp(own.peer.qpn, pid).at("peer").at("qp"), own.qp()->qp_num);
    // The child has inherited our descriptors, but not our queues.
    EXPECT_EQ(process(pid).at("qps").size(), 1);
    peer.kill();
    EXPECT_EQ(process(pid), nullptr);
  };
  with_stopped_peer("ack", [](Connected& own, const Request&) { own.post(Request::send({})); });
  with_stopped_peer("response", [](Connected& own, const Request& read) { own.post(read); });
  with_stopped_peer("link", [](Connected& own, const Request&) {
    own.post(Request::write(own.buffer.sge(), own.peer.buffer));
  });
  with_stopped_peer("read_limit", [](Connected& own, const Request& read) {
    own.post(read);
    own.post(read);
  });
  with_stopped_peer("fence", [](Connected& own, const Request& read) {
    own.post(read);
    own.post(Request::write({}, own.peer.buffer).fenced());
  });
}

class InspectByHand : public PairTest {};
HCASIM_TEST_BY_HAND(InspectByHand);

TEST_P(InspectByHand, AWqeThatNobodyRangFor) {
  requester_.direct().write(Request::write(local_.sge(0, 8), remote_.remote()));
  EXPECT_TRUE(comes_to_wait_for(requester_, "doorbell"));
  requester_.direct().update_record();
  const json send = qp(requester_).at("send");
  EXPECT_EQ(send.at("record"), is_mlx5() ? json(1) : json());
  EXPECT_EQ(send.at("producer"), 0);
  EXPECT_EQ(send.at("last_doorbell"), nullptr);
  requester_.direct().ring();
  EXPECT_TRUE(comes_to_wait_for(requester_, nullptr));
}

TEST(InspectQueues, SharedReceiveQueuesAndArmedCqs) {
  const auto context = open_context(kConnectX6);
  ibv_srq_init_attr shape{.attr = {.max_wr = 15, .max_sge = 1}};
  const auto srq = own(ibv_create_srq(context->pd(), &shape));
  const Endpoint user(context, {.srq = srq.get()});
  ibv_recv_wr receive{};
  ibv_recv_wr* refused = nullptr;
  ASSERT_EQ(ibv_post_srq_recv(srq.get(), &receive, &refused), 0);
  ASSERT_EQ(ibv_req_notify_cq(user.receive_cq(), 0), 0);
  ibv_srq_attr limit{.srq_limit = 1};
  ASSERT_EQ(ibv_modify_srq(srq.get(), &limit, IBV_SRQ_LIMIT), 0);

  const json receives = qp(user).at("receive");
  const json shown = entry_with(process().at("srqs"), "number", receives.at("srq"));
  EXPECT_EQ(shown.at("producer"), 1);
  EXPECT_EQ(shown.at("consumer"), 0);
  EXPECT_EQ(shown.at("limit"), 1);
  EXPECT_EQ(entry_with(process().at("cqs"), "number", receives.at("cq")).at("armed"), true);
}

TEST(InspectQueues, ManyComeAndGo) {
  const Context context(kConnectX6);
  std::vector<Owned<ibv_cq>> cqs(1200);
  for (auto& cq : cqs) cq = own(ibv_create_cq(context.get(), 1, nullptr, nullptr, 0));
  EXPECT_EQ(process().at("cqs").size(), 1200);
  cqs.resize(7);
  EXPECT_EQ(process().at("cqs").size(), 7);
}

TEST(InspectFabrics, OthersAreListedAndNothingIsCreated) {
  const Endpoint endpoint(kConnectX6);
  const std::string own_fabric = json::parse(inspect({"--json"})).at("fabric");
  const std::string unused = TempDir().name();
  EXPECT_THAT(inspect({"--fabric", unused}),
              testing::AllOf(HasSubstr("no live process"), HasSubstr("  " + own_fabric)));
  const json listed = json::parse(inspect({"--json"}, {{"HCASIM_FABRIC", unused}}));
  EXPECT_EQ(listed.at("version"), 1);
  EXPECT_EQ(
      entry_with(listed.at("other_fabrics"), "fabric", own_fabric).at("processes").at(0).at("pid"),
      getpid());
  EXPECT_FALSE(
      std::filesystem::exists("/dev/shm/hcasim-" + std::to_string(geteuid()) + "/" + unused));
  EXPECT_THAT(inspect({"--fabric", own_fabric}, {{"HCASIM_FABRIC", unused}}),
              HasSubstr("RC in RESET"));

  for (const Arguments& bad : {Arguments{"--fabric", "../x"}, Arguments{"default"}}) {
    EXPECT_EQ(run(joined({HCASIM_LAUNCHER, "inspect"}, bad)).exit_code, 125);
  }
}

/// For a process that has no status file of its own.
void inspect_random_bytes(Channel& /*parent*/) {
  const std::string fabric = TempDir().name();
  const Descriptor file(memfd_create(sim::kStatusFileLabel, MFD_CLOEXEC));
  std::mt19937 random(1);
  std::vector<uint8_t> bytes(sizeof(sim::StatusHeader) + 500 * sizeof(sim::QueueStatus) + 7);
  for (uint8_t& byte : bytes) byte = random() % 2 == 0 ? random() % 4 : random();
  ASSERT_EQ(write(file.get(), bytes.data(), bytes.size()), bytes.size());

  sim::StatusHeader header{sim::StatusHeader::kMagic, sim::StatusHeader::kVersion, getpid()};
  fabric.copy(header.fabric.data(), header.fabric.size());
  header.host.fill('\x1b');
  const auto show_header = [&] {
    return pwrite(file.get(), &header, offsetof(sim::StatusHeader, ports), 0) > 0;
  };
  ASSERT_TRUE(show_header());
  EXPECT_THAT(inspect({"--fabric", fabric}),
              testing::AllOf(HasSubstr(" QP "), Not(HasSubstr("\x1b"))));
  EXPECT_FALSE(
      json::parse(inspect({"--fabric", fabric, "--json"})).at("processes").at(0).at("qps").empty());

  ++header.version;
  ASSERT_TRUE(show_header());
  EXPECT_THAT(inspect({"--fabric", fabric}), HasSubstr("runs another version of hcasim"));
}

TEST(InspectFabrics, ADamagedOrForeignStatusFileIsSurvived) {
  EXPECT_TRUE(Child(inspect_random_bytes).succeeds());
}

}  // namespace
}  // namespace hcasim::test
