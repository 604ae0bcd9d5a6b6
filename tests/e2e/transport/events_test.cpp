// Which events are raised, and how the two kinds of descriptor that carry them behave.

#include <fcntl.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <string>
#include <thread>
#include <tuple>

#include "tests/e2e/transport/helpers.hpp"

namespace hcasim::test {
namespace {

class QpEvents : public PairTest {
 protected:
  Events of_responder() const { return pending_events(responder_.context()); }
};
HCASIM_TEST_THROUGH_VERBS(QpEvents);

TEST_P(QpEvents, FirstPacketInRtrEstablishesCommunication) {
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC}) {
    Pair pair(device(), {.type = type});
    auto& [active, passive] = pair;
    ASSERT_TRUE(delivers(active, passive));
    EXPECT_EQ(pending_events(passive.context()), Events{});

    for (int life = 0; life < 2; ++life) {
      active.move_to(IBV_QPS_RESET);
      active.connect(passive.address());
      passive.move_to(IBV_QPS_RESET);
      passive.move_to(IBV_QPS_INIT);
      passive.move_to(IBV_QPS_RTR, active.address());
      ASSERT_TRUE(delivers(active, passive));
      ASSERT_TRUE(delivers(active, passive));
      EXPECT_EQ(pending_events(passive.context()), (Events{{IBV_EVENT_COMM_EST, passive.qp()}}));
    }
  }
}

TEST_P(QpEvents, BadRemoteKeyIsAnAccessErrorAtTheResponder) {
  Request write = write_at(pair_, 0);
  write.remote.key = with_bad_key(responder_.buffer.sge()).lkey;
  ASSERT_TRUE(has_status(requester_.run(write), IBV_WC_REM_ACCESS_ERR));

  EXPECT_EQ(of_responder(), (Events{{IBV_EVENT_QP_ACCESS_ERR, responder_.qp()}}));
  EXPECT_EQ(pending_events(requester_.context()), Events{});
}

TEST_P(QpEvents, ForbiddenOperationIsAnInvalidRequestAtTheResponder) {
  reconnect(pair_, {.access = IBV_ACCESS_REMOTE_READ});
  ASSERT_TRUE(has_status(requester_.run(write_at(pair_, 0)), IBV_WC_REM_INV_REQ_ERR));
  EXPECT_EQ(of_responder(), (Events{{IBV_EVENT_QP_REQ_ERR, responder_.qp()}}));
}

TEST_P(QpEvents, ErrorThatAReceiveReportsRaisesNone) {
  responder_.post_receive(responder_.buffer.sge(0, kMessage - 1));
  ASSERT_TRUE(has_status(requester_.run(Request::send(requester_.buffer.sge(0, kMessage))),
                         IBV_WC_REM_INV_REQ_ERR));
  EXPECT_TRUE(has_status(responder_.next_receive(), IBV_WC_LOC_LEN_ERR));
  EXPECT_EQ(of_responder(), Events{});
}

/// A receiver whose CQs report to a channel.
class SolicitedEvents : public DeviceTest {
 protected:
  explicit SolicitedEvents(ibv_qp_type type = IBV_QPT_RC)
      : sender_(device(), options({.type = type})),
        receiver_(context_, options({.type = type, .channel = channel_.get()})) {
    connect(sender_, receiver_);
  }

  void arm(bool solicited_only) {
    if (path() == Path::ByHand) {
      receiver_.direct().arm_receive_cq(sequence_, solicited_only);
    } else {
      check(ibv_req_notify_cq(receiver_.receive_cq(), solicited_only), "ibv_req_notify_cq");
    }
  }

  void deliver(const Request& request) {
    receiver_.post_receive(receiver_.buffer.sge());
    ASSERT_TRUE(succeeded(sender_.run(request)));
    ASSERT_TRUE(succeeded(receiver_.next_receive()));
  }

  /// Lets the device run, then takes the channel's events and counts them.
  uint32_t take_events() {
    let_device_run(device());
    uint32_t count = 0;
    for (; is_readable(channel_->fd); ++count) {
      EXPECT_EQ(wait_for_cq_event(channel_.get()), receiver_.receive_cq());
    }
    sequence_ += count;
    return count;
  }

