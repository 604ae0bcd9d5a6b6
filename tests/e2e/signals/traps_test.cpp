// Programs whose signals, children, sanitizer or debugger could be upset by our faults.

#include <csignal>

#include <gmock/gmock.h>

#include "tests/process/process.hpp"
#include "tests/process/temp_dir.hpp"

namespace hcasim::test {
namespace {

using testing::HasSubstr;
using testing::MatchesRegex;
using testing::Not;

/// With the default budget, as users run.
Arguments launched(const Arguments& command) {
  // The sanitizers cannot cope with all the randomness of a recent kernel's address space.
  return joined({"prlimit", "--core=0", "setarch", "--addr-no-randomize", HCASIM_LAUNCHER, "run",
                 "--private", "--"},
                command);
}

void expect_only_the_last_mistake(const Outcome& outcome) {
  EXPECT_THAT(outcome.err,
              MatchesRegex("hcasim: [a-z]+ \\[doorbell-record\\][^\n]*\n(  [^\n]*\n)*"));
}

void expect_trapped(const Arguments& command) {
  const Outcome outcome = run(launched(command));
  EXPECT_TRUE(outcome.succeeded()) << outcome;
  expect_only_the_last_mistake(outcome);
}

std::string name_of(const testing::TestParamInfo<const char*>& test) { return test.param; }

using Trapped = testing::TestWithParam<const char*>;

TEST_P(Trapped, Runs) { expect_trapped({SCENARIOS, GetParam()}); }

INSTANTIATE_TEST_SUITE_P(
    , Trapped,
    testing::Values("plain", "handler_before", "handler_after", "handler_on_small_stack", "blocked",
                    "blocked_by_attribute", "blocked_over_exec", "blocked_over_spawn",
                    "sent_while_blocked", "rung_in_handlers", "interrupting_verbs", "remapped",
                    "on_small_fiber", "forked_under_a_lock", "destroyed_while_polled"),
    name_of);

TEST(ForkedChild, SurvivesAStoreToARecord) {
  Outcome outcome = run(launched({SCENARIOS, "forked"}));
  EXPECT_TRUE(outcome.succeeded()) << outcome;
  EXPECT_THAT(outcome.err, testing::StartsWith("hcasim: error [queue-inherited]"));
  outcome.err.erase(0, outcome.err.rfind("hcasim: "));
  expect_only_the_last_mistake(outcome);
}

using NotTrapped = testing::TestWithParam<const char*>;

TEST_P(NotTrapped, Runs) {
  const Outcome outcome = run(launched({SCENARIOS, GetParam()}));
  EXPECT_TRUE(outcome.succeeded() && outcome.err.empty()) << outcome;
}

INSTANTIATE_TEST_SUITE_P(, NotTrapped,
                         testing::Values("timer_thread", "blocked_by_system_call",
                                         "blocked_by_context", "awaited_while_blocked",
                                         "handler_past_the_hooks"),
                         name_of);

using OwnCrash = testing::TestWithParam<const char*>;

TEST_P(OwnCrash, IsStillFatal) {
  const Outcome outcome = run(launched({SCENARIOS, GetParam()}));
  EXPECT_EQ(outcome.signal, SIGSEGV) << outcome;
  expect_only_the_last_mistake(outcome);
}

INSTANTIATE_TEST_SUITE_P(, OwnCrash,
                         testing::Values("handler_once", "fault_in_handler", "fault_while_blocked"),
                         name_of);

using LastPost = testing::TestWithParam<const char*>;

TEST_P(LastPost, IsSent) {
  const Outcome outcome = run(launched({SCENARIOS, GetParam()}));
  EXPECT_TRUE(outcome.succeeded() && outcome.err.empty()) << outcome;
}

INSTANTIATE_TEST_SUITE_P(, LastPost, testing::Values("before_exit_at_once", "before_exec"),
                         name_of);

TEST(Masks, ReachAProgramThatLacksTheLibrary) {
  const Outcome outcome = run(launched(
      {"env", "--unset=LD_PRELOAD", "--block-signal=SEGV", "grep", "SigBlk", "/proc/self/status"}));
  EXPECT_EQ(outcome.out, "SigBlk:\t0000000000000400\n") << outcome;
}

/// A compiler and its sanitizer.
using SanitizedTraps = testing::TestWithParam<std::tuple<std::string, std::string>>;

TEST_P(SanitizedTraps, Work) {
  const auto& [compiler, sanitizer] = GetParam();
  const TempDir directory;
  const std::string program = directory.path() / "program";
  const std::string sources = SOURCE_DIR "/tests/e2e/signals/";
  const Outcome compiled =
      run({compiler, "-w", "-fsanitize=" + sanitizer, "-o", program, sources + "ringer.c",
           sources + "scenarios.c", "-I", SOURCE_DIR, "-libverbs", "-lmlx5"});
  ASSERT_TRUE(compiled.succeeded()) << compiled;
  for (const char* scenario : {"plain", "handler_before", "handler_after", "blocked"}) {
    SCOPED_TRACE(scenario);
    expect_trapped({program, scenario});
  }
}

INSTANTIATE_TEST_SUITE_P(, SanitizedTraps,
                         testing::Combine(testing::Values("gcc", "clang"),
                                          testing::Values("address", "thread")),
                         [](const auto& test) {
                           return std::get<0>(test.param) + "_" + std::get<1>(test.param);
                         });

const Arguments kGdb{"gdb", "-batch", "-nx", "--readnever", "-iex", "set auto-solib-add off"};

void expect_no_stop(const Outcome& gdb) {
  EXPECT_THAT(gdb.out, HasSubstr("exited normally")) << gdb;
  EXPECT_THAT(gdb.out, Not(HasSubstr("received signal")));
}

TEST(Debuggers, GdbDoesNotStop) {
  expect_no_stop(run(launched(joined(kGdb, {"-ex", "run", "--args", SCENARIOS, "debugged"}))));
}

TEST(Debuggers, WhoeverWaitsForAReportIsToldOfTheLostChecks) {
  const Outcome gdb = run(launched(joined(kGdb, {"-ex", "run", "--args", SCENARIOS, "debugged"})),
                          {{"HCASIM_STOP", "1"}});
  EXPECT_THAT(gdb.err, HasSubstr("under a debugger doorbells are not trapped"));
}

TEST(Debuggers, GdbEndsTheTrapsWhenItAttaches) {
  const Process program({SCENARIOS, "debugged_later"},
                        {{"LD_PRELOAD", HCASIM_LIBRARY}, {"HCASIM_PRIVATE", "1"}});
  ASSERT_TRUE(program.wait_for_output("trapped"));
  const Outcome gdb = run(joined(kGdb, {"-p", std::to_string(program.pid()), "-ex", "continue"}));
  if (gdb.err.find("ptrace: Operation not permitted") != std::string::npos) {
    GTEST_SKIP() << "this user cannot attach to a process";
  }
  expect_no_stop(gdb);
}

TEST(Debuggers, ValgrindFindsNothing) {
  const Outcome outcome =
      run(launched({"valgrind", "--quiet", "--error-exitcode=9", "--fair-sched=yes",
                    "--read-inline-info=no", SCENARIOS, "debugged"}));
  EXPECT_TRUE(outcome.succeeded() && outcome.out == "done\n") << outcome;
}

}  // namespace
}  // namespace hcasim::test
