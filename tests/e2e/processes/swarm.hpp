#pragma once

// Sixteen processes, all connected to all, that trade random requests while some are killed,
// stopped and replaced. HCASIM_TEST_SEED fixes the requests and the victims; the timing is the
// machine's.

#include <array>
#include <iostream>
#include <list>
#include <thread>

#include "tests/e2e/processes/checked_connection.hpp"

namespace hcasim::test::swarm {

inline constexpr uint32_t kWorkers = 16;
inline constexpr uint32_t kCompletionsPerRound = 300;

template <class T>
using PerWorker = std::array<T, kWorkers>;

/// A worker answers each command when it is done, and keeps its traffic going meanwhile.
enum class Command : uint8_t {
  /// Make a new connection to each of `peers`, and tell the addresses. Old ones lead to the dead.
  Create,
  Connect,
  /// Use all connections, for at least kCompletionsPerRound completions, and tell how many came.
  Run,
  /// Finish all requests, and tell how many messages each peer was sent.
  Drain,
  /// Wait for that many messages.
  Finish,
};

struct Introduction {
  Address address;
  uint32_t own_seed;
  uint32_t peer_seed;
};

class Worker {
 public:
  Worker(Channel& test, uint32_t index)
      : test_(test),
        context_(open_context(index % 2 == 0 ? kConnectX6 : kConnectX3)),
        path_(index % 4 < 2 ? Path::Verbs : Path::ByHand) {}

  void serve() {
    for (;;) {
      work_until([&] { return test_.has_message(); });
      switch (test_.hear<Command>()) {
        case Command::Create: create(test_.hear<PerWorker<bool>>()); break;
        case Command::Connect: connect(test_.hear<PerWorker<Introduction>>()); break;
        case Command::Run: run(); break;
        case Command::Drain: drain(); break;
        case Command::Finish: return finish(test_.hear<PerWorker<uint32_t>>());
      }
    }
  }

 private:
  enum class Stage : uint8_t { Absent, Created, Connected, Running };

  struct Peer {
    std::unique_ptr<CheckedConnection> connection;
    Stage stage = Stage::Absent;
  };

  void create(const PerWorker<bool>& wanted) {
    PerWorker<Address> addresses;
    for (uint32_t index = 0; index < kWorkers; ++index) {
      if (!wanted[index]) continue;
      Peer& peer = peers_[index];
      if (peer.connection) {
        doomed_.emplace_back(std::move(peer.connection))->note_that_peer_was_killed();
      }
      peer = {std::make_unique<CheckedConnection>(context_, path_), Stage::Created};
      addresses[index] = peer.connection->address();
    }
    test_.tell(addresses);
  }

  void connect(const PerWorker<Introduction>& introductions) {
    for (uint32_t index = 0; index < kWorkers; ++index) {
      if (peers_[index].stage != Stage::Created) continue;
      const auto& [address, own_seed, peer_seed] = introductions[index];
      peers_[index].connection->connect(address, own_seed, peer_seed, kImpatient);
      peers_[index].stage = Stage::Connected;
    }
    test_.notify();
  }

  void run() {
    set_stage(Stage::Running);
    work_until([this, goal = completions_ + kCompletionsPerRound] { return completions_ >= goal; });
    expect_no_failure();
    test_.tell(std::exchange(completions_, 0));
  }

  void drain() {
    const auto is_idle = [&] {
      return doomed_.empty() && std::none_of(peers_.begin(), peers_.end(), [](const Peer& peer) {
               return peer.connection && peer.connection->has_requests_in_flight();
             });
    };
    set_stage(Stage::Connected);
    work_until(is_idle);
    PerWorker<uint32_t> sent{};
    for (uint32_t index = 0; index < kWorkers; ++index) {
      if (!peers_[index].connection) continue;
      peers_[index].connection->read_back();
      sent[index] = peers_[index].connection->messages_sent();
    }
    work_until(is_idle);
    test_.tell(sent);
  }

  void finish(const PerWorker<uint32_t>& sent) {
    for (uint32_t index = 0; index < kWorkers; ++index) {
      const auto& connection = peers_[index].connection;
      if (!connection) continue;
      work_until([&] { return connection->messages_received() >= sent[index]; });
      EXPECT_EQ(connection->messages_received(), sent[index]);
    }
    expect_no_failure();
  }

  void set_stage(Stage stage) {
    for (Peer& peer : peers_) {
      if (peer.connection) peer.stage = stage;
    }
  }

  void expect_no_failure() const {
    for (const Peer& peer : peers_) {
      if (peer.connection && peer.connection->has_failed()) {
        throw std::runtime_error("a connection to a living process failed");
      }
    }
  }

