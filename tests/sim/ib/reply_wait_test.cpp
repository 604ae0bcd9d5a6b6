#include "sim/net/reply_wait.hpp"

#include <gtest/gtest.h>

namespace hcasim::sim {
namespace {

TEST(ReplyWait, IsOnlyForACompletedRequestThatAnswersAWrite) {
  ReplyWait wait;
  wait.note_request();
  wait.note_last_answer();
  EXPECT_FALSE(wait.begin());
  wait.note_write();
  wait.note_request();
  wait.note_request();
  EXPECT_FALSE(wait.begin());
  wait.note_last_answer();
  EXPECT_TRUE(wait.begin());
  wait.note_write();
  EXPECT_FALSE(wait.is_awaiting());
}

TEST(ReplyWait, IsNotNeededOnceTheReplyHasCome) {
  ReplyWait wait;
  wait.note_write();
  wait.note_request();
  wait.note_write();
  wait.note_last_answer();
  EXPECT_FALSE(wait.begin());
}

TEST(ReplyWait, GetsRareWhileItIsInVainAndComesBackWhenItPays) {
  ReplyWait wait;
  const auto count_waits = [&](uint32_t rounds, bool is_answered) {
    uint32_t waits = 0;
    while (rounds-- > 0) {
      wait.note_write();
      wait.note_request();
      wait.note_last_answer();
      if (!wait.begin()) continue;
      ++waits;
      if (is_answered) wait.note_write();
      wait.end();
    }
    return waits;
  };
  EXPECT_EQ(count_waits(1022, false), 9U);
  EXPECT_LE(count_waits(10 * ReplyWait::kMostSkips, false), 11U);
  count_waits(ReplyWait::kMostSkips + 1, true);
  EXPECT_EQ(count_waits(100, true), 100U);
}

}  // namespace
}  // namespace hcasim::sim
