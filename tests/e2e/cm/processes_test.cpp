// rdma_cm between processes and hosts.

#include <unistd.h>

#include <random>

#include <infiniband/ib.h>

#include "abi/cm/port_names.hpp"
#include "abi/runtime/control_latency.hpp"
#include "sim/fabric/link_file.hpp"
#include "sim/fabric/shared_fabric.hpp"
#include "tests/e2e/cm/on_host.hpp"
#include "tests/process/lowered_limit.hpp"

namespace hcasim::test {
namespace {

using namespace std::chrono_literals;

/// The server is on host 1.
class Processes : public testing::TestWithParam<CmAdapter> {
 protected:
  static const std::string& ip() { return GetParam().ipv4; }

  /// Returns once it listens. `body` gets the listener.
  static std::unique_ptr<Child> start_server(const std::function<void(Channel&, Peer&)>& body,
                                             rdma_port_space space = RDMA_PS_TCP) {
    std::unique_ptr<Child> server(new Child(on_host(1, [&](Channel& test) {
      Peer listener(space);
      listener.listen({"0.0.0.0"});
      test.notify();
      body(test, listener);
    })));
    server->await();
    return server;
  }
};
HCASIM_TEST_ON_ALL_ADAPTERS(Processes);

TEST_P(Processes, ConnectBetweenHosts) {
  const auto server = start_server([](Channel&, Peer& listener) {
    Peer peer(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
    EXPECT_EQ(ibv_get_device_name(peer.id->verbs->device), GetParam().device);
    EXPECT_EQ(ip_of(rdma_get_local_addr(peer.id)), ip());
    EXPECT_EQ(ip_of(rdma_get_peer_addr(peer.id)), GetParam().ethernet ? "10.0.2.2" : "10.0.0.2");
    peer.accept();
    peer.expect(RDMA_CM_EVENT_ESTABLISHED);
    EXPECT_EQ(peer.receive(), "across");
    peer.expect(RDMA_CM_EVENT_DISCONNECTED);
  });
  Child client = on_host(2, [](Channel&) {
    // Ports and the loopback address are each host's own.
    Peer at_home;
    at_home.connect({"127.0.0.1"});
    at_home.expect(RDMA_CM_EVENT_REJECTED, kNoService);
    EXPECT_EQ(Peer().bind({"0.0.0.0"}), 0);
    EXPECT_EQ(Peer().bind(ip()), EADDRNOTAVAIL);

    Peer peer;
    peer.connect(ip());
    peer.expect(RDMA_CM_EVENT_ESTABLISHED);
    peer.send("across");
    check(rdma_disconnect(peer.id), "rdma_disconnect");
    peer.expect(RDMA_CM_EVENT_DISCONNECTED);
  });
  EXPECT_TRUE(client.succeeds());
  EXPECT_TRUE(server->succeeds());
}

TEST_P(Processes, LearnThatAConnectedPeerHasGone) {
  for (const bool killed : {true, false}) {
    const auto server = start_server([](Channel& test, Peer& listener) {
      Peer peer(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
      peer.accept();
      peer.expect(RDMA_CM_EVENT_ESTABLISHED);
      test.meet();
      if (test.hear<bool>()) idle();
      std::exit(0);
    });
    Child client = on_host(2, [](Channel&) {
      Peer peer;
      peer.connect(ip());
      peer.expect(RDMA_CM_EVENT_ESTABLISHED);
      peer.expect(RDMA_CM_EVENT_DISCONNECTED);
      Peer again;
      again.connect(ip());
      again.expect(RDMA_CM_EVENT_REJECTED, kNoService);
    });
    server->meet();
    server->tell(killed);
    if (killed) server->kill();
    EXPECT_TRUE(client.succeeds());
  }
}

class Lifetimes : public Processes {};
INSTANTIATE_TEST_SUITE_P(, Lifetimes, testing::Values(all_adapters()[0], all_adapters()[3]),
                         testing::PrintToStringParamName());

TEST_P(Lifetimes, KeepADisconnectionAheadOfTheNextRequest) {
  const auto server = start_server([](Channel& test, Peer& listener) {
    Peer peer(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
    peer.accept();
    peer.expect(RDMA_CM_EVENT_ESTABLISHED);
    test.notify();
    const Peer next(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
    EXPECT_TRUE(peer.channel.has_event());
    peer.expect(RDMA_CM_EVENT_DISCONNECTED);
  });
  Child client = on_host(2, [](Channel& test) {
    Peer peer;
    peer.connect(ip());
    peer.expect(RDMA_CM_EVENT_ESTABLISHED);
    test.await();
    check(rdma_disconnect(peer.id), "rdma_disconnect");
    Peer next;
    next.connect(ip());
    test.notify();
    next.expect(RDMA_CM_EVENT_REJECTED, kByConsumer);
  });
  server->await();
  server->stop();
  client.meet();
  server->resume();
  EXPECT_TRUE(server->succeeds());
  EXPECT_TRUE(client.succeeds());
}

// A program that was kept from its core needs that time to poll its last CQEs. It is only a lower
// bound, which no load on the machine can break.
TEST_P(Lifetimes, EndNoSoonerThanAControlCallAfterTheDisconnectionIsRead) {
  constexpr int kRounds = 8;
  const auto server = start_server([](Channel& test, Peer& listener) {
    for (int round = 0; round < kRounds; ++round) {
      Peer peer(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
      peer.accept();
      peer.expect(RDMA_CM_EVENT_ESTABLISHED);
      test.notify();
      peer.expect(RDMA_CM_EVENT_DISCONNECTED);
      test.tell(read_host_clock());
    }
  });
  Child client = on_host(2, [](Channel& test) {
    for (int round = 0; round < kRounds; ++round) {
      Peer peer;
      peer.connect(ip());
      peer.expect(RDMA_CM_EVENT_ESTABLISHED);
      test.await();
      check(rdma_disconnect(peer.id), "rdma_disconnect");
      test.notify();
      test.await();
    }
  });
  for (int round = 0; round < kRounds; ++round) {
    server->await();
    server->stop();
    client.meet();
    const Nanos resumed = read_host_clock();
    server->resume();
    EXPECT_GE(server->hear<Nanos>() - resumed, abi::ControlLatency::kWait);
    client.notify();
  }
  EXPECT_TRUE(server->succeeds());
  EXPECT_TRUE(client.succeeds());
}

TEST_P(Lifetimes, EndARequestWithItsServer) {
  for (const rdma_port_space space : {RDMA_PS_TCP, RDMA_PS_UDP}) {
    const auto server = start_server(
        [](Channel& test, Peer& listener) {
          listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
          test.notify();
          idle();
        },
        space);
    Child client = on_host(2, [&](Channel&) {
      Peer peer(space);
      peer.connect(ip());
      if (space == RDMA_PS_TCP) peer.expect(RDMA_CM_EVENT_REJECTED, kByConsumer);
      if (space == RDMA_PS_UDP) peer.expect(RDMA_CM_EVENT_UNREACHABLE, 2);
    });
    server->await();
    server->kill();
    EXPECT_TRUE(client.succeeds());
  }
}

TEST_P(Lifetimes, EndAReplyWithItsClient) {
  const auto server = start_server([](Channel& test, Peer& listener) {
    Peer peer(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
    peer.accept();
    test.notify();
    peer.expect(RDMA_CM_EVENT_REJECTED, kByConsumer);
  });
  Child client = on_host(2, [](Channel&) {
    Peer peer;
    peer.connect(ip());
    idle();
  });
  server->await();
  client.kill();
  EXPECT_TRUE(server->succeeds());
}

TEST_P(Lifetimes, LetLastWordsArrive) {
  const auto server = start_server([](Channel&, Peer& listener) {
    check(rdma_reject(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id, "bye", 3), "rdma_reject");
    _exit(0);
  });
  Child client = on_host(2, [](Channel& test) {
    Peer peer;
    peer.connect(ip());
    test.meet();
    EXPECT_EQ(peer.expect(RDMA_CM_EVENT_REJECTED, kByConsumer).data, padded("bye", 148));
  });
  client.await();
  client.stop();
  EXPECT_TRUE(server->succeeds());
  client.resume();
  client.notify();
  EXPECT_TRUE(client.succeeds());
}

TEST_P(Lifetimes, WaitForAStoppedServer) {
  const auto server = start_server([](Channel& test, Peer& listener) {
    test.await();
    Peer peer(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
    peer.accept();
    peer.expect(RDMA_CM_EVENT_ESTABLISHED);
  });
  server->stop();
  Child client = on_host(2, [](Channel& test) {
    Peer peer;
    peer.connect(ip());
    test.notify();
    peer.expect(RDMA_CM_EVENT_ESTABLISHED);
  });
  client.await();
  server->resume();
  server->notify();
  EXPECT_TRUE(client.succeeds());
  EXPECT_TRUE(server->succeeds());
}

TEST_P(Lifetimes, RejectAConnectedClientOnceTheListenerHasGone) {
  Child server = on_host(1, [](Channel& test) {
    auto listener = std::make_unique<Peer>();
    listener->listen(ip());
    test.notify();
    Peer first(listener->expect(RDMA_CM_EVENT_CONNECT_REQUEST));
    listener.reset();
    first.accept();
    first.expect(RDMA_CM_EVENT_ESTABLISHED);
    first.expect(RDMA_CM_EVENT_DISCONNECTED);
  });
  server.await();
  Child client = on_host(2, [](Channel&) {
    Peer first;
    first.connect(ip());
    first.expect(RDMA_CM_EVENT_ESTABLISHED);
    Peer second;
    second.connect(ip());
    second.expect(RDMA_CM_EVENT_REJECTED, kNoService);
  });
  EXPECT_TRUE(client.succeeds());
  EXPECT_TRUE(server.succeeds());
}

TEST_P(Lifetimes, ARequestToAListenerThatCannotTakeTheLinkIsRejectedWithTheCause) {
  const auto server = start_server([](Channel& test, Peer&) {
    const LoweredLimit no_links(RLIMIT_FSIZE, sim::fabric::LinkFile::kTableSize);
    test.meet();
    test.await();
  });
  server->meet();
  Child client = on_host(2, [](Channel&) {
    Peer peer;
    testing::internal::CaptureStderr();
    peer.connect(ip());
    peer.expect(RDMA_CM_EVENT_REJECTED, kByConsumer);
    const std::string told = testing::internal::GetCapturedStderr();
    EXPECT_NE(told.find("cannot take the link: the limit on the size"), std::string::npos) << told;
  });
  EXPECT_TRUE(client.succeeds());
  server->notify();
  EXPECT_TRUE(server->succeeds());
}

// Only a lower bound, which no load on the machine can break.
TEST_P(Lifetimes, EndOnlyAfterTheLatencyOfAControlCall) {
  Child child = on_host(1, [](Channel&) {
    const Peer peer;
    ASSERT_EQ(peer.bind(ip()), 0);
    for (int round = 0; round < 8; ++round) {
      ibv_pd* const pd = ibv_alloc_pd(peer.id->verbs);
      rdma_cm_id* id = nullptr;
      check(rdma_create_id(peer.channel.get(), &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
      const Nanos start = read_host_clock();
      EXPECT_EQ(ibv_dealloc_pd(pd), 0);
      EXPECT_EQ(rdma_destroy_id(id), 0);
      EXPECT_GE(read_host_clock() - start, 2 * abi::ControlLatency::kWait);
    }
  });
  EXPECT_TRUE(child.succeeds());
}

/// Sends the listener at `port` requests and other messages with some bytes changed.
void send_damaged_messages(sim::Fabric& fabric, const sim::Port& port) {
  using abi::cm::Message;
  Message sound{.qp_type = IBV_QPT_RC,
                .host = port.host,
                .path = {.service_id = RDMA_IB_IP_PS_TCP | kService,
                         .source = port.gid(),
                         .destination = port.gid(),
                         .mtu = IBV_MTU_1024},
                .from_adapter = port.lid,
                .to_adapter = port.lid};
  sound.private_data[offsetof(abi::cm::IpHeader, ip_version)] = 4 << 4;
  const sim::MemberId listener = fabric.claimant_of(abi::cm::listener_names(sound).at(1));
  std::minstd_rand random(1);
  for (int round = 0; round < 3000; ++round) {
    struct {
      std::array<uint8_t, 4> channel_header{0xff, static_cast<uint8_t>(sim::Channel::Cm), 1, 1};
      std::array<uint8_t, sizeof(Message)> bytes;
    } record;
    Message message = sound;
    message.kind = static_cast<Message::Kind>(round % 3 == 0 ? 0 : random() % 13);
    message.sender = message.qp_number = random() % 300;
    message.receiver = random() % 300;
    std::memcpy(record.bytes.data(), &message, sizeof message);
    for (int i = 0; i < 3; ++i) record.bytes[random() % offsetof(Message, private_data)] = random();
    const size_t size = round % 10 == 0 ? 1 + random() % sizeof record : sizeof record;
    const auto room = fabric.reserve(listener, size, size, sim::Fabric::WhenFull::Keep).room;
    ASSERT_EQ(room.size(), size);
    std::memcpy(room.data(), &record, size);
    fabric.commit(size);
  }
  EXPECT_TRUE(eventually([&] {
    fabric.flush();
    return !fabric.has_unread(listener);
  }));
}

TEST_P(Lifetimes, OutlastDamagedMessages) {
  const auto server = start_server([](Channel& test, Peer& listener) {
    int requests = 0;
    EXPECT_TRUE(eventually([&] {
      const bool is_over = test.has_message();
      for (rdma_cm_event* event = nullptr; listener.channel.has_event(); rdma_ack_cm_event(event)) {
        check(rdma_get_cm_event(listener.channel.get(), &event), "rdma_get_cm_event");
        if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST) continue;
        rdma_conn_param parameters = parameters_with();
        if (++requests % 2 == 0) rdma_accept(event->id, &parameters);
      }
      return is_over;
    }));
    EXPECT_GT(requests, 50);
    Peer next;
    next.listen({ip(), kService + 1});
    test.notify();
    Peer peer(next.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
    peer.accept();
    EXPECT_EQ(peer.receive(), "sound");
  });
  Child sender([](Channel&) {
    const auto fabric = std::move(*sim::SharedFabric::join(std::getenv("HCASIM_FABRIC")));
    const auto link = GetParam().ethernet ? sim::LinkLayer::Ethernet : sim::LinkLayer::InfiniBand;
    send_damaged_messages(*fabric, *fabric->port_at(fabric->lid_with(link, *sim::parse_ip(ip()))));
  });
  EXPECT_TRUE(sender.succeeds());
  server->meet();
  Child client = on_host(2, [](Channel&) {
    Peer peer;
    peer.connect({ip(), kService + 1});
    peer.expect(RDMA_CM_EVENT_ESTABLISHED);
    peer.send("sound");
  });
  EXPECT_TRUE(client.succeeds());
  EXPECT_TRUE(server->succeeds());
}

TEST_P(Lifetimes, FindAHostThatComesInTime) {
  Child client = on_host(2, [](Channel& test) {
    const Peer peer;
    check(rdma_resolve_addr(peer.id, nullptr, SocketAddress(ip()).get(), 60'000), "resolve");
    EXPECT_FALSE(peer.channel.has_event());
    test.notify();
    peer.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  });
  client.await();
  const auto server = start_server([](Channel&, Peer&) { idle(); });
  EXPECT_TRUE(client.succeeds());
}

TEST_P(Lifetimes, HoldAPortForTheHostUntilTheEnd) {
  const auto server = start_server([](Channel&, Peer&) { idle(); });
  Child rival = on_host(1, [](Channel& test) {
    EXPECT_EQ(Peer().bind(ip()), EADDRNOTAVAIL);
    test.meet();
    EXPECT_EQ(Peer().bind(ip()), 0);
  });
  rival.await();
  server->kill();
  rival.notify();
  EXPECT_TRUE(rival.succeeds());
}

TEST_P(Lifetimes, GiveEachPortToOneOfManyRivals) {
  constexpr int kPorts = 100;
  const auto compete = [](Channel& test) {
    const std::array<Peer, kPorts> peers;
    test.meet();
    int won = 0;
    for (int i = 0; i < kPorts; ++i) {
      won += peers[i].bind({"0.0.0.0", static_cast<uint16_t>(kService + i)}) == 0 ? 1 : 0;
    }
    test.tell(won);
    idle();
  };
  std::array<Child, 3> rivals{on_host(1, compete), on_host(1, compete), on_host(1, compete)};
  for (Child& rival : rivals) rival.await();
  for (Child& rival : rivals) rival.notify();
  int won = 0;
  for (Child& rival : rivals) won += rival.hear<int>();
  EXPECT_EQ(won, kPorts);
}

TEST_P(Lifetimes, KeepAForkedChildOutOfItsParentsIds) {
  Child parent = on_host(1, [](Channel&) {
    Link link(ip());
    Child child([&](Channel&) {
      EXPECT_EQ(error_of(rdma_destroy_id(link.client.id)), EACCES);
      close(link.client.channel.descriptor());
      EXPECT_EQ(Peer().bind({"0.0.0.0"}), EADDRNOTAVAIL);
    });
    EXPECT_TRUE(child.succeeds());
    link.client.send("unharmed");
    EXPECT_EQ(link.server->receive(), "unharmed");
    EXPECT_FALSE(link.server->channel.has_event());
  });
  EXPECT_TRUE(parent.succeeds());
}

}  // namespace
}  // namespace hcasim::test
