// An RDMA netlink socket, as a program that makes its own messages uses it.

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <map>
#include <set>
#include <thread>

#include <rdma/rdma_netlink.h>

#include "abi/netdev/messages.hpp"
#include "tests/e2e/netlink/tools.hpp"
#include "tests/sim/fabric/child.hpp"

namespace hcasim::test {
namespace {

using namespace abi::netdev;

using Numbers = std::map<uint16_t, uint32_t>;

Descriptor open_rdma_netlink() {
  Descriptor opened(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK, NETLINK_RDMA));
  check(opened ? 0 : -1, "socket");
  return opened;
}

Datagram make_request(int command, int flags, const Numbers& numbers = {},
                      const char* client = nullptr) {
  Messages request({.nlmsg_seq = 5});
  request.begin(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command), NLM_F_REQUEST | flags);
  for (const auto& [type, number] : numbers) request.add(type, number);
  if (client != nullptr) request.add(RDMA_NLDEV_ATTR_CHARDEV_TYPE, std::string(client));
  return request.all[0];
}

/// Every reply, each of which must be ready without a wait.
std::vector<Datagram> replies_to(const Descriptor& netlink, const Datagram& request) {
  EXPECT_EQ(write(netlink.get(), request.data(), request.size()), request.size());
  std::vector<Datagram> replies;
  while (is_readable(netlink.get())) {
    Datagram& reply = replies.emplace_back(recv(netlink.get(), nullptr, 0, MSG_PEEK | MSG_TRUNC));
    sockaddr_nl from{.nl_pid = 1};
    socklen_t size = sizeof from;
    EXPECT_EQ(recvfrom(netlink.get(), reply.data(), reply.size(), 0,
                       reinterpret_cast<sockaddr*>(&from), &size),
              reply.size());
    EXPECT_TRUE(size == sizeof from && from.nl_family == AF_NETLINK && from.nl_pid == 0);
    EXPECT_EQ(value_in<nlmsghdr>(reply).nlmsg_seq, 5);
  }
  return replies;
}

/// Of an acknowledgement, or of the end of a dump.
int error_after(const Datagram& request) {
  const Datagram last = replies_to(open_rdma_netlink(), request).back();
  const uint16_t type = value_in<nlmsghdr>(last).nlmsg_type;
  if (type != NLMSG_ERROR && type != NLMSG_DONE) return 0;
  return -value_in<int>(attributes_after<nlmsghdr>(last));
}

Octets attribute_of(const Datagram& reply, int wanted) {
  Octets found;
  for_each_attribute(attributes_after<nlmsghdr>(reply), [&](int type, Octets content) {
    if (type == wanted) found = content;
  });
  return found;
}

uint32_t port_of(const Descriptor& netlink) {
  sockaddr_nl own{};
  socklen_t size = sizeof own;
  check(getsockname(netlink.get(), reinterpret_cast<sockaddr*>(&own), &size), "getsockname");
  return own.nl_pid;
}

constexpr uint16_t kDevice = RDMA_NLDEV_ATTR_DEV_INDEX;
constexpr uint16_t kPortIndex = RDMA_NLDEV_ATTR_PORT_INDEX;

TEST(RdmaNetlink, NamesTheCharacterDevices) {
  const auto describe = [](const Numbers& numbers, const char* client) {
    const Datagram reply = replies_to(open_rdma_netlink(),
                                      make_request(RDMA_NLDEV_CMD_GET_CHARDEV, 0, numbers, client))
                               .at(0);
    return std::pair(std::string(name_in(attribute_of(reply, RDMA_NLDEV_ATTR_CHARDEV_NAME))),
                     value_in<dev_t>(attribute_of(reply, RDMA_NLDEV_ATTR_CHARDEV)));
  };
  const auto node = [](const std::string& name) {
    struct stat status {};
    check(stat(("/dev/infiniband/" + name).c_str(), &status), "stat");
    return std::pair(name, status.st_rdev);
  };
  EXPECT_EQ(describe({{kDevice, 1}}, "uverbs"), node("uverbs1"));
  EXPECT_EQ(describe({}, "rdma_cm"), node("rdma_cm"));
  EXPECT_THAT(describe({{kDevice, 1}, {kPortIndex, 1}}, "umad"),
              testing::Pair("umad1", makedev(231, 1)));
  const Numbers port{{kDevice, 1}, {kPortIndex, 1}};
  EXPECT_EQ(error_after(make_request(RDMA_NLDEV_CMD_GET_CHARDEV, 0, port, "issm")), EOPNOTSUPP);
}