  std::shared_ptr<Context> context_ = open_context(device());
  Owned<ibv_comp_channel> channel_ = own(ibv_create_comp_channel(context_->get()));
  Endpoint sender_;
  Endpoint receiver_;
  uint32_t sequence_ = 0;
};
HCASIM_TEST_BOTH_PATHS(SolicitedEvents);

TEST_P(SolicitedEvents, SolicitedArmWaitsForASolicitedMessage) {
  const ibv_sge data = sender_.buffer.sge(0, 3000);
  for (const Request& request :
       {Request::send(data), Request::write(data, receiver_.buffer.remote()).with_immediate(1)}) {
    arm(true);
    deliver(request);
    EXPECT_EQ(take_events(), 0U);
    deliver(request.solicited());
    deliver(request.solicited());
    EXPECT_EQ(take_events(), 1U);
  }
}

TEST_P(SolicitedEvents, PlainArmWidensASolicitedOne) {
  arm(true);
  arm(false);
  deliver(Request::send({}));
  deliver(Request::send({}).solicited());
  EXPECT_EQ(take_events(), 1U);
}

TEST_P(SolicitedEvents, SolicitedWriteWithoutImmediateRaisesNone) {
  arm(false);
  ASSERT_TRUE(succeeded(sender_.run(
      Request::write(sender_.buffer.sge(0, kMessage), receiver_.buffer.remote()).solicited())));
  EXPECT_EQ(take_events(), 0U);
}

class UdCqEvents : public SolicitedEvents {
 protected:
  UdCqEvents() : SolicitedEvents(IBV_QPT_UD) {}
};
HCASIM_TEST_BOTH_PATHS(UdCqEvents);

TEST_P(UdCqEvents, DatagramCarriesTheSolicitedBit) {
  const Owned<ibv_ah> route = sender_.path_to(receiver_.address());
  const Request datagram = Request::send({}).to(route.get(), receiver_.qp()->qp_num, kQkey);
  arm(true);
  deliver(datagram);
  EXPECT_EQ(take_events(), 0U);
  deliver(datagram.solicited());
  EXPECT_EQ(take_events(), 1U);
}

// Through verbs a CQ cannot be armed again until its event has been read.
class UnreadCqEvents : public SolicitedEvents {};
HCASIM_TEST_BY_HAND(UnreadCqEvents);

TEST_P(UnreadCqEvents, AreAllKept) {
  constexpr uint32_t kMoreThanAPipeHolds = 9000;
  for (; sequence_ < kMoreThanAPipeHolds; ++sequence_) {
    arm(false);
    deliver(Request::send({}));
  }
  EXPECT_EQ(take_events(), kMoreThanAPipeHolds);
}

enum class Kind : uint8_t { Completion, Asynchronous };

/// One of a context's two kinds of event descriptor.
class Descriptor {
 public:
  /// A QP and CQs that raise an event of either kind on demand.
  using Source = std::unique_ptr<Endpoint>;

  Descriptor(std::string_view device, Kind kind) : kind_(kind), context_(open_context(device)) {}

  int number() const {
    return kind_ == Kind::Completion ? channel_->fd : context_->get()->async_fd;
  }

  Source new_source() const {
    return std::make_unique<Endpoint>(
        context_, EndpointOptions{.buffer_size = 4096,
                                  .channel = channel_.get(),
                                  .srq = kind_ == Kind::Asynchronous ? srq_.get() : nullptr});
  }

  /// The error state flushes a receive to an armed CQ, or reports the last WQE of an SRQ.
  void raise(const Source& source) const {
    source->move_to(IBV_QPS_RESET);
    source->connect(source->address());
    if (kind_ == Kind::Completion) {
      source->post_receive({});
      check(ibv_req_notify_cq(source->receive_cq(), 0), "ibv_req_notify_cq");
    }
    source->move_to(IBV_QPS_ERR);
  }

