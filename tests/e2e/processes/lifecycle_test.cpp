// What programs do to their own process while queues are live, and what their peers then see.

#include <fcntl.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <future>
#include <list>
#include <thread>

#include "tests/e2e/processes/peers.hpp"

namespace hcasim::test {
namespace {

/// Repeats a step on another thread for as long as it lives.
class Background {
 public:
  explicit Background(std::function<void(uint32_t round)> step)
      : done_(std::async(std::launch::async, [this, step = std::move(step)] {
          while (!stopping_ && !testing::Test::HasFailure()) step(rounds_++);
        })) {}
  ~Background() { stopping_ = true; }

  /// Whether the thread begins and ends one more step.
  bool goes_on() const {
    return eventually([this, goal = rounds_ + 2] { return rounds_ >= goal; });
  }

 private:
  std::atomic<bool> stopping_{false};
  std::atomic<uint32_t> rounds_{0};
  std::future<void> done_;
};

class Lifecycle : public DeviceTest {};
HCASIM_TEST_BOTH_PATHS(Lifecycle);

TEST_P(Lifecycle, ChildrenForkedInMidTrafficUseDevicesOfTheirOwn) {
  Child peer = passive_peer(device());
  Connected busy(peer, device(), options());
  const Background traffic([&](uint32_t round) { EXPECT_TRUE(busy.reaches_peer(round)); });
  for (uint32_t round = 0; round < 10; ++round) {
    Child child([&](Channel& test) {
      EXPECT_TRUE(Connected(test, device(), options()).reaches_peer(round));
    });
    const Connected own(child, device());
    ASSERT_TRUE(child.succeeds());
    EXPECT_TRUE(own.buffer.holds(round, 0, 1000));
    ASSERT_TRUE(traffic.goes_on());
  }
}

TEST_P(Lifecycle, AChildThatCleansUpWhatItInheritedDisturbsNothing) {
  Child peer = passive_peer(device());
  auto endpoint = std::make_unique<Connected>(peer, device(), options());
  ASSERT_TRUE(endpoint->reaches_peer(1));
  EXPECT_TRUE(Child([&](Channel&) {
                ibv_qp_attr error{.qp_state = IBV_QPS_ERR};
                EXPECT_EQ(ibv_modify_qp(endpoint->qp(), &error, IBV_QP_STATE), EACCES);
                endpoint.reset();
              }).succeeds());
  EXPECT_EQ(endpoint->state(), IBV_QPS_RTS);
  EXPECT_TRUE(endpoint->reaches_peer(2));
}

TEST_P(Lifecycle, RunningACommandDisturbsNothing) {
  Child peer = passive_peer(device());
  Connected endpoint(peer, device(), options());
  ASSERT_TRUE(endpoint.reaches_peer(1));
  EXPECT_EQ(WEXITSTATUS(std::system("exit 7")), 7);
  EXPECT_TRUE(endpoint.reaches_peer(2));
}

TEST_P(Lifecycle, ExecEndsTheQueues) {
  Child peer([](Channel& test) {
    const Connected endpoint(test, device());
    test.await();
    execlp("sleep", "sleep", "1000", nullptr);
  });
  Connected endpoint(peer, device(), options(), kImpatient);
  ASSERT_TRUE(endpoint.reaches_peer(1));
  peer.notify();
  EXPECT_THROW(peer.await(), std::runtime_error) << "exec closes the channel";
  EXPECT_TRUE(endpoint.finds_peer_gone());
  peer.kill();
  EXPECT_EQ(peer.wait(), SIGKILL);
}

TEST_P(Lifecycle, DuplicatesOfTheDescriptorsServeAsWell) {
  Child peer([](Channel& test) {
    Connected endpoint(test, device());
    test.await();
    EXPECT_TRUE(succeeded(endpoint.run(Request::send(endpoint.buffer.sge(0, 8)))));
  });
  const auto context = open_context(device());
  const auto channel = own(ibv_create_comp_channel(context->get()));
  for (int* descriptor : {&context->get()->cmd_fd, &context->get()->async_fd, &channel->fd}) {
    close(std::exchange(*descriptor, dup(*descriptor)));
    close(std::exchange(*descriptor, fcntl(*descriptor, F_DUPFD_CLOEXEC, 200)));
  }

  Endpoint endpoint(context, options({.channel = channel.get()}));
  endpoint.connect(peer.trade(endpoint.address()));
  peer.meet();
  endpoint.post_receive(endpoint.buffer.sge());
  check(ibv_req_notify_cq(endpoint.receive_cq(), 0), "ibv_req_notify_cq");
  peer.notify();
  EXPECT_EQ(wait_for_cq_event(channel.get()), endpoint.receive_cq());
  EXPECT_TRUE(succeeded(endpoint.next_receive()));
  EXPECT_TRUE(peer.succeeds());
}

TEST_P(Lifecycle, ExitWithTrafficInFlightIsClean) {
  const EndpointOptions large = options({.buffer_size = 4 * kMiB});
  Child peer([&](Channel& test) {
    Connected endpoint(test, device(), large);
    for (int count = 0; count < 32; ++count) {
      endpoint.post(Request::write(endpoint.buffer.sge(), endpoint.peer.buffer));
    }
    std::exit(0);
  });
  Connected endpoint(peer, device(), large, kImpatient);
  EXPECT_TRUE(peer.succeeds());
  EXPECT_TRUE(endpoint.finds_peer_gone());
}

TEST_P(Lifecycle, ASenderCompletesThoughTheReceiverEndsAtItsCompletion) {
  for (int round = 0; round < 20; ++round) {
    Child peer([](Channel& test) {
      Connected endpoint(test, device(), options());
      endpoint.post_receive(endpoint.buffer.sge());
      _exit(endpoint.next_receive().status);
    });
    Connected endpoint(peer, device(), options(), kImpatient);
    ASSERT_TRUE(succeeded(endpoint.run(Request::send(endpoint.buffer.sge(0, 8 << round % 12)))));
    ASSERT_TRUE(peer.succeeds());
  }
}

TEST_P(Lifecycle, ADatagramArrivesThoughTheSenderEndsAtItsCompletion) {
  const EndpointOptions datagrams = options({.type = IBV_QPT_UD});
  Child peer([&](Channel& test) {
    Connected endpoint(test, device(), datagrams);
    const auto path = endpoint.path_to(endpoint.peer);
    const Request send = Request::send(endpoint.buffer.sge(0, 8));
    test.await();
    _exit(endpoint.run(send.to(path.get(), endpoint.peer.qpn, kQkey)).status);
  });
  Connected endpoint(peer, device(), datagrams);
  endpoint.post_receive(endpoint.buffer.sge());
  peer.notify();
  EXPECT_TRUE(peer.succeeds());
  EXPECT_TRUE(succeeded(endpoint.next_receive()));
}

TEST_P(Lifecycle, APeerKilledInMidTransferGivesRetryExceededAndThenFlushes) {
  constexpr uint64_t kDepth = 16;
  const EndpointOptions large = options({.buffer_size = 8 * kMiB});
  Child peer = passive_peer(device(), large);
  Child bystander = passive_peer(device());
  Connected endpoint(peer, device(), large, kImpatient);
  Connected other(bystander, device(), options(), kImpatient);

  uint64_t posted = 0;
  const auto post = [&] {
    const auto transfer = posted % 2 == 0 ? Request::write : Request::read;
    endpoint.post(transfer(endpoint.buffer.sge(), endpoint.peer.buffer).with_id(posted));
    ++posted;
  };
  while (posted < kDepth) post();
  ASSERT_TRUE(succeeded(endpoint.next_send()));
  peer.kill();
  post();

  bool failed = false;
  for (uint64_t id = 1; id < posted; ++id) {
    const Completion completion = endpoint.next_send();
    EXPECT_EQ(completion.wr_id, id);
    if (!failed && completion.status == IBV_WC_SUCCESS) continue;
    EXPECT_TRUE(has_status(completion, failed ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR));
    failed = true;
  }
  EXPECT_TRUE(failed);
  EXPECT_EQ(endpoint.state(), IBV_QPS_ERR);
  EXPECT_TRUE(other.reaches_peer(1));
}

TEST_P(Lifecycle, APeerKilledWhileStoppedGivesRetryExceeded) {
  const EndpointOptions large = options({.buffer_size = 4 * kMiB});
  Child peer = passive_peer(device(), large);
  Connected endpoint(peer, device(), large, kImpatient);
  peer.stop();
  endpoint.post(Request::send(endpoint.buffer.sge()));
  EXPECT_TRUE(stays_quiet(endpoint));
  peer.kill();
  EXPECT_TRUE(has_status(endpoint.next_send(), IBV_WC_RETRY_EXC_ERR));
}

TEST_P(Lifecycle, ThreadsCreateAndPostAtOnce) {
  constexpr int kThreads = 8;
  std::list<Child> peers;
  while (peers.size() < kThreads) {
    peers.emplace_back([](Channel& test) {
      while (test.hear<bool>()) {
        const Connected endpoint(test, device());
        test.await();
      }
    });
  }
  const auto context = open_context(device());
  const auto work = [&](Child& peer) {
    for (uint32_t round = 0; round < 10; ++round) {
      // By hand, QPs of one context would need a lock around the registers that they share.
      Endpoint endpoint(path() == Path::Verbs ? context : open_context(device()), options());
      peer.tell(true);
      const Address remote = peer.trade(endpoint.address());
      endpoint.connect(remote);
      peer.meet();
      for (uint64_t count = 0; count < 50; ++count) {
        const Buffer result(endpoint.context().pd(), 8);
        ASSERT_TRUE(succeeded(endpoint.run(Request::fetch_add(result.sge(), remote.buffer, 1))));
        ASSERT_EQ(result.word(0), count);
      }
      peer.notify();
    }
    peer.tell(false);
  };
  std::vector<std::future<void>> threads;
  for (Child& peer : peers) threads.push_back(std::async(std::launch::async, work, std::ref(peer)));
  for (auto& thread : threads) thread.get();
  for (Child& peer : peers) EXPECT_TRUE(peer.succeeds());
}

class Threads : public DeviceTest {};
HCASIM_TEST_THROUGH_VERBS(Threads);

TEST_P(Threads, ShareOneQp) {
  constexpr uint64_t kThreads = 8;
  constexpr uint64_t kEach = 500;
  Child peer = passive_peer(device());
  Connected endpoint(peer, device());
  std::vector<std::future<void>> threads;
  threads.reserve(kThreads);
  for (uint64_t thread = 0; thread < kThreads; ++thread) {
    threads.push_back(std::async(std::launch::async, [&, thread] {
      for (uint64_t slot = thread * kEach; slot < (thread + 1) * kEach; ++slot) {
        const ibv_sge result = endpoint.buffer.sge(slot * 8, 8);
        ASSERT_TRUE(succeeded(endpoint.run(Request::fetch_add(result, endpoint.peer.buffer, 1))));
      }
    }));
  }
  for (auto& thread : threads) thread.get();
  std::vector<int> times_seen(kThreads * kEach);
  for (size_t slot = 0; slot < times_seen.size(); ++slot) {
    ++times_seen.at(endpoint.buffer.word(slot * 8));
  }
  EXPECT_EQ(times_seen, std::vector<int>(times_seen.size(), 1));
}

class StoppedPeer : public DeviceTest {
 protected:
  /// By default three times as long as all the tries of kImpatient.
  static std::chrono::seconds stop_length() {
    const char* seconds = std::getenv("HCASIM_TEST_STOP_SECONDS");
    return std::chrono::seconds(seconds != nullptr ? std::stoi(seconds) : 3);
  }