TEST(RdmaNetlink, ShowsThatAPortHasASubnetManager) {
  const auto capabilities = [] {
    const Datagram request =
        make_request(RDMA_NLDEV_CMD_PORT_GET, 0, {{kDevice, 1}, {kPortIndex, 1}});
    const Datagram reply = replies_to(open_rdma_netlink(), request).at(0);
    return value_in<uint64_t>(attribute_of(reply, RDMA_NLDEV_ATTR_CAP_FLAGS));
  };
  const uint64_t before = capabilities();
  const Descriptor issm(open("/dev/infiniband/issm1", O_RDWR));
  EXPECT_EQ(capabilities() ^ before, IBV_PORT_SM);
}

TEST(RdmaNetlink, RefusesAsLinuxDoes) {
  EXPECT_EQ(error_after(make_request(RDMA_NLDEV_CMD_GET, NLM_F_ACK, {{kDevice, 0}})), 0);
  EXPECT_EQ(error_after(make_request(RDMA_NLDEV_CMD_GET, 0)), EINVAL);
  EXPECT_EQ(error_after(make_request(RDMA_NLDEV_CMD_GET, 0, {{kDevice, 99}})), EINVAL);
  EXPECT_EQ(error_after(make_request(RDMA_NLDEV_CMD_PORT_GET, 0, {{kDevice, 0}, {kPortIndex, 2}})),
            EINVAL);
  EXPECT_EQ(error_after(make_request(RDMA_NLDEV_CMD_PORT_GET, NLM_F_DUMP)), EINVAL);
  EXPECT_EQ(error_after(make_request(RDMA_NLDEV_CMD_SYS_GET, NLM_F_DUMP)), EINVAL);
  EXPECT_EQ(error_after(make_request(200, 0)), EINVAL);
  EXPECT_EQ(error_after(make_request(RDMA_NLDEV_CMD_GET_CHARDEV, 0, {}, "uverbs")), EOPNOTSUPP);
  const Numbers no_such_pd{{kDevice, 0}, {RDMA_NLDEV_ATTR_RES_PDN, 1}};
  EXPECT_EQ(error_after(make_request(RDMA_NLDEV_CMD_RES_PD_GET, 0, no_such_pd)), ENOENT);

  const Descriptor netlink = open_rdma_netlink();
  EXPECT_EQ(send(netlink.get(), reinterpret_cast<void*>(8), 16, 0), -1);
  EXPECT_EQ(errno, EFAULT);
  EXPECT_EQ(socket(AF_NETLINK, SOCK_STREAM, NETLINK_RDMA), -1);
  EXPECT_EQ(errno, ESOCKTNOSUPPORT);
}

TEST(RdmaNetlink, GivesEachSocketAPortOfItsOwn) {
  const Descriptor first = open_rdma_netlink();
  const Descriptor second = open_rdma_netlink();
  EXPECT_EQ(port_of(first), 0);
  const Datagram reply = replies_to(first, make_request(RDMA_NLDEV_CMD_SYS_GET, 0)).at(0);
  EXPECT_EQ(value_in<nlmsghdr>(reply).nlmsg_pid, port_of(first));

  sockaddr_nl address{.nl_family = AF_NETLINK, .nl_pid = port_of(first)};
  EXPECT_EQ(bind(second.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), -1);
  EXPECT_EQ(errno, EADDRINUSE);
  address.nl_pid = 0;
  EXPECT_EQ(bind(second.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  EXPECT_THAT(port_of(second), testing::Not(testing::AnyOf(0, port_of(first))));
}

TEST(RdmaNetlink, WritesNoMoreOfTheSendersAddressThanThereIsRoomFor) {
  const Descriptor netlink = open_rdma_netlink();
  const Datagram request = make_request(RDMA_NLDEV_CMD_SYS_GET, 0);
  ASSERT_EQ(write(netlink.get(), request.data(), request.size()), request.size());
  std::array<uint16_t, 32> name{};
  name.fill(0xffff);
  msghdr message{.msg_name = name.data(), .msg_namelen = sizeof name[0]};
  EXPECT_EQ(recvmsg(netlink.get(), &message, MSG_PEEK), 0);
  EXPECT_EQ(message.msg_flags, MSG_TRUNC);
  EXPECT_EQ(message.msg_namelen, sizeof(sockaddr_nl));
  EXPECT_EQ(name[0], AF_NETLINK);
  EXPECT_EQ(std::ranges::count(name, 0xffff), name.size() - 1);

  message.msg_name = reinterpret_cast<void*>(8);
  EXPECT_EQ(recvmsg(netlink.get(), &message, 0), -1);
  EXPECT_EQ(errno, EFAULT);
}

TEST(RdmaNetlink, ServesCopiesAndChildrenButNotTheNumbersNextFile) {
  const Datagram request = make_request(RDMA_NLDEV_CMD_SYS_GET, 0);
  const Descriptor copy(dup(open_rdma_netlink().get()));
  const auto is_served = [&] {
    return !attribute_of(replies_to(copy, request).at(0), RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK).empty();
  };
  EXPECT_TRUE(is_served());
  Child child([&](Channel&) { EXPECT_TRUE(is_served()); });
  EXPECT_TRUE(child.succeeds());

  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends.data()), 0);
  const Descriptor near(ends[0]);
  const Descriptor far(ends[1]);
  ASSERT_EQ(dup2(near.get(), copy.get()), copy.get());
  EXPECT_THAT(replies_to(copy, request), testing::IsEmpty());
  EXPECT_TRUE(is_readable(far.get()));
}