  /// What the events of `source` name.
  void* object_of(const Source& source) const {
    if (kind_ == Kind::Completion) return source->receive_cq();
    return source->qp();
  }

  /// The object of the next event, or null with errno set. The event is not acknowledged.
  void* read() const {
    if (kind_ == Kind::Completion) {
      ibv_cq* cq = nullptr;
      void* cq_context = nullptr;
      return ibv_get_cq_event(channel_.get(), &cq, &cq_context) == 0 ? cq : nullptr;
    }
    ibv_async_event event{};
    return ibv_get_async_event(context_->get(), &event) == 0 ? event.element.qp : nullptr;
  }

  void acknowledge(void* object) const {
    if (kind_ == Kind::Completion) return ibv_ack_cq_events(static_cast<ibv_cq*>(object), 1);
    ibv_async_event event{.element = {.qp = static_cast<ibv_qp*>(object)},
                          .event_type = IBV_EVENT_QP_LAST_WQE_REACHED};
    ibv_ack_async_event(&event);
  }

  void* take() const {
    void* object = read();
    if (object) acknowledge(object);
    return object;
  }

  bool becomes_readable() const {
    return eventually([this] { return is_readable(number()); });
  }

 private:
  Kind kind_;
  std::shared_ptr<Context> context_;
  Owned<ibv_comp_channel> channel_ = own(ibv_create_comp_channel(context_->get()));
  Owned<ibv_srq> srq_ = create_srq(context_->pd(), 1);
};

using DeviceAndKind = std::tuple<std::string_view, Kind>;

class Descriptors : public testing::TestWithParam<DeviceAndKind> {
 protected:
  static std::string_view device() { return std::get<std::string_view>(GetParam()); }

  Descriptor descriptor_{device(), std::get<Kind>(GetParam())};
  Descriptor::Source source_ = descriptor_.new_source();
  void* object_ = descriptor_.object_of(source_);
};

std::string name_with_kind(const testing::TestParamInfo<DeviceAndKind>& info) {
  const auto [device, kind] = info.param;
  return std::string(device) + (kind == Kind::Completion ? "_channel" : "_async");
}

INSTANTIATE_TEST_SUITE_P(, Descriptors,
                         testing::Combine(testing::Values(kConnectX6, kConnectX3),
                                          testing::Values(Kind::Completion, Kind::Asynchronous)),
                         name_with_kind);

TEST_P(Descriptors, ReadBlocksUntilThereIsAnEvent) {
  std::atomic<bool> returned = false;
  std::thread reader([&] {
    EXPECT_EQ(descriptor_.take(), object_);
    returned = true;
  });
  let_device_run(device());
  EXPECT_FALSE(returned);
  descriptor_.raise(source_);
  reader.join();
}

TEST_P(Descriptors, SignalInterruptsABlockedRead) {
  struct sigaction handler {};
  struct sigaction previous {};
  handler.sa_handler = [](int) {};
  ASSERT_EQ(sigaction(SIGUSR1, &handler, &previous), 0);
  std::atomic<int> error = 0;
  std::thread reader([&] { error = descriptor_.take() ? -1 : errno; });

  const bool interrupted = eventually([&] {
    pthread_kill(reader.native_handle(), SIGUSR1);
    return error != 0;
  });
  if (!interrupted) descriptor_.raise(source_);
  reader.join();
  sigaction(SIGUSR1, &previous, nullptr);
  EXPECT_EQ(error, EINTR);
}

TEST_P(Descriptors, NonblockingReadSaysToTryAgain) {
  ASSERT_EQ(fcntl(descriptor_.number(), F_SETFL, O_NONBLOCK), 0);
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(descriptor_.take(), nullptr);
    EXPECT_EQ(errno, EAGAIN);
    descriptor_.raise(source_);
    ASSERT_TRUE(descriptor_.becomes_readable());
    EXPECT_EQ(descriptor_.take(), object_);
  }
}