  /// Together more than a link between processes holds.
  static constexpr uint32_t kDatagrams = 400;
  static constexpr size_t kDatagramSize = 4096;
  static constexpr size_t kSlot = kHeaderRoom + kDatagramSize;
  static constexpr EndpointOptions kUd{.type = IBV_QPT_UD,
                                       .buffer_size = kDatagrams * kSlot,
                                       .receive_depth = kDatagrams,
                                       .cq_depth = kDatagrams};
  static constexpr EndpointOptions kRc{.buffer_size = 4 * kMiB};

  /// Takes one message over RC, and kDatagrams over UD.
  static void receive_everything(Channel& test) {
    Connected reliable(test, device(), kRc, kImpatient);
    Connected datagrams(test, device(), kUd);
    reliable.post_receive(reliable.buffer.sge(kMiB, 3 * kMiB));
    for (uint32_t index = 0; index < kDatagrams; ++index) {
      datagrams.post_receive(datagrams.buffer.sge(index * kSlot, kSlot));
    }
    test.meet();
    for (uint32_t index = 0; index < kDatagrams; ++index) {
      ASSERT_TRUE(succeeded(datagrams.next_receive()));
      ASSERT_TRUE(datagrams.buffer.holds(index, index * kSlot + kHeaderRoom, kDatagramSize));
    }
    test.meet();
    EXPECT_TRUE(succeeded(reliable.next_receive()));
    EXPECT_TRUE(reliable.buffer.holds(1, kMiB));
    test.await();
  }
};
HCASIM_TEST_ON(StoppedPeer, {kConnectX6}, {kConnectX3, Path::ByHand});

TEST_P(StoppedPeer, GivesNoErrorHoldsUpNobodyAndCatchesUp) {
  Child stopped(receive_everything);
  Child running(receive_everything);
  Connected to_stopped(stopped, device(), options(kRc), kImpatient);
  Connected to_running(running, device(), options(kRc), kImpatient);
  Connected datagrams(stopped, device(), options(kUd));
  const Address running_datagrams = running.trade(datagrams.address());
  running.meet();
  stopped.await();
  running.meet();
  stopped.stop();
  const auto resume_at = std::chrono::steady_clock::now() + stop_length();

  const Remote remote = to_stopped.peer.buffer;
  to_stopped.buffer.fill(1, kMiB);
  const std::vector<Request> requests{
      Request::send(to_stopped.buffer.sge(kMiB, 3 * kMiB)).with_id(0),
      Request::fetch_add(to_stopped.buffer.sge(0, 8), remote, 5).with_id(1),
      Request::read(to_stopped.buffer.sge(8, 8), remote).with_id(2)};
  for (const Request& request : requests) to_stopped.post(request);

  const auto route = datagrams.path_to(datagrams.peer);
  const Request datagram = Request::send(datagrams.buffer.sge(0, kDatagramSize));
  for (uint32_t index = 0; index < kDatagrams; ++index) {
    datagrams.buffer.fill(index, 0, kDatagramSize);
    for (const uint32_t qpn : {datagrams.peer.qpn, running_datagrams.qpn}) {
      ASSERT_TRUE(succeeded(datagrams.run(datagram.to(route.get(), qpn, kQkey))));
    }
  }
  running.meet();
  to_running.buffer.fill(1, kMiB);
  ASSERT_TRUE(succeeded(to_running.run(Request::send(to_running.buffer.sge(kMiB, 3 * kMiB)))));
  for (uint32_t round = 0; std::chrono::steady_clock::now() < resume_at; ++round) {
    ASSERT_TRUE(to_running.reaches_peer(round));
    ASSERT_FALSE(to_stopped.poll_send());
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }

  stopped.resume();
  stopped.notify();
  for (const Request& request : requests) {
    const Completion completion = to_stopped.next_send();
    EXPECT_TRUE(succeeded(completion));
    EXPECT_EQ(completion.wr_id, request.id);
  }
  EXPECT_EQ(to_stopped.buffer.word(8), 5U);
  stopped.meet();
  for (Child* child : {&stopped, &running}) {
    child->notify();
    EXPECT_TRUE(child->succeeds());
  }
}

TEST_P(StoppedPeer, GoesOnWithAFullPipelineOfReads) {
  constexpr int kInFlight = kImpatient.max_rd_atomic;
  Child responder = passive_peer(device(), kRc);
  Connected reader(responder, device(), options(kRc), kImpatient);
  const Request read = Request::read(reader.buffer.sge(0, kMiB), reader.peer.buffer);
  const auto read_on = [&](int count) {
    for (; count > 0; --count) {
      ASSERT_TRUE(succeeded(reader.next_send()));
      reader.post(read);
    }
  };
  for (int count = 0; count < 2 * kInFlight; ++count) reader.post(read);
  read_on(kInFlight);
  responder.stop();
  std::this_thread::sleep_for(stop_length());
  responder.resume();
  read_on(4 * kInFlight);
}

TEST_P(StoppedPeer, FindsItsOwnRequestsAnsweredWhenItResumes) {
  Child requester([](Channel& test) {
    Connected endpoint(test, device(), options(kRc), kImpatient);
    for (int count = 0; count < 16; ++count) {
      endpoint.post(Request::read(endpoint.buffer.sge(), endpoint.peer.buffer));
    }
    test.notify();
    raise(SIGSTOP);
    for (int count = 0; count < 16; ++count) ASSERT_TRUE(succeeded(endpoint.next_send()));
    EXPECT_TRUE(endpoint.buffer.holds(1));
  });
  Endpoint responder(device(), kRc);
  responder.buffer.fill(1);
  responder.connect(requester.trade(responder.address()));
  requester.meet();
  requester.await();
  ASSERT_EQ(waitpid(requester.pid(), nullptr, WUNTRACED), requester.pid());
  std::this_thread::sleep_for(stop_length());
  requester.resume();
  EXPECT_TRUE(requester.succeeds());
}

}  // namespace
}  // namespace hcasim::test
