// The stacks in a report, and stopping at one.

#include <csignal>

#include "tests/e2e/reports/culprit.hpp"
#include "tests/process/excerpts.hpp"

namespace hcasim::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;

TEST(Stacks, ShowTheCallerOfAVerbWithWhatIsInlined) {
  for (const Arguments& command : {launched({}, {CULPRIT}), Arguments{LINKED_CULPRIT}}) {
    const std::string report = run(joined(command, {"first"})).err;
    EXPECT_THAT(stack(report, "called by"),
                HasSubstr("#1" + frame("skip_states", "modify") + "    #2" +
                          frame("hurry", "inlined") + "    #3" + frame("first_caller", "first")));
    EXPECT_THAT(stack(report, "QP created by"), EndsWith("#1" + frame("create_queues", "create") +
                                                         "    #2" + frame("main", "main")));
    EXPECT_THAT(report, Not(HasSubstr("libhcasim")));
  }
}

TEST(Stacks, PutNoInlineVerbInTheProgramsOwnFile) {
  const std::string report = run(launched({}, {UNOPTIMISED_CULPRIT, "lkey"})).err;
  EXPECT_THAT(stack(report, "rung by"),
              AllOf(HasSubstr(" ibv_post_send "), Not(HasSubstr(" ibv_post_send " SOURCE_DIR)),
                    HasSubstr(kCulpritFile)));
}

TEST(Stacks, TellApartTwoPathsOfOneDepth) {
  const std::string err = run({LINKED_CULPRIT, "first", "new", "second", "new", "first"}).err;
  std::vector<std::string> callers = between(err, "\n    #3 ", " ");
  EXPECT_THAT(callers, testing::ElementsAre("first_caller", "second_caller", "first_caller"));
}

TEST(Stacks, ShowWhoRegisteredAndDeregisteredAStaleKey) {
  for (const char* device : {"connectx6", "connectx3"}) {
    for (const std::string key : {"lkey", "rkey"}) {
      const std::string report = run(launched({"--device", device}, {CULPRIT, key})).err;
      EXPECT_THAT(report, HasSubstr("[" + key + "-invalid]"));
      EXPECT_THAT(stack(report, "key deregistered by"),
                  HasSubstr(frame("stale_key", "deregister")));
      EXPECT_THAT(stack(report, "key registered by"),
                  AllOf(HasSubstr(frame("register_buffer", "register")), HasSubstr(" stale_key ")));
      EXPECT_THAT(report, Not(HasSubstr("called by")));
    }
  }
}

TEST(Stacks, FallBackOnSymbolsAndThenOnOffsets) {
  const TempDir folder;
  const std::string program = folder.path() / "a program";
  ASSERT_TRUE(run({"strip", "--strip-debug", "-o", program, CULPRIT}).succeeded());
  EXPECT_THAT(run(launched({}, {program, "first"})).err,
              HasSubstr("#2 first_caller (" + program + "+0x"));

  ASSERT_TRUE(run({"strip", program}).succeeded());
  const std::string bare = stack(run(launched({}, {program, "first"})).err, "called by");
  const std::vector<std::string> offsets = between(bare, "#2 (" + program + "+", ")");
  ASSERT_EQ(offsets.size(), 1U) << bare;
  EXPECT_THAT(run({"addr2line", "-e", CULPRIT, offsets[0]}).out,
              HasSubstr("culprit.c:" + line_of("first")));
}

TEST(Stacks, AreReadWithoutTheProgramNoticing) {
  const Outcome outcome = run({LINKED_CULPRIT, "traces"});
  EXPECT_THAT(outcome.err, HasSubstr(frame("first_caller", "first")));
  EXPECT_EQ(outcome.out, "signals 0, children 0, new descriptors 0\ndone\n");
  EXPECT_THAT(run({"sh", "-c", "exec \"$0\" unheeding first <&- >&-", LINKED_CULPRIT}).err,
              HasSubstr(frame("first_caller", "first")));
}

TEST(Stacks, AreReadUnderValgrind) {
  const Outcome outcome = run(launched({}, {"valgrind", "--tool=none", "-q", CULPRIT, "first"}));
  EXPECT_THAT(outcome.err, HasSubstr(frame("first_caller", "first")));
}

TEST(Stacks, DoWithoutABrokenAddr2line) {
  const TempDir folder;
  std::filesystem::permissions(folder.write("addr2line", "no program"),
                               std::filesystem::perms(0755));
  const Outcome outcome = run({LINKED_CULPRIT, "first"}, {{"PATH", folder.path()}});
  EXPECT_TRUE(outcome.succeeded()) << outcome;
  EXPECT_THAT(between(outcome.err, "binutils' addr2line failed on ", "\n"), testing::SizeIs(1));
  EXPECT_THAT(stack(outcome.err, "called by"), ContainsRegex(R"(#1 \(.*linked_culprit\+0x)"));
}

const Arguments kWithoutCores{"sh", "-c", "ulimit -c 0; exec \"$@\"", "sh"};

TEST(Stop, AbortsAtTheFirstError) {
  const Outcome outcome =
      run(joined(kWithoutCores, launched({"--stop"}, {CULPRIT, "lkey", "new", "first"})));
  EXPECT_EQ(outcome.signal, SIGABRT) << outcome;
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("[lkey-invalid]"), Not(HasSubstr("[qp-modify]"))));
}

TEST(Stop, PassesOverWhatIsNoErrorOrIsSilenced) {
  const Outcome outcome = run(
      launched({"--stop", "--silence=qp-modify", "--fault=wqe:nth=1"}, {CULPRIT, "first", "rkey"}));
  EXPECT_TRUE(outcome.succeeded()) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("note [fault-injected]"));
}

TEST(Stop, BreaksOnceInADebugger) {
  const Outcome outcome =
      run(launched({"--stop"}, {"gdb", "-nx", "-batch", "-ex", "run", "-ex", "backtrace", "-ex",
                                "continue", "--args", CULPRIT, "first", "new", "second"}),
          {{"DEBUGINFOD_URLS", std::nullopt}});
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("received signal SIGTRAP"), HasSubstr("first_caller ()"),
                                 HasSubstr("exited normally")))
      << outcome;
}

}  // namespace
}  // namespace hcasim::test
