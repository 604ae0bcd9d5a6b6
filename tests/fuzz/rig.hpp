#pragma once

#include <list>

#include "tests/fuzz/wqe_maker.hpp"

namespace hcasim::fuzz {

/// A QP of a shape that the fuzzer chose, and what a program may do to it.
class Queues {
 public:
  Queues(Input& input, sim::harness::Bench& bench, RegisteredMemory& memory, sim::Service service,
         bool is_target);
  ~Queues();

  sim::harness::Endpoint endpoint;

  sim::Qp& qp() { return endpoint.qp(); }
  Addressee address();
  /// Also again, from any state. Attributes that two ends must agree on mostly do.
  void connect(Addressee peer, uint8_t mtu_log2, sim::Psn psn);
  void reconnect();

  void post_send();
  void post_receive();
  /// Does one thing that the fuzzer chooses, which need not be sensible.
  void act();
  /// Looks at the completions, and forgets them.
  void check();

 private:
  void post_raw();
  void scribble();
  void ring_at_random();
  void arm();
  void change_state();

  Input& input_;
  sim::harness::Bench& bench_;
  RegisteredMemory& memory_;
  Addressee peer_{};
  uint8_t mtu_log2_ = 0;
  sim::Psn psn_;
  bool send_failed_ = false;
};

/// An engine with registered memory and QPs, made anew for each input.
class Rig {
 public:
  Rig(Input& input, sim::Family family, sim::Fabric& fabric);

  Queues& add(sim::Service service, bool is_target = false);
  Queues& pick_queues();

  /// Lets the device or its time move, by as much as the fuzzer chooses.
  void run();
  void inject_fault();
  /// Does what is left to do, up to a limit, since RNR retries need not end.
  void finish();

  sim::harness::Bench bench;
  RegisteredMemory memory;

 private:
  void check();

  Input& input_;
  std::list<Queues> queues_;
};

}  // namespace hcasim::fuzz