TEST(RdmaNetlink, DumpsMoreThanTheSocketHolds) {
  const Context context(kConnectX5);
  std::vector<Owned<ibv_pd>> pds(400);
  for (Owned<ibv_pd>& pd : pds) pd = own(ibv_alloc_pd(context.get()));
  const Descriptor netlink = open_rdma_netlink();
  const int least = 1;
  ASSERT_EQ(setsockopt(netlink.get(), SOL_SOCKET, SO_SNDBUF, &least, sizeof least), 0);
  const uint32_t index = ibv_get_device_index(context.get()->device);
  const std::vector<Datagram> replies =
      replies_to(netlink, make_request(RDMA_NLDEV_CMD_RES_PD_GET, NLM_F_DUMP, {{kDevice, index}}));
  std::set<Datagram> entries;
  for (const Datagram& reply : replies) {
    for_each_attribute(
        attribute_of(reply, RDMA_NLDEV_ATTR_RES_PD),
        [&](int /*type*/, Octets entry) { entries.emplace(entry.begin(), entry.end()); });
  }
  EXPECT_EQ(entries.size(), pds.size() + 1);
  EXPECT_EQ(value_in<nlmsghdr>(replies.back()).nlmsg_type, NLMSG_DONE);
}

TEST(RdmaNetlink, ServesLibibverbsInManyThreads) {
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([] {
      for (int i = 0; i < 25; ++i) EXPECT_EQ(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
    });
  }
}

TEST(RdmaNetlink, ShowsAForkedChildOnAnotherHostItsOwnAdapters) {
  const uint64_t parents = ibv_get_device_guid(Context(kConnectX6).get()->device);
  Child child([&](Channel&) {
    setenv("HCASIM_HOST", "another", 1);
    const Context context(kConnectX6);
    EXPECT_NE(ibv_get_device_guid(context.get()->device), parents);
    EXPECT_EQ(ibv_get_device_guid(context.get()->device),
              context.device_attributes().orig_attr.node_guid);
  });
  EXPECT_TRUE(child.succeeds());
}

/// As some sandboxes do.
bool forbid_netlink_sockets() {
  auto program = std::to_array<sock_filter>({
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_socket, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args)),
      BPF_JUMP(BPF_JMP | BPF_JEQ, AF_NETLINK, 0, 1),
      BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EAFNOSUPPORT),
      BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
  });
  const sock_fprog filter{program.size(), program.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

TEST(RdmaNetlink, NeedsNoNetlinkInTheKernel) {
  Child sandboxed([](Channel& parent) {
    const bool is_ready = forbid_netlink_sockets();
    parent.tell(is_ready);
    if (!is_ready) return;
    EXPECT_EQ(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE), -1);
    EXPECT_EQ(ibv_get_device_index(Context(kConnectX3).get()->device), 1);
    EXPECT_THAT(output_of({"rdma", "link"}), testing::HasSubstr("mlx4_0/1"));
  });
  if (!sandboxed.hear<bool>()) GTEST_SKIP() << "this system has no seccomp filters";
  EXPECT_TRUE(sandboxed.succeeds());
}

}  // namespace
}  // namespace hcasim::test
