// Ports, addresses, routes, groups, and the event descriptor.

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <fstream>
#include <random>
#include <set>
#include <thread>

#include <gmock/gmock.h>
#include <hcasim/hcasim.h>
#include <infiniband/ib.h>
#include <rdma/rdma_cma_abi.h>

#include "tests/e2e/cm/peer.hpp"

namespace hcasim::test {
namespace {

using testing::ElementsAre;

class Addresses : public CmTest {};
HCASIM_TEST_ON_ALL_ADAPTERS(Addresses);

TEST_P(Addresses, NameTheirAdapter) {
  for (const std::string& address : {ip(), GetParam().ipv6}) {
    const Peer peer;
    ASSERT_EQ(peer.bind({address, 0}), 0);
    EXPECT_EQ(ibv_get_device_name(peer.id->verbs->device), GetParam().device);
    EXPECT_EQ(peer.id->port_num, 1);
    EXPECT_EQ(ip_of(rdma_get_local_addr(peer.id)), address);
    EXPECT_GE(ntohs(rdma_get_src_port(peer.id)), 32768);
    EXPECT_EQ(peer.bind({address, 0}), EINVAL);
  }
}

TEST_P(Addresses, HaveAPathLikeTheLinks) {
  const Peer peer;
  EXPECT_EQ(peer.set_option(RDMA_OPTION_ID_TOS, uint8_t{0x68}), 0);
  peer.resolve(ip());
  ASSERT_EQ(peer.id->route.num_paths, 1);
  const ibv_sa_path_rec& path = *peer.id->route.path_rec;
  ibv_port_attr port{};
  check(ibv_query_port(peer.id->verbs, 1, &port), "ibv_query_port");
  ibv_gid gid{};
  check(ibv_query_gid(peer.id->verbs, 1, is_ethernet() ? 3 : 0, &gid), "ibv_query_gid");
  EXPECT_THAT(path.sgid.raw, testing::ElementsAreArray(gid.raw));
  EXPECT_THAT(path.dgid.raw, testing::ElementsAreArray(gid.raw));
  EXPECT_EQ(ntohs(path.dlid), port.lid);
  EXPECT_EQ(path.mtu, port.active_mtu);
  EXPECT_EQ(path.pkey, 0xffff);
  EXPECT_EQ(path.hop_limit, is_ethernet() ? 64 : 0);
  EXPECT_EQ(path.traffic_class, is_ethernet() ? 0x68 : 0);
  EXPECT_EQ(error_of(rdma_resolve_route(peer.id, 1000)), EINVAL);
}

TEST_P(Addresses, TakeAPathFromTheProgram) {
  Peer listener;
  listener.listen(ip());
  const Peer scout;
  scout.resolve(ip());
  const ibv_sa_path_rec& found = *scout.id->route.path_rec;
  ibv_path_data given{
      .flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
      .path = {.dgid = found.dgid,
               .sgid = found.sgid,
               .dlid = found.dlid,
               .slid = found.slid,
               .pkey = found.pkey,
               .mtu = IBV_MTU_512,
               .packetlifetime = 12}};
  Peer client;
  client.resolve_address(ip());
  check(rdma_set_option(client.id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &given, sizeof given),
        "path");
  client.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  client.create_qp();
  check(rdma_connect(client.id, nullptr), "rdma_connect");
  Peer server(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
  server.accept();
  client.expect(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(server.qp_attributes().path_mtu, IBV_MTU_512);
  client.send("small");
  EXPECT_EQ(server.receive(), "small");
}

TEST_P(Addresses, OfAGroupReachItsMembersOnly) {
  std::array<Peer, 3> peers{Peer(RDMA_PS_UDP), Peer(RDMA_PS_UDP), Peer(RDMA_PS_UDP)};
  auto& [sender, member, former] = peers;
  SocketAddress group("239.1.2.3");
  rdma_ud_param to{};
  for (Peer& peer : peers) {
    ASSERT_EQ(peer.bind({ip(), 0}), 0);
    peer.create_qp();
    rdma_cm_join_mc_attr_ex how{
        .comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
        .join_flags =
            &peer == &sender ? RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER : RDMA_MC_JOIN_FLAG_FULLMEMBER,
        .addr = group.get()};
    check(rdma_join_multicast_ex(peer.id, &how, &peer), "rdma_join_multicast_ex");
    to = peer.expect(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud;
    EXPECT_EQ(to.private_data, &peer);
  }
  EXPECT_EQ(to.qp_num, 0xffffff);
  EXPECT_EQ(to.qkey, RDMA_UDP_QKEY);
  if (is_ethernet()) {
    EXPECT_THAT(to.ah_attr.grh.dgid.raw,
                ElementsAre(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 239, 1, 2, 3));
  } else {
    EXPECT_THAT(to.ah_attr.grh.dgid.raw,
                ElementsAre(255, 0x12, 0x40, 1, 255, 255, 0, 0, 0, 0, 0, 0, 15, 1, 2, 3));
  }
  check(rdma_leave_multicast(former.id, group.get()), "rdma_leave_multicast");

  sender.send("to all", &to);
  EXPECT_EQ(member.receive(), "to all");
  EXPECT_FALSE(poll_once(sender.id->recv_cq));
  EXPECT_FALSE(poll_once(former.id->recv_cq));
  check(rdma_leave_multicast(member.id, group.get()), "rdma_leave_multicast");
  check(rdma_leave_multicast(sender.id, group.get()), "rdma_leave_multicast");
}

TEST_P(Addresses, OfAGroupNeedADatagramId) {
  SocketAddress group("239.1.2.3");
  const Peer connected;
  const Peer datagram(RDMA_PS_UDP);
  EXPECT_EQ(error_of(rdma_join_multicast(datagram.id, group.get(), nullptr)), EINVAL);
  ASSERT_EQ(connected.bind({ip(), 0}), 0);
  EXPECT_EQ(error_of(rdma_join_multicast(connected.id, group.get(), nullptr)), EINVAL);
  EXPECT_EQ(Peer(RDMA_PS_IPOIB).bind(ip()), is_ethernet() ? EINVAL : 0);

  ASSERT_EQ(datagram.bind({ip(), 0}), 0);
  check(rdma_join_multicast(datagram.id, group.get(), nullptr), "rdma_join_multicast");
  EXPECT_TRUE(datagram.channel.has_event());
  check(rdma_leave_multicast(datagram.id, group.get()), "rdma_leave_multicast");
  EXPECT_FALSE(datagram.channel.has_event());
}

class Host : public testing::Test {
 protected:
  Host() { use_all_adapters(); }
  const std::string first_ = all_adapters()[0].ipv4;
  const std::string second_ = all_adapters()[2].ipv4;
};

TEST_F(Host, RefusesAddressesThatAreNotItsOwn) {
  EXPECT_EQ(Peer().bind({"10.9.9.9"}), EADDRNOTAVAIL);
  EXPECT_EQ(Peer().bind({"::ffff:" + first_}), EADDRNOTAVAIL);
  EXPECT_EQ(Peer().bind({"fe80::1"}), EINVAL);
}

TEST_F(Host, TimesOutOnAnUnknownAddressAndCanTryAgain) {
  const Peer peer;
  check(rdma_resolve_addr(peer.id, nullptr, SocketAddress("10.9.9.9").get(), 20), "resolve");
  peer.expect(RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT);
  peer.resolve(first_);
  EXPECT_EQ(ip_of(rdma_get_local_addr(peer.id)), first_);
}

TEST_F(Host, KeepsLinkLayersApart) {
  const Peer peer;
  ASSERT_EQ(peer.bind({first_, 0}), 0);
  check(rdma_resolve_addr(peer.id, nullptr, SocketAddress(second_).get(), 20), "resolve");
  peer.expect(RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT);
}

TEST_F(Host, SharesPortsAsLinuxDoes) {
  struct Case {
    std::string held;
    std::string wanted;
    int error;
  };
  for (const auto& [held, wanted, error] : std::vector<Case>{{first_, first_, EADDRINUSE},
                                                             {first_, second_, 0},
                                                             {first_, "0.0.0.0", EADDRNOTAVAIL},
                                                             {"0.0.0.0", first_, EADDRNOTAVAIL},
                                                             {"127.0.0.1", first_, EADDRNOTAVAIL},
                                                             {"0.0.0.0", "::", EADDRNOTAVAIL}}) {
    const Peer holder;
    ASSERT_EQ(holder.bind(held), 0);
    EXPECT_EQ(Peer().bind(wanted), error) << held << " then " << wanted;
    EXPECT_EQ(Peer(RDMA_PS_UDP).bind(wanted), 0);
    EXPECT_EQ(Peer().bind({wanted, kService + 1}), 0);
  }
}

TEST_F(Host, LetsOptionsSharePorts) {
  {
    const Peer v4;
    const Peer v6;
    EXPECT_EQ(v6.set_option(RDMA_OPTION_ID_AFONLY, 1), 0);
    v4.listen({"0.0.0.0"});
    v6.listen({"::"});
    EXPECT_EQ(v6.set_option(RDMA_OPTION_ID_AFONLY, 0), EINVAL);
  }
  const Peer stays;
  {
    const Peer goes;
    for (const Peer* peer : {&stays, &goes}) {
      EXPECT_EQ(peer->set_option(RDMA_OPTION_ID_REUSEADDR, 1), 0);
      EXPECT_EQ(peer->bind(first_), 0);
    }
    EXPECT_EQ(error_of(rdma_listen(stays.id, 0)), EADDRINUSE);
  }
  EXPECT_EQ(error_of(rdma_listen(stays.id, 0)), 0);
  const Peer late;
  EXPECT_EQ(late.set_option(RDMA_OPTION_ID_REUSEADDR, 1), 0);
  EXPECT_EQ(late.bind(first_), EADDRINUSE);
}

TEST_F(Host, ChecksOptions) {
  EXPECT_EQ(Peer().set_option(RDMA_OPTION_ID_TOS, 1), EINVAL);
  EXPECT_EQ(Peer().set_option(99, 1), ENOSYS);
  EXPECT_EQ(Peer(RDMA_PS_UDP).set_option(RDMA_OPTION_ID_ACK_TIMEOUT, uint8_t{14}), EINVAL);
}

TEST_F(Host, GivesEachIdAFreePort) {
  const std::array<Peer, 50> peers;
  std::set<uint16_t> ports;
  for (const Peer& peer : peers) {
    check(rdma_listen(peer.id, 0), "rdma_listen");
    ports.insert(rdma_get_src_port(peer.id));
  }
  EXPECT_EQ(ports.size(), peers.size());
}

TEST_F(Host, TakesBothFamiliesOnAnIpv6Wildcard) {
  for (const char* wildcard : {"::", "0.0.0.0"}) {
    Peer listener;
    listener.listen({wildcard});
    for (const std::string& address : {second_, std::string("127.0.0.1"), std::string("::1")}) {
      Peer client;
      client.connect(address);
      if (address == "::1" && wildcard[0] == '0') {
        client.expect(RDMA_CM_EVENT_REJECTED, kByConsumer);
        continue;
      }
      Peer server(listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
      EXPECT_EQ(ip_of(rdma_get_local_addr(server.id)), address);
      EXPECT_EQ(ip_of(rdma_get_peer_addr(server.id)), address);
    }
  }
}

TEST_F(Host, ConnectsByGid) {
  const Peer scout;
  scout.resolve(first_);
  SocketAddress address("::");
  auto& by_gid = reinterpret_cast<sockaddr_ib&>(address.storage);
  by_gid = {.sib_family = AF_IB,
            .sib_pkey = 0xffff,
            .sib_sid = htobe64(RDMA_IB_IP_PS_TCP | kService),
            .sib_sid_mask = ~0ULL};
  std::memcpy(&by_gid.sib_addr, &scout.id->route.path_rec->dgid, sizeof by_gid.sib_addr);

  Peer listener;
  listener.listen(address);
  Peer client;
  client.connect(address, "?" + std::string(91, 'x'));
  const CmEvent request = listener.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(request.data, '\0' + std::string(91, 'x'));
  Peer server(request);
  server.accept();
  client.expect(RDMA_CM_EVENT_ESTABLISHED);
  client.send("by GID");
  EXPECT_EQ(server.receive(), "by GID");

  by_gid.sib_addr.sib_raw[8] ^= 0x55;
  by_gid.sib_addr.sib_raw[15] ^= 0x55;
  const Peer lost;
  lost.resolve_address(address);
  check(rdma_resolve_route(lost.id, 1000), "rdma_resolve_route");
  lost.expect(RDMA_CM_EVENT_ROUTE_ERROR, -EINVAL);
}

class EventDescriptor : public Host {
 protected:
  void cause_event(const Peer& peer) const {
    check(rdma_resolve_addr(peer.id, nullptr, SocketAddress(first_).get(), 1000), "resolve");
  }

  /// The errno.
  int get_event() const {
    rdma_cm_event* event = nullptr;
    if (rdma_get_cm_event(peer_.channel.get(), &event) != 0) return errno;
    return rdma_ack_cm_event(event);
  }

  const Peer peer_;
  const int descriptor_ = peer_.channel.descriptor();
};

TEST_F(EventDescriptor, IsACharacterDevice) {
  struct stat by_name {};
  struct stat by_descriptor {};
  ASSERT_EQ(stat("/dev/infiniband/rdma_cm", &by_name), 0);
  ASSERT_EQ(fstat(descriptor_, &by_descriptor), 0);
  EXPECT_TRUE(S_ISCHR(by_name.st_mode) && S_ISCHR(by_descriptor.st_mode));
  EXPECT_EQ(by_name.st_rdev, by_descriptor.st_rdev);
}

TEST_F(EventDescriptor, PollsAsReadableWhileThereIsAnEventAndNeverAsWritable) {
  const auto readiness = [&] {
    pollfd both{descriptor_, POLLIN | POLLOUT};
    poll(&both, 1, 0);
    return both.revents;
  };
  fcntl(descriptor_, F_SETFL, O_NONBLOCK);
  EXPECT_EQ(readiness(), 0);
  EXPECT_EQ(get_event(), EAGAIN);
  cause_event(peer_);
  EXPECT_EQ(readiness(), POLLIN);
  EXPECT_EQ(get_event(), 0);
  EXPECT_EQ(readiness(), 0);
}

TEST_F(EventDescriptor, HasAnEdgeForEachEventAndHoldsThousands) {
  const int watcher = epoll_create1(EPOLL_CLOEXEC);
  epoll_event edge{.events = EPOLLIN | EPOLLET};
  ASSERT_EQ(epoll_ctl(watcher, EPOLL_CTL_ADD, descriptor_, &edge), 0);
  std::vector<rdma_cm_id*> ids(2000);
  for (rdma_cm_id*& id : ids) {
    check(rdma_create_id(peer_.channel.get(), &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
    check(rdma_resolve_addr(id, nullptr, SocketAddress(first_).get(), 1000), "resolve");
    ASSERT_EQ(epoll_wait(watcher, &edge, 1, 0), 1);
    ASSERT_EQ(epoll_wait(watcher, &edge, 1, 0), 0);
  }
  // An id takes its unread events with it.
  for (size_t i = 0; i < ids.size(); i += 2) rdma_destroy_id(ids[i]);
  for (size_t i = 1; i < ids.size(); i += 2) {
    ASSERT_EQ(peer_.expect(RDMA_CM_EVENT_ADDR_RESOLVED).id, ids[i]);
    rdma_destroy_id(ids[i]);
  }
  EXPECT_FALSE(peer_.channel.has_event());
  close(watcher);
}

TEST_F(EventDescriptor, HandsEventsOverWithAnIdThatMigrates) {
  const EventChannel other;
  cause_event(peer_);
  check(rdma_migrate_id(peer_.id, other.get()), "rdma_migrate_id");
  EXPECT_FALSE(peer_.channel.has_event());
  EXPECT_EQ(other.expect(RDMA_CM_EVENT_ADDR_RESOLVED).id, peer_.id);
  check(rdma_migrate_id(peer_.id, peer_.channel.get()), "rdma_migrate_id");
}

std::atomic<int> signals_handled{0};

TEST_F(EventDescriptor, IsInterruptedOrRestartedAsTheHandlerAsks) {
  for (const int flags : {0, SA_RESTART}) {
    struct sigaction action {};
    action.sa_handler = [](int) { ++signals_handled; };
    action.sa_flags = flags;
    sigaction(SIGUSR1, &action, nullptr);
    signals_handled = 0;
    std::atomic<int> result{-1};
    std::thread waiter([&] { result = get_event(); });
    EXPECT_TRUE(eventually([&] {
      pthread_kill(waiter.native_handle(), SIGUSR1);
      return result != -1 || (flags == SA_RESTART && signals_handled > 10);
    }));
    if (flags == SA_RESTART) cause_event(peer_);
    waiter.join();
    EXPECT_EQ(result, flags == SA_RESTART ? 0 : EINTR);
  }
}

TEST_F(EventDescriptor, LetsAWaiterBeCancelled) {
  std::atomic<pid_t> thread_id{0};
  std::thread waiter([&] {
    thread_id = gettid();
    get_event();
    ADD_FAILURE() << "the wait ended";
  });
  EXPECT_TRUE(eventually([&] {
    std::string status;
    std::getline(std::ifstream("/proc/self/task/" + std::to_string(thread_id) + "/stat"), status);
    return status.find(") S ") != std::string::npos;
  }));
  pthread_cancel(waiter.native_handle());
  waiter.join();
  cause_event(peer_);
  EXPECT_EQ(get_event(), 0);
}

TEST_F(EventDescriptor, TakesItsIdsWithItWhenTheLastCopyCloses) {
  rdma_event_channel* const channel = rdma_create_event_channel();
  rdma_cm_id* id = nullptr;
  check(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
  check(rdma_bind_addr(id, SocketAddress(first_).get()), "rdma_bind_addr");
  const int original = std::exchange(channel->fd, dup(channel->fd));
  close(original);
  EXPECT_EQ(error_of(rdma_listen(id, 0)), 0);
  EXPECT_EQ(Peer().bind(first_), EADDRINUSE);
  rdma_destroy_event_channel(channel);
  EXPECT_EQ(Peer().bind(first_), 0);
}

TEST_F(EventDescriptor, RefusesWritesThatGoAroundLibc) {
  EXPECT_EQ(syscall(SYS_write, descriptor_, "x", 1), -1);
  cause_event(peer_);
  EXPECT_EQ(get_event(), 0);
}

TEST_F(EventDescriptor, RefusesBadCommands) {
  const auto error_for = [&](const auto& command, size_t size) {
    return write(descriptor_, &command, size) < 0 ? errno : 0;
  };
  ucma_abi_destroy_id_resp response{};
  const ucma_abi_destroy_id good{.cmd = UCMA_CMD_DESTROY_ID,
                                 .in = sizeof good - sizeof(ucma_abi_cmd_hdr),
                                 .out = sizeof response,
                                 .response = reinterpret_cast<uintptr_t>(&response),
                                 .id = 1 << 30};
  const auto changed = [&](auto member, auto value) {
    ucma_abi_destroy_id command = good;
    command.*member = value;
    return error_for(command, sizeof command);
  };
  EXPECT_EQ(error_for(good, sizeof good), ENOENT);
  EXPECT_EQ(error_for(good, 4), EINVAL);
  EXPECT_EQ(error_for(good, sizeof good - 1), EINVAL);
  EXPECT_EQ(changed(&ucma_abi_destroy_id::cmd, 99), EINVAL);
  EXPECT_EQ(changed(&ucma_abi_destroy_id::cmd, UCMA_CMD_GET_OPTION), ENOSYS);
  EXPECT_EQ(changed(&ucma_abi_destroy_id::out, 0), ENOSPC);
  const ucma_abi_create_id nowhere{
      .cmd = UCMA_CMD_CREATE_ID, .out = 4, .response = 8, .ps = RDMA_PS_TCP};
  EXPECT_EQ(error_for(nowhere, sizeof nowhere), EFAULT);
}

TEST_F(EventDescriptor, SurvivesCommandsOfAnyContent) {
  const int channel = open("/dev/infiniband/rdma_cm", O_RDWR | O_NONBLOCK);
  std::array<uint64_t, 128> response{};
  std::minstd_rand random(1);
  const std::array<uint32_t, 12> telling{0, 0, 0, 0, 0, 1, 2, 3, 16, RDMA_PS_TCP, RDMA_PS_UDP, ~0U};
  int served = 0;
  for (int round = 0; round < 30'000; ++round) {
    std::array<uint32_t, 128> command;
    for (uint32_t& word : command) word = telling[random() % telling.size()];
    command[0] = random() % 24;
    command[1] = sizeof response << 16 | (sizeof command - 8);
    const uint64_t address = reinterpret_cast<uintptr_t>(response.data());
    std::memcpy(&command[command[0] == UCMA_CMD_CREATE_ID ? 4 : 2], &address,
                round % 2 * sizeof address);
    served += write(channel, command.data(), sizeof command) == sizeof command ? 1 : 0;
  }
  close(channel);
  EXPECT_GT(served, 100);
  Link link(first_);
  link.client.send("still here");
  EXPECT_EQ(link.server->receive(), "still here");
}

}  // namespace
}  // namespace hcasim::test
