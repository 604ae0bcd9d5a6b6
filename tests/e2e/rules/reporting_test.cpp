// The catalogue against the tests and the docs, and what a user of the launcher sees of reports.

#include <csignal>
#include <set>
#include <sstream>

#include "tests/e2e/rules/scenario.hpp"
#include "tests/process/excerpts.hpp"
#include "tests/process/temp_dir.hpp"

namespace hcasim::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr int kRuleBroken = 123;
constexpr int kLauncherFailed = 125;

std::string source(const char* path) { return read_file(std::string(SOURCE_DIR "/") + path); }

Outcome rules(const Arguments& arguments) {
  return run(joined({HCASIM_LAUNCHER, "rules"}, arguments));
}

// The child can only print its note, so this is no scenario.
constexpr std::string_view kSaidByAChild = "page-not-inherited";
// Sanitized.IsToldWhenTheDeviceMisusesItsHeap has its test.
constexpr std::string_view kNeedsAddressSanitizer = "heap-misuse";

TEST(Children, AreToldOfAPageThatTheyLack) {
  const Outcome outcome =
      run({"prlimit", "--core=0", HCASIM_LAUNCHER, "run", "--strict", OFFENDER, "0", "0", "share"});
  EXPECT_TRUE(outcome.succeeded()) << outcome;
  EXPECT_EQ(lines_starting(outcome.err, "hcasim: note [" + std::string(kSaidByAChild)).size(), 1)
      << outcome;
}

TEST(Catalogue, HasATestForEveryRule) {
  // tests/e2e/host has one that also takes a child, and tests/e2e/fuzzing one that takes a mark.
  // Those that take DEVX queues are in tests/e2e/gpu, and one is in tests/e2e/stopped.
  std::set<std::string> tested{std::string(kSaidByAChild),
                               std::string(kNeedsAddressSanitizer),
                               "queue-inherited",
                               "wait-endless",
                               "wait-cq",
                               "cqe-awaited",
                               "peer-stopped",
                               "doorbell-register"};
  for (const Scenario& scenario : scenarios()) tested.insert(scenario.rule);
  EXPECT_THAT(between(rules({"--markdown"}).out, "\n| `", "`"),
              testing::UnorderedElementsAreArray(tested));
}

TEST(Catalogue, ListsChosenRulesAsTheyArePasted) {
  const Outcome clean = rules({"wqe-size", "doorbell-stale"});
  EXPECT_THAT(clean.out, AllOf(StartsWith("wqe-size (error)\n"), HasSubstr("\n  fix: "),
                               HasSubstr("doorbell-stale (warning)\n"), Not(HasSubstr("lkey"))));
  EXPECT_EQ(rules({"[wqe-size]", "DOORBELL_STALE"}).out, clean.out);
  EXPECT_THAT(rules({}).out, HasSubstr(rules({"lkey-range"}).out));
}

TEST(Catalogue, RefusesAnUnknownRule) {
  const Outcome outcome = rules({"wqe-size", "wqe-sise"});
  EXPECT_EQ(outcome.exit_code, kLauncherFailed);
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(outcome.err, HasSubstr("unknown rule 'wqe-sise'"));
}

TEST(Docs, EndWithTheCatalogue) {
  EXPECT_THAT(source("docs/rules.md"), testing::EndsWith("\n\n" + rules({"--markdown"}).out))
      << "Paste the output of `hcasim rules --markdown`.";
}

TEST(Docs, GiveEachKnownMistakeItsTestOrCallItInvisible) {
  std::vector<std::string> rows = lines_starting(source("docs/rules.md"), "| ");
  std::erase_if(rows, [](const std::string& row) { return row.find("](http") == row.npos; });
  EXPECT_EQ(rows.size(), 27U);

  std::vector<testing::Matcher<std::string>> answers{HasSubstr("| Invisible")};
  for (const auto& [rule, suite, name] : scenarios()) {
    if (suite != "Mistakes") continue;
    answers.emplace_back(AllOf(HasSubstr("`" + rule + "`"), HasSubstr("`" + name + "`")));
    EXPECT_THAT(rows, Contains(answers.back()));
  }
  EXPECT_THAT(rows, testing::Each(testing::AnyOfArray(answers)));
}

