#include "sim/base/scheduler.hpp"

#include <algorithm>
#include <vector>

#include <gtest/gtest.h>

namespace hcasim::sim {
namespace {

using namespace std::chrono_literals;

constexpr Nanos kSpacing = 8us;
constexpr Nanos kDelay = 10us;

struct Retrier final : Job {
  void on_timer() override {
    ++tries;
    if (scheduler != nullptr) scheduler->start_patient_timer(*this, scheduler->now() + kDelay);
  }

  /// Null for one that tries only once.
  Scheduler* scheduler = nullptr;
  int tries = 0;
};

class Timers : public testing::Test {
 protected:
  void start_retriers(size_t count) {
    retriers_ = std::vector<Retrier>(count);
    for (Retrier& each : retriers_) {
      each.scheduler = &scheduler_;
      scheduler_.start_patient_timer(each, time_.now() + kDelay);
    }
  }

  void run_for(Nanos span) {
    const Nanos end = time_.now() + span;
    while (scheduler_.next_deadline() <= end) {
      time_.advance_to(scheduler_.next_deadline());
      ASSERT_TRUE(scheduler_.run_timers(time_.now(), 1));
    }
    time_.advance_to(end);
  }

  ManualTime time_;
  Scheduler scheduler_{time_};
  std::vector<Retrier> retriers_;
};

TEST_F(Timers, APatientOneAloneIsOnTime) {
  scheduler_.space_patient_timers(kSpacing);
  start_retriers(1);
  run_for(1000 * kDelay);
  EXPECT_EQ(retriers_[0].tries, 1000);
}

TEST_F(Timers, PatientOnesAreAllOnTimeUnlessTheyAreSpaced) {
  start_retriers(100);
  run_for(10 * kDelay);
  for (const Retrier& each : retriers_) EXPECT_EQ(each.tries, 10);
}

TEST_F(Timers, ManyPatientOnesShareTheirTurnsEvenly) {
  scheduler_.space_patient_timers(kSpacing);
  start_retriers(1000);
  run_for(5 * 1000 * kSpacing);
  for (const Retrier& each : retriers_) EXPECT_TRUE(each.tries == 5 || each.tries == 6);
}

TEST_F(Timers, AnotherDoesNotWaitForThePatientOnes) {
  scheduler_.space_patient_timers(kSpacing);
  start_retriers(1000);
  Retrier other;
  scheduler_.start_timer(other, time_.now() + 3 * kDelay);
  run_for(3 * kDelay);
  EXPECT_EQ(other.tries, 1);
  EXPECT_EQ(retriers_.back().tries, 0);
}

TEST_F(Timers, ThoseBeyondTheLimitStayDueAndDoNotStarveAPatientOne) {
  scheduler_.space_patient_timers(kSpacing);
  start_retriers(1);
  std::vector<Retrier> others(10);
  for (Retrier& each : others) scheduler_.start_timer(each, time_.now());
  time_.advance_to(time_.now() + kDelay);
  for (const int done : {4, 8, 10}) {
    EXPECT_TRUE(scheduler_.run_timers(time_.now(), 4));
    EXPECT_EQ(std::ranges::count(others, 1, &Retrier::tries), done);
    EXPECT_EQ(retriers_[0].tries, 1);
  }
  EXPECT_FALSE(scheduler_.run_timers(time_.now(), 4));
  EXPECT_FALSE(scheduler_.is_idle());
}

}  // namespace
}  // namespace hcasim::sim
