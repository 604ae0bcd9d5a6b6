// Requests to a process that is stopped, as at a breakpoint.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <csignal>
#include <deque>
#include <fstream>
#include <random>
#include <thread>

#include "tests/e2e/notes/notes.hpp"
#include "tests/e2e/processes/peers.hpp"
#include "tests/e2e/transport/window_requests.hpp"
#include "tests/process/lowered_limit.hpp"
#include "tests/process/temp_dir.hpp"

namespace hcasim::test {
namespace {

constexpr EndpointOptions kLarge{.buffer_size = 8 * kMiB};

class Stopped : public DeviceTest {
 protected:
  static void await_note(const std::string& words) {
    EXPECT_TRUE(eventually([] { return hcasim_report_count() > 0; }, kDeadline));
    expect_note("peer-stopped", words);
  }
};
HCASIM_TEST_ON(Stopped, {kConnectX6}, {kEthernetX3, Path::ByHand});

uint64_t hardware_counter(std::string_view device, const char* name) {
  uint64_t value = 0;
  std::ifstream("/sys/class/infiniband/" + std::string(device) + "/ports/1/hw_counters/" + name) >>
      value;
  return value;
}

TEST_P(Stopped, WritesReadsAndAtomicsReachIt) {
  constexpr size_t kLong = 3 * kMiB + 5;
  Child peer([](Channel& test) {
    Connected endpoint(test, device(), kLarge);
    endpoint.post_receive({});
    endpoint.buffer.fill(2, 4 * kMiB, kLong);
    test.meet();
    test.await();
    EXPECT_TRUE(endpoint.buffer.holds(1, 64, kLong));
    EXPECT_EQ(endpoint.buffer.word(0), 9U);
    EXPECT_TRUE(succeeded(endpoint.next_receive()));
    EXPECT_TRUE(endpoint.buffer.canaries_intact());
    EXPECT_TRUE(endpoint.reaches_peer(3));
  });
  Connected endpoint(peer, device(), options(kLarge));
  Buffer& local = endpoint.buffer;
  const Remote remote = endpoint.peer.buffer;
  peer.meet();
  peer.stop();

  local.fill(1, 0, kLong);
  ASSERT_TRUE(succeeded(
      endpoint.run(Request::write({local.sge(0, 100), local.sge(100, kLong - 100)}, remote + 64))));
  ASSERT_TRUE(succeeded(endpoint.run(Request::write({}, {}))));
  ASSERT_TRUE(succeeded(endpoint.run(Request::read(local.sge(0, kLong), remote + 4 * kMiB))));
  EXPECT_TRUE(local.holds(2, 0, kLong));
  ASSERT_TRUE(succeeded(endpoint.run(Request::fetch_add(local.sge(0, 8), remote, 5))));
  ASSERT_TRUE(succeeded(endpoint.run(Request::compare_swap(local.sge(8, 8), remote, 4, 7))));
  ASSERT_TRUE(succeeded(endpoint.run(Request::compare_swap(local.sge(16, 8), remote, 5, 9))));
  EXPECT_THAT((std::array{local.word(0), local.word(8), local.word(16)}),
              testing::ElementsAre(0, 5, 5));

  endpoint.post(Request::send({}));
  peer.resume();
  EXPECT_TRUE(succeeded(endpoint.next_send()));
  peer.notify();
  EXPECT_TRUE(peer.succeeds());
  EXPECT_THAT(gtest::reports(), testing::IsEmpty());
}

// All of these lie in the link before the requester finds its peer stopped.
TEST_P(Stopped, ExecutesNoneAgainWhenItResumes) {
  static constexpr uint64_t kRounds = 20;
  Child peer([](Channel& test) {
    Connected endpoint(test, device());
    endpoint.post_receive({});
    test.meet();
    ASSERT_TRUE(succeeded(endpoint.next_receive()));
    EXPECT_EQ(endpoint.buffer.word(0), kRounds);
    EXPECT_TRUE(endpoint.buffer.holds(2, 8, 1000));
  });
  Connected endpoint(peer, device(), options());
  const Remote remote = endpoint.peer.buffer;
  peer.meet();
  peer.stop();
  const uint64_t atomics = hardware_counter(device(), "rx_atomic_requests");
  const uint64_t duplicates = hardware_counter(device(), "duplicate_request");
  endpoint.buffer.fill(1, 1000, 1000);
  endpoint.buffer.fill(2, 2000, 1000);
  for (uint64_t round = 0; round < kRounds; ++round) {
    endpoint.post(Request::write(endpoint.buffer.sge(1000, 1000), remote + 8).unsignaled());
    endpoint.post(Request::fetch_add(endpoint.buffer.sge(8 * round, 8), remote, 1));
  }
  for (uint64_t round = 0; round < kRounds; ++round) {
    ASSERT_TRUE(succeeded(endpoint.next_send()));
    EXPECT_EQ(endpoint.buffer.word(8 * round), round);
  }
  ASSERT_TRUE(succeeded(endpoint.run(Request::write(endpoint.buffer.sge(2000, 1000), remote + 8))));
  peer.resume();
  EXPECT_TRUE(succeeded(endpoint.run(Request::send({}))));
  if (is_mlx5()) {
    EXPECT_GE(hardware_counter(device(), "rx_atomic_requests") - atomics, kRounds);
    EXPECT_EQ(hardware_counter(device(), "duplicate_request"), duplicates);
  }
  EXPECT_TRUE(peer.succeeds());
}

TEST_P(Stopped, ASendWaitsWithAllBehindItAndSaysWhy) {
  Child peer([](Channel& test) {
    Connected endpoint(test, device());
    endpoint.post_receive({});
    test.meet();
    test.await();
  });
  Connected endpoint(peer, device(), options());
  peer.meet();
  peer.stop();
  const Request write = Request::write(endpoint.buffer.sge(0, 8), endpoint.peer.buffer);
  for (const Request& request :
       {write.with_id(0), Request::send({}).with_id(1), write.with_id(2)}) {
    endpoint.post(request);
  }
  EXPECT_EQ(endpoint.next_send().wr_id, 0U);
  await_note("is stopped, and only its own device can complete a receive");
  EXPECT_FALSE(endpoint.poll_send());
  peer.resume();
  for (const uint64_t id : {1, 2}) {
    const Completion completion = endpoint.next_send();
    EXPECT_TRUE(succeeded(completion));
    EXPECT_EQ(completion.wr_id, id);
  }
}

/// Each has a connection, and a page of the peer's that is spoilt for it.
enum Case : uint8_t {
  kWindow,
  kPastTheEnd,
  kDeregistered,
  kReregistered,
  kOtherDomain,
  kPastTheWindow,
  kUnboundWindow,
  kQpWithoutRights,
  kMappedOver,
  kCases
};

void offer_spoilt_pages(Channel& test, std::string_view device) {
  constexpr size_t kPage = 4096;
  const auto context = open_context(device);
  const Owned<ibv_pd> other = own(ibv_alloc_pd(context->get()));
  std::deque<Endpoint> endpoints;
  std::deque<Buffer> pages;
  std::deque<Owned<ibv_mw>> windows;
  for (int kind = 0; kind < kCases; ++kind) {
    Endpoint& endpoint = endpoints.emplace_back(context);
    Buffer& page = pages.emplace_back(kind == kOtherDomain ? other.get() : context->pd(), kPage,
                                      kFullAccess | IBV_ACCESS_MW_BIND);
    endpoint.connect(test.trade(endpoint.address()),
                     {.access = kind == kQpWithoutRights ? 0 : kRemoteAccess});
    Remote remote = page.remote(kind == kPastTheEnd ? kPage - 4 : 0);
    if (kind == kWindow || kind == kPastTheWindow || kind == kUnboundWindow) {
      ibv_mw* const window =
          windows.emplace_back(own(ibv_alloc_mw(context->pd(), IBV_MW_TYPE_2))).get();
      const ibv_mw_bind_info range{page.mr(), remote.address, kind == kPastTheWindow ? 4U : 8U,
                                   IBV_ACCESS_REMOTE_WRITE};
      ASSERT_TRUE(succeeded(bind(endpoint, Path::Verbs, window, range)));
      remote.key = window->rkey;
    }
    if (kind == kUnboundWindow) {
      ASSERT_TRUE(succeeded(invalidate(endpoint, Path::Verbs, remote.key)));
    } else if (kind == kDeregistered) {
      page.deregister();
    } else if (kind == kReregistered) {
      ASSERT_EQ(ibv_rereg_mr(page.mr(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0,
                             IBV_ACCESS_LOCAL_WRITE),
                0);
    } else if (kind == kMappedOver) {
      ASSERT_EQ(mmap(page.data(), kPage, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
                page.data());
    }
    test.tell(remote);
  }
  test.await();
  for (int kind = 0; kind < kCases; ++kind) {
    EXPECT_TRUE(kind == kWindow ? pages[kind].holds(1, 0, 8) : pages[kind].is_zero()) << kind;
    EXPECT_TRUE(pages[kind].canaries_intact()) << kind;
  }
  hcasim_clear_reports();
}

TEST_P(Stopped, GetsOnlyWhatItsKeysAndItsQpAllow) {
  Child peer([](Channel& test) { offer_spoilt_pages(test, device()); });
  std::deque<Endpoint> endpoints;
  std::vector<Request> writes;
  while (endpoints.size() < kCases) {
    Endpoint& endpoint = endpoints.emplace_back(device(), options());
    endpoint.connect(peer.trade(endpoint.address()));
    endpoint.buffer.fill(1, 0, 8);
    writes.push_back(Request::write(endpoint.buffer.sge(0, 8), peer.hear<Remote>()));
  }
  peer.stop();
  for (int kind = 0; kind < kCases; ++kind) endpoints[kind].post(writes[kind]);
  EXPECT_TRUE(succeeded(endpoints[kWindow].next_send()));
  EXPECT_TRUE(eventually([] { return hcasim_report_count() >= 2; }, kDeadline));
  EXPECT_THAT(gtest::reports(),
              testing::UnorderedElementsAre(
                  gtest::Broke("peer-stopped", "the rkey does not allow that access"),
                  gtest::Broke("peer-stopped", "that QP's access flags")));
  for (Endpoint& endpoint : endpoints) EXPECT_FALSE(endpoint.poll_send());

  peer.resume();
  for (int kind = kWindow + 1; kind < kCases; ++kind) {
    const ibv_wc_status status = kind == kMappedOver        ? IBV_WC_SUCCESS
                                 : kind == kQpWithoutRights ? IBV_WC_REM_INV_REQ_ERR
                                                            : IBV_WC_REM_ACCESS_ERR;
    EXPECT_TRUE(has_status(endpoints[kind].next_send(), status)) << kind;
  }
  peer.notify();
  EXPECT_TRUE(peer.succeeds());
  hcasim_clear_reports();
}

TEST_P(Stopped, AWrongPsnStillRunsOutOfRetries) {
  Child peer = passive_peer(device(), {}, {.receive_psn = kImpatient.send_psn + 100});
  Connected endpoint(peer, device(), options(), {.retry_count = 0});
  peer.stop();
  endpoint.post(Request::write(endpoint.buffer.sge(0, 8), endpoint.peer.buffer));
  await_note("that QP expects another PSN");
  peer.resume();
  EXPECT_TRUE(has_status(endpoint.next_send(), IBV_WC_RETRY_EXC_ERR));
  hcasim_clear_reports();
}

TEST_P(Stopped, MoreReadsThanItTakesAreLeftToItsDevice) {
  Child peer = passive_peer(device(), {}, {.max_dest_rd_atomic = 1});
  Connected endpoint(peer, device(), options());
  peer.stop();
  for (int i = 0; i < 16; ++i)
    endpoint.post(Request::read(endpoint.buffer.sge(), endpoint.peer.buffer));
  await_note("max_dest_rd_atomic");
}

TEST_P(Stopped, IsReachedAfterItsMainThreadHasEnded) {
  Child peer([](Channel& test) {
    static const Connected endpoint(test, device());
    std::thread(idle).detach();
    syscall(SYS_exit, 0);
  });
  Connected endpoint(peer, device(), options());
  ASSERT_TRUE(eventually([&] {
    return read_file("/proc/" + std::to_string(peer.pid()) + "/status").find("(zombie)") !=
           std::string::npos;
  }));
  peer.stop();
  EXPECT_TRUE(endpoint.reaches_peer(1));
}

/// As Yama would, for the threads that are made from now on too.
void forbid_reaching_others() {
  std::array<sock_filter, 4> filter{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_process_vm_readv, 0, 1),
                                     BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
                                     BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{filter.size(), filter.data()};
  check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
  check(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "seccomp");
}

TEST_P(Stopped, WithoutTheRightRequestsWaitAndSayOnceWhy) {
  EXPECT_TRUE(Child([](Channel&) {
                forbid_reaching_others();
                Child peer([](Channel& test) {
                  const std::array ends{Connected(test, device()), Connected(test, device())};
                  test.await();
                });
                std::array ends{Connected(peer, device(), options(), kImpatient),
                                Connected(peer, device(), options(), kImpatient)};
                peer.stop();
                for (Connected& end : ends)
                  end.post(Request::read(end.buffer.sge(), end.peer.buffer));
                await_note("this process may not reach its memory");
                for (Connected& end : ends) EXPECT_TRUE(stays_quiet(end));
                peer.resume();
                for (Connected& end : ends) EXPECT_TRUE(succeeded(end.next_send()));
                EXPECT_THAT(gtest::reports(), testing::IsEmpty());
              }).succeeds());
}

TEST_P(Stopped, WithoutADescriptorForProcRequestsWaitAndSayWhy) {
  EXPECT_TRUE(Child([](Channel&) {
                Child peer = passive_peer(device());
                Connected endpoint(peer, device(), options());
                peer.stop();
                {
                  const LoweredLimit no_files(RLIMIT_NOFILE, 0);
                  endpoint.post(Request::read(endpoint.buffer.sge(), endpoint.peer.buffer));
                  await_note("this process cannot see it in /proc");
                }
                EXPECT_TRUE(succeeded(endpoint.next_send()));
              }).succeeds());
}

// The peer stops and resumes wherever its device is, also in the middle of messages and visits.
TEST_P(Stopped, NothingIsLostOrDoubledWhereverItStopsAndResumes) {
  constexpr size_t kSlot = kMiB / 2;
  constexpr uint64_t kDepth = 4;
  constexpr int kStops = 60;
  Child peer = passive_peer(device(), kLarge);
  Connected endpoint(peer, device(), options(kLarge), {.retry_count = 0});
  Buffer& local = endpoint.buffer;
  const Remote remote = endpoint.peer.buffer;

  std::atomic<bool> is_over = false;
  std::jthread stopper([&] {
    std::mt19937 chance(1);
    for (int stop = 0; stop < kStops; ++stop) {
      std::this_thread::sleep_for(std::chrono::microseconds(chance() % 1000));
      kill(peer.pid(), SIGSTOP);
      std::this_thread::sleep_for(std::chrono::microseconds(chance() % 12'000));
      kill(peer.pid(), SIGCONT);
    }
    is_over = true;
  });
  std::mt19937 chance(2);
  for (uint64_t count = 0; !is_over; count += kDepth) {
    std::array<size_t, kDepth> sizes{};
    for (uint64_t i = 0; i < kDepth; ++i) {
      sizes[i] = 1 + chance() % (size_t{8} << chance() % 17);
      const size_t from = (1 + i) * kSlot;
      local.fill(count + i, from, sizes[i]);
      endpoint.post(
          Request::write(local.sge(from, sizes[i]), remote + kSlot).unsignaled().fenced());
      endpoint.post(
          Request::read(local.sge(from + kDepth * kSlot, sizes[i]), remote + kSlot).unsignaled());
      endpoint.post(Request::fetch_add(local.sge(8 * i, 8), remote, 1));
    }
    for (uint64_t i = 0; i < kDepth; ++i) {
      ASSERT_TRUE(succeeded(endpoint.next_send()));
      ASSERT_EQ(local.word(8 * i), count + i);
      ASSERT_TRUE(local.holds(count + i, (1 + kDepth + i) * kSlot, sizes[i]));
    }
  }
  peer.notify();
  EXPECT_TRUE(peer.succeeds());
}

}  // namespace
}  // namespace hcasim::test
