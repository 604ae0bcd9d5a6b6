#include "abi/runtime/engine_lock.hpp"

#include <latch>

#include <gtest/gtest.h>

namespace hcasim::abi {
namespace {

TEST(EngineLock, APatientCallerGetsItFromAThreadThatKeepsItUntilAsked) {
  EngineLock lock;
  std::latch held(1);
  const std::jthread device([&](const std::stop_token& stop) {
    const std::lock_guard guard(lock);
    held.count_down();
    while (!lock.is_wanted() && !stop.stop_requested()) std::this_thread::yield();
  });
  held.wait();
  EXPECT_TRUE(std::unique_lock(lock, std::chrono::minutes(1)).owns_lock());
  EXPECT_FALSE(lock.is_wanted());
}

TEST(EngineLock, APatientCallerGivesUpOnItsOwnThread) {
  EngineLock lock;
  const std::lock_guard guard(lock);
  EXPECT_FALSE(lock.try_lock_for(std::chrono::milliseconds(1)));
  EXPECT_FALSE(lock.is_wanted());
}

}  // namespace
}  // namespace hcasim::abi