TEST(Docs, ShowTheExampleAsItIsCompiled) {
  const std::vector<std::string> blocks = fenced_blocks(source("docs/testing.md"), "cpp");
  ASSERT_FALSE(blocks.empty());
  const std::string tests =
      source("examples/first_test.cpp") + source("examples/two_hosts_test.cpp");
  for (const auto& block : blocks) EXPECT_THAT(tests, HasSubstr(block));
}

TEST(Docs, HaveCommandsThatWork) {
  const TempDir root;
  std::filesystem::create_directory_symlink(built("."), root.path() / "build-dev");
  const std::string path = built("bin") + ":" + std::getenv("PATH");
  for (const char* page : {"docs/testing.md", "docs/rules.md", "docs/odd-device.md"}) {
    const std::vector<std::string> scripts = fenced_blocks(source(page), "sh");
    EXPECT_FALSE(scripts.empty()) << page;
    for (const std::string& script : scripts) {
      const Outcome outcome =
          run({"env", "-C", root.path(), "sh", "-ec", script},
              {{"PATH", path}, {"HCASIM_PRIVATE", "1"}, {"HCASIM_DEVICES", std::nullopt}});
      EXPECT_TRUE(outcome.succeeded()) << script << outcome;
    }
  }
}

Arguments launched(const Arguments& options, const Arguments& command) {
  return joined(joined({HCASIM_LAUNCHER, "run", "--private"}, options), joined({"--"}, command));
}

size_t printed(const Outcome& outcome) {
  return lines_starting(outcome.err, "hcasim: error [qp-modify] mlx5_0 QP 0x").size();
}

TEST(Reports, GoToStandardErrorAndChangeNothingElse) {
  const Outcome outcome = run(launched({}, {OFFENDER, "1", "1"}));
  EXPECT_TRUE(outcome.succeeded()) << outcome;
  EXPECT_EQ(outcome.out, "done\n");
  EXPECT_EQ(printed(outcome), 1U);
  EXPECT_THAT(outcome.err, Not(HasSubstr("times")));
}

TEST(Reports, CountRepeatsAndSumThemUpAtExit) {
  const Outcome outcome = run(launched({}, {OFFENDER, "2", "50"}));
  EXPECT_EQ(printed(outcome), 2U);
  EXPECT_THAT(outcome.err, testing::EndsWith("error [qp-modify]: 100 times\n"));
}

TEST(Reports, StopAfterFourObjects) {
  const Outcome outcome = run(launched({}, {OFFENDER, "1100", "1"}));
  EXPECT_EQ(printed(outcome), 4U);
  EXPECT_THAT(outcome.err, HasSubstr("error [qp-modify]: 1100 times"));
}

TEST(Reports, CanBeSilenced) {
  for (const Arguments& options : {Arguments{"--silence", "qp-modify"},
                                   {"--silence", "wqe-size, [QP_MODIFY]"},
                                   {"--silence=qp-modify", "--silence=wqe-size"}}) {
    const Outcome outcome = run(launched(joined(options, {"--strict"}), {OFFENDER, "2", "2"}));
    EXPECT_TRUE(outcome.succeeded()) << outcome;
    EXPECT_EQ(outcome.err, "");
  }
  EXPECT_EQ(printed(run(launched({"--silence", "wqe-size"}, {OFFENDER, "1", "1"}))), 1U);
}

TEST(Reports, CannotBeSilencedByAnUnknownId) {
  const Outcome outcome = run(launched({"--silence", "qp-mod"}, {OFFENDER, "1", "1"}));
  EXPECT_EQ(outcome.exit_code, kLauncherFailed);
  EXPECT_THAT(outcome.err, HasSubstr("--silence: unknown rule 'qp-mod'"));
}

class ReportsInRealTime : public gtest::Test {};

TEST_F(ReportsInRealTime, ComeForADoorbellThatIsNeverRung) {
  for (const std::string_view device : {kConnectX6, kConnectX3}) {
    auto [sender, receiver] = Pair(device, {.path = Path::ByHand});
    const size_t before = hcasim_report_count();
    sender.direct().write(Request::nop());
    sender.direct().update_record();
    EXPECT_TRUE(eventually([&] { return hcasim_report_count() > before; }));
    expect_report(gtest::Broke("doorbell-missing", std::string(device)));
  }
}

