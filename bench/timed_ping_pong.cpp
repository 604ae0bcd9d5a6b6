// Two processes that trade 8-byte SENDs through verbs, each in a thread that may block all signals.
//
//   timed_ping_pong DEVICE WAY   prints the seconds for each exchange, at a steady pace
//
// WAY is how the threads come by their masks: none, own, inherited, attribute or syscall. For a
// mask that comes across exec, start it under `env --block-signal`.

#include <pthread.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <future>
#include <iostream>

#include "tests/support/endpoint.hpp"

namespace hcasim::bench {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

class Player {
 public:
  Player(std::string_view device, int line) : end_(device, {.buffer_size = 8}), line_(line) {
    end_.connect(trade(end_.address()));
    end_.post_receive(end_.buffer.sge());
    trade(true);
  }

  /// Returns the seconds for each exchange.
  double serve() {
    // Uses up the budgets of both.
    rally(400ms);
    const double seconds = rally(300ms);
    send(kLastBytes);
    await(end_.send_cq());
    return seconds;
  }

  void answer() {
    while (receive() != kLastBytes) {
      send(kBytes);
      await(end_.send_cq());
    }
  }

  /// Gives the other side a value, and waits for its own.
  template <class Value>
  Value trade(Value value) const {
    const bool is_whole = write(line_, &value, sizeof value) == sizeof value &&
                          read(line_, &value, sizeof value) == sizeof value;
    if (!is_whole) throw std::runtime_error("the other side has gone");
    return value;
  }

 private:
  static constexpr uint32_t kBytes = 8;
  static constexpr uint32_t kLastBytes = 1;

  double rally(Clock::duration length) {
    const Clock::time_point start = Clock::now();
    size_t exchanges = 0;
    for (; Clock::now() - start < length; ++exchanges) {
      send(kBytes);
      await(end_.send_cq());
      receive();
    }
    return std::chrono::duration<double>(Clock::now() - start).count() / double(exchanges);
  }

  void send(uint32_t bytes) {
    ibv_sge from = end_.buffer.sge(0, bytes);
    ibv_send_wr request{.sg_list = &from,
                        .num_sge = 1,
                        .opcode = IBV_WR_SEND,
                        .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE};
    ibv_send_wr* refused = nullptr;
    test::check(ibv_post_send(end_.qp(), &request, &refused), "ibv_post_send");
  }

  uint32_t receive() {
    const uint32_t bytes = await(end_.receive_cq());
    end_.post_receive(end_.buffer.sge());
    return bytes;
  }

  static uint32_t await(ibv_cq* cq) {
    constexpr size_t kMostPolls = 200'000'000;
    ibv_wc completion{.status = IBV_WC_GENERAL_ERR};
    for (size_t polls = 0; polls < kMostPolls && ibv_poll_cq(cq, 1, &completion) == 0;) ++polls;
    if (completion.status != IBV_WC_SUCCESS) throw std::runtime_error("a SEND failed");
    return completion.byte_len;
  }

  test::Endpoint end_;
  int line_;
};

double play(std::string_view device, std::string_view way, int line, bool serves) {
  sigset_t all;
  sigfillset(&all);
  std::packaged_task<double()> game([&] {
    Player player(device, line);
    if (way == "own") pthread_sigmask(SIG_BLOCK, &all, nullptr);
    if (way == "syscall") syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, nullptr, sizeof(uint64_t));
    double seconds = 0;
    if (serves) {
      seconds = player.serve();
    } else {
      player.answer();
    }
    player.trade(true);
    return seconds;
  });
  std::future<double> result = game.get_future();

  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (way == "inherited") pthread_sigmask(SIG_BLOCK, &all, nullptr);
  if (way == "attribute") pthread_attr_setsigmask_np(&attributes, &all);
  const auto body = [](void* task) -> void* {
    (*static_cast<decltype(game)*>(task))();
    return nullptr;
  };
  pthread_t thread{};
  test::check(pthread_create(&thread, &attributes, body, &game), "pthread_create");
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  return result.get();
}

}  // namespace
}  // namespace hcasim::bench

int main(int argc, char** argv) try {
  using namespace hcasim;
  if (argc != 3) throw std::invalid_argument("it takes two arguments");
  std::array<int, 2> line{};
  test::check(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, line.data()), "socketpair");
  const pid_t child = fork();
  test::check(child < 0 ? -1 : 0, "fork");
  const bool serves = child != 0;
  close(line[serves ? 1 : 0]);
  const double seconds = bench::play(argv[1], argv[2], line[serves ? 0 : 1], serves);
  if (!serves) return EXIT_SUCCESS;
  int status = -1;
  waitpid(child, &status, 0);
  std::cout << seconds << '\n';
  return status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::cerr << "timed_ping_pong: " << error.what() << '\n';
  return EXIT_FAILURE;
}
