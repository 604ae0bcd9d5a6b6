#include "abi/runtime/poll_pacer.hpp"

#include <string>

#include <gtest/gtest.h>

namespace hcasim::abi {
namespace {

using namespace std::chrono_literals;

struct FakeScheduler {
  Nanos now() const { return time; }
  void yield() {
    pauses += "yield ";
    time += cost_of_yield;
  }
  void nap() { pauses += "nap "; }

  Nanos time = 1s;
  Nanos cost_of_yield = 50us;
  std::string pauses;
};

struct PollPacerTest : testing::Test {
  void poll_in_vain(uint32_t times) {
    for (uint32_t poll = 0; poll < times; ++poll) pacer.note_poll(false, host);
  }

  PollPacer pacer;
  FakeScheduler host;
};

TEST_F(PollPacerTest, NeverPausesAThreadThatKeepsFindingWork) {
  for (int round = 0; round < 3; ++round) {
    poll_in_vain(PollPacer::kVainPollsPerPause - 1);
    pacer.note_poll(true, host);
  }
  EXPECT_EQ(host.pauses, "");
}

TEST_F(PollPacerTest, SaysWhenItHasPaused) {
  poll_in_vain(PollPacer::kVainPollsPerPause - 2);
  EXPECT_FALSE(pacer.note_poll(false, host));
  EXPECT_TRUE(pacer.note_poll(false, host));
  EXPECT_FALSE(pacer.note_poll(true, host));
}

TEST_F(PollPacerTest, YieldsWhileTheCoreComesBackSoon) {
  poll_in_vain(3 * PollPacer::kVainPollsPerPause);
  EXPECT_EQ(host.pauses, "yield yield yield ");
}

TEST_F(PollPacerTest, NapsForASpellOnceAYieldCostsATimeSlice) {
  host.cost_of_yield = 3ms;
  poll_in_vain(3 * PollPacer::kVainPollsPerPause);
  EXPECT_EQ(host.pauses, "yield nap nap ");

  host.time += PollPacer::kNappingSpell;
  host.cost_of_yield = 50us;
  poll_in_vain(2 * PollPacer::kVainPollsPerPause);
  EXPECT_EQ(host.pauses, "yield nap nap yield yield ");
}

}  // namespace
}  // namespace hcasim::abi