  /// The test's own deadline for an answer bounds this.
  void work_until(const std::function<bool()>& done) {
    do {
      const uint64_t before = completions_;
      for (Peer& peer : peers_) {
        if (peer.connection) completions_ += peer.connection->poll();
        if (peer.stage == Stage::Running) peer.connection->post_random_requests();
      }
      doomed_.remove_if([](const auto& connection) {
        connection->poll();
        return connection->has_failed() && connection->is_flushed();
      });
      if (completions_ == before) std::this_thread::sleep_for(std::chrono::microseconds(200));
    } while (!done());
  }

  Channel& test_;
  std::shared_ptr<Context> context_;
  Path path_;
  PerWorker<Peer> peers_;
  std::list<std::unique_ptr<CheckedConnection>> doomed_;
  uint64_t completions_ = 0;
};

class Swarm : public testing::Test {
 protected:
  static uint32_t setting(const char* variable, uint32_t otherwise) {
    const char* value = std::getenv(variable);
    return value != nullptr ? std::stoul(value) : otherwise;
  }

  /// Starts a worker in each empty place, and connects it to all others.
  void fill_vacancies() {
    PerWorker<bool> is_new{};
    for (uint32_t index = 0; index < kWorkers; ++index) {
      if (workers_[index]) continue;
      is_new[index] = true;
      workers_[index] = std::make_unique<Child>([index](Channel& test) {
        setenv("HCASIM_HOST", ("node" + std::to_string(index % 3)).c_str(), 1);
        Worker(test, index).serve();
      });
    }
    PerWorker<PerWorker<bool>> wanted{};
    for_each_pair([&](uint32_t a, uint32_t b) { wanted[a][b] = is_new[a] || is_new[b]; });
    command(Command::Create, wanted);

    const auto addresses = answers<PerWorker<Address>>();
    PerWorker<PerWorker<Introduction>> introductions{};
    for_each_pair([&](uint32_t a, uint32_t b) {
      introductions[a][b].address = addresses[b][a];
      introductions[a][b].own_seed = introductions[b][a].peer_seed = random_();
    });
    command(Command::Connect, introductions);
    answers<char>();
  }

  void run_a_round() {
    command(Command::Run);
    Child& paused = *any_worker();
    paused.stop();
    std::this_thread::sleep_for(std::chrono::milliseconds(random_() % 20));
    paused.resume();
    for (const uint64_t count : answers<uint64_t>()) completions_ += count;
  }

  void kill_some() {
    for (uint32_t kills = 1 + random_() % 3; kills > 0; --kills) {
      std::this_thread::sleep_for(std::chrono::microseconds(random_() % 2000));
      if (auto& victim = any_worker()) {
        victim->kill();
        EXPECT_EQ(victim->wait(), SIGKILL) << "it had ended by itself";
        victim.reset();
        ++kills_;
      }
    }
  }

  void finish() {
    command(Command::Drain);
    const auto sent = answers<PerWorker<uint32_t>>();
    PerWorker<PerWorker<uint32_t>> expected{};
    for_each_pair([&](uint32_t a, uint32_t b) { expected[a][b] = sent[b][a]; });
    command(Command::Finish, expected);
    for (const auto& worker : workers_) EXPECT_TRUE(worker->succeeds());
    std::cout << completions_ << " completions checked, " << kills_ << " processes killed\n";
  }

  const uint32_t seed_ = setting("HCASIM_TEST_SEED", 1);

 private:
  static void for_each_pair(const std::function<void(uint32_t, uint32_t)>& visit) {
    for (uint32_t a = 0; a < kWorkers; ++a) {
      for (uint32_t b = 0; b < kWorkers; ++b) {
        if (a != b) visit(a, b);
      }
    }
  }

  void command(Command what) {
    for (const auto& worker : workers_) worker->tell(what);
  }

  template <class T>
  void command(Command what, const PerWorker<T>& arguments) {
    command(what);
    for (uint32_t index = 0; index < kWorkers; ++index) workers_[index]->tell(arguments[index]);
  }

  template <class T>
  PerWorker<T> answers() {
    PerWorker<T> all;
    for (uint32_t index = 0; index < kWorkers; ++index) all[index] = workers_[index]->hear<T>();
    return all;
  }

  std::unique_ptr<Child>& any_worker() { return workers_[random_() % kWorkers]; }

  std::mt19937 random_{seed_};
  PerWorker<std::unique_ptr<Child>> workers_;
  uint64_t completions_ = 0;
  uint32_t kills_ = 0;
};

}  // namespace hcasim::test::swarm