TEST_P(Descriptors, EpollReportsLevelsAndEdges) {
  const Descriptor::Source second = descriptor_.new_source();
  for (const bool edges : {false, true}) {
    const int epoll = epoll_create1(EPOLL_CLOEXEC);
    epoll_event interest{.events = EPOLLIN | (edges ? uint32_t{EPOLLET} : 0)};
    ASSERT_EQ(epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor_.number(), &interest), 0);
    const auto ready = [epoll] {
      epoll_event event{};
      return epoll_wait(epoll, &event, 1, 0) == 1 && event.events == EPOLLIN;
    };

    EXPECT_FALSE(ready());
    descriptor_.raise(source_);
    EXPECT_TRUE(eventually(ready));
    EXPECT_EQ(ready(), !edges);
    // Each event is an edge, also while an earlier one is unread.
    descriptor_.raise(second);
    EXPECT_TRUE(eventually(ready));

    EXPECT_EQ(descriptor_.take(), object_);
    EXPECT_EQ(descriptor_.take(), descriptor_.object_of(second));
    EXPECT_FALSE(ready());
    close(epoll);
  }
}

TEST_P(Descriptors, DestroyingAnObjectWithdrawsItsUnreadEvents) {
  Descriptor::Source before = descriptor_.new_source();
  Descriptor::Source after = descriptor_.new_source();
  for (const Descriptor::Source* source : {&before, &source_, &after}) descriptor_.raise(*source);
  let_device_run(device());
  before.reset();
  ASSERT_EQ(descriptor_.take(), object_);

  EXPECT_TRUE(is_readable(descriptor_.number()));
  after.reset();
  EXPECT_FALSE(is_readable(descriptor_.number()));
}

TEST_P(Descriptors, DestroyingAnObjectWaitsUntilItsReadEventsAreAcknowledged) {
  descriptor_.raise(source_);
  ASSERT_EQ(descriptor_.read(), object_);
  std::atomic<bool> destroyed = false;
  std::thread destroyer([&] {
    source_.reset();
    destroyed = true;
  });
  let_device_run(device());
  EXPECT_FALSE(destroyed);
  if (!destroyed) descriptor_.acknowledge(object_);
  destroyer.join();
}

class UnreadAsyncEvents : public DeviceTest {};
HCASIM_TEST_THROUGH_VERBS(UnreadAsyncEvents);

TEST_P(UnreadAsyncEvents, AreAllKeptInOrder) {
  constexpr size_t kMoreThanAPipeHolds = 4500;
  const Descriptor descriptor(device(), Kind::Asynchronous);
  const std::array sources{descriptor.new_source(), descriptor.new_source(),
                           descriptor.new_source()};
  for (size_t index = 0; index < kMoreThanAPipeHolds; ++index) descriptor.raise(sources[index % 3]);

  for (size_t index = 0; index < kMoreThanAPipeHolds; ++index) {
    ASSERT_TRUE(descriptor.becomes_readable()) << index;
    ASSERT_EQ(descriptor.take(), descriptor.object_of(sources[index % 3])) << index;
  }
  EXPECT_FALSE(is_readable(descriptor.number()));
}

TEST_P(UnreadAsyncEvents, GoWithTheirObjectHoweverManyWait) {
  constexpr size_t kMoreThanASocketHolds = 15'000;
  const Descriptor descriptor(device(), Kind::Asynchronous);
  Descriptor::Source first = descriptor.new_source();
  Descriptor::Source throughout = descriptor.new_source();
  Descriptor::Source last = descriptor.new_source();
  const Descriptor::Source kept = descriptor.new_source();
  descriptor.raise(first);
  for (size_t index = 0; index < kMoreThanASocketHolds; ++index) {
    descriptor.raise(index % 5'000 == 0 ? kept : throughout);
  }
  descriptor.raise(last);
  descriptor.raise(kept);
  let_device_run(device());
  for (Descriptor::Source* source : {&first, &last, &throughout}) source->reset();

  for (size_t index = 0; index < 4; ++index) {
    ASSERT_TRUE(descriptor.becomes_readable()) << index;
    ASSERT_EQ(descriptor.take(), descriptor.object_of(kept)) << index;
  }
  EXPECT_FALSE(is_readable(descriptor.number()));
}

}  // namespace
}  // namespace hcasim::test
