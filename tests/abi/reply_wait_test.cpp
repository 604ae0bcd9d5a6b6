#include "abi/runtime/reply_wait.hpp"

#include <gtest/gtest.h>

namespace hcasim::abi {
namespace {

TEST(ReplyWait, IsOnlyForAPostThatAnswersAWrite) {
  ReplyWait wait;
  wait.note_post(0);
  EXPECT_FALSE(wait.is_due(0));
  wait.note_post(1);
  wait.note_post(1);
  EXPECT_TRUE(wait.is_due(1));
  EXPECT_FALSE(wait.is_due(1)) << "one answer has one wait";
}

TEST(ReplyWait, IsNotNeededOnceTheReplyHasCome) {
  ReplyWait wait;
  wait.note_post(1);
  EXPECT_FALSE(wait.is_due(2));
}

TEST(ReplyWait, GetsRareWhileItIsInVainAndComesBackWhenItPays) {
  ReplyWait wait;
  uint64_t writes = 0;
  const auto count_waits = [&](uint32_t rounds, bool is_answered) {
    uint32_t waits = 0;
    while (rounds-- > 0) {
      wait.note_post(++writes);
      if (!wait.is_due(writes)) continue;
      ++waits;
      wait.note_end(writes + is_answered);
    }
    return waits;
  };
  EXPECT_EQ(count_waits(1023, false), 10U);
  EXPECT_LE(count_waits(10 * ReplyWait::kMostSkips, false), 11U);
  count_waits(ReplyWait::kMostSkips + 1, true);
  EXPECT_EQ(count_waits(100, true), 100U);
}

}  // namespace
}  // namespace hcasim::abi