TEST_F(ReportsInRealTime, NameEachLimitOfAnAdapter) {
  const gtest::Endpoint& client = connect_pair().client;
  ibv_qp_init_attr raw{.send_cq = client.cq,
                       .recv_cq = client.cq,
                       .cap = {1, 1, 1, 1},
                       .qp_type = IBV_QPT_RAW_PACKET};
  ibv_qp_attr armed{.path_mig_state = IBV_MIG_REARM};
  for (int i = 0; i < 2; ++i) {
    EXPECT_EQ(ibv_create_qp(client.pd, &raw), nullptr);
    EXPECT_NE(ibv_modify_qp(client.qp, &armed, IBV_QP_PATH_MIG_STATE), 0);
  }
  EXPECT_EQ(hcasim_report_count(), 2U);
  expect_report(gtest::Broke("not-modelled", "raw packet"));
  expect_report(gtest::Broke("not-modelled", "path migration"));
}

Outcome run_strictly(const Arguments& command) { return run(launched({"--strict"}, command)); }

/// A shell that runs `command` and succeeds whatever becomes of it.
Arguments forgiven(const Arguments& command) {
  return joined({"sh", "-c", "\"$@\"; true", "sh"}, command);
}

TEST(Strict, PassesACleanCommand) {
  const Outcome outcome = run_strictly({OFFENDER, "1", "0"});
  EXPECT_TRUE(outcome.succeeded()) << outcome;
  EXPECT_EQ(outcome.err, "");
}

TEST(Strict, FailsACommandThatBrokeARule) {
  const Outcome outcome = run_strictly({OFFENDER, "1", "1"});
  EXPECT_EQ(outcome.exit_code, kRuleBroken);
  EXPECT_EQ(outcome.out, "done\n");
  EXPECT_THAT(outcome.err, HasSubstr("--strict: the command broke qp-modify\n"));
}

TEST(Strict, SeesAGrandchild) {
  EXPECT_EQ(run_strictly(forgiven({OFFENDER, "1", "1", "fork"})).exit_code, kRuleBroken);
}

TEST(Strict, SeesAChildThatIsKilled) {
  EXPECT_EQ(run_strictly(forgiven({OFFENDER, "1", "1", "kill"})).exit_code, kRuleBroken);
}

TEST(Strict, LeavesEachProcessItsOwnStatus) {
  EXPECT_EQ(run_strictly({"sh", "-c", "\"$0\" 1 1; echo $?", OFFENDER}).out, "done\n0\n");
}

TEST(Strict, YieldsToTheCommandsOwnFailure) {
  EXPECT_EQ(run_strictly({OFFENDER, "1", "1", "7"}).exit_code, 7);
  EXPECT_EQ(run_strictly({OFFENDER, "1", "1", "kill"}).signal, SIGKILL);
}

TEST(Strict, SeesThroughAnInnerLauncher) {
  for (const Arguments& inner : {Arguments{}, {"--strict"}}) {
    const Outcome outcome = run_strictly(forgiven(launched(inner, {OFFENDER, "1", "1"})));
    EXPECT_EQ(outcome.exit_code, kRuleBroken) << outcome;
  }
}

TEST(Strict, DoesNotReachAnOuterLauncherThatIsLenient) {
  const Outcome outcome = run(launched({}, forgiven(launched({"--strict"}, {OFFENDER, "1", "1"}))));
  EXPECT_TRUE(outcome.succeeded()) << outcome;
  EXPECT_EQ(printed(outcome), 1U);
}

TEST(Strict, WorksInALinkedProgram) {
  const Environment strict{{"HCASIM_STRICT", "1"}};
  const Outcome outcome = run({LINKED_OFFENDER, "1", "1"}, strict);
  EXPECT_EQ(outcome.exit_code, kRuleBroken) << outcome;
  EXPECT_EQ(outcome.out, "done\n");
  EXPECT_EQ(run({LINKED_OFFENDER, "1", "1", "7"}, strict).exit_code, 7);
  EXPECT_EQ(run({LINKED_OFFENDER, "1", "0"}, strict).exit_code, 0);
  EXPECT_EQ(run({LINKED_OFFENDER, "1", "1", "fork"}, strict).exit_code, kRuleBroken);
  EXPECT_EQ(run({LINKED_OFFENDER, "1", "0", "fork"}, strict).exit_code, 0);
  EXPECT_EQ(run({LINKED_OFFENDER, "1", "1"}).exit_code, 0);
}

}  // namespace
}  // namespace hcasim::test
