// examples/fuzz, and the commands and code that docs/fuzzing.md shows of it.

#include <gmock/gmock.h>

#include "tests/process/excerpts.hpp"
#include "tests/process/process.hpp"
#include "tests/process/temp_dir.hpp"

namespace hcasim::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

const fs::path kSource = HCASIM_SOURCE_DIR;
const fs::path kExample = kSource / "examples/fuzz";

std::vector<std::string> blocks(const std::string& language) {
  return fenced_blocks(read_file(kSource / "docs/fuzzing.md"), language);
}

TEST(FuzzingPage, ShowsOnlyCodeAndCommandsThatAreTested) {
  const std::string sources =
      read_file(kExample / "encoder.c") + read_file(kExample / "fuzz_encoder.c");
  ASSERT_FALSE(blocks("c").empty());
  for (const std::string& block : blocks("c")) EXPECT_THAT(sources, HasSubstr(block));
  EXPECT_THAT(blocks("sh"),
              testing::ElementsAre("./ci.sh -DPLANT_BUG\n", "./fuzz_encoder crash-*\n", "./ci.sh\n",
                                   read_file(kExample / "ci.sh")));
}

/// In a copy of the example, against an installed library.
class FuzzingExample : public testing::Test {
 protected:
  void SetUp() override {
    fs::copy(kExample, directory_.path());
    const Outcome installed =
        run({CMAKE_COMMAND, "--install", HCASIM_BUILD_DIR, "--prefix", prefix_},
            {{"DESTDIR", std::nullopt}});
    ASSERT_TRUE(installed.succeeded()) << installed;
  }

  Outcome run_block(size_t index) const {
    return run({"sh", "-c", "cd \"$0\" && " + blocks("sh").at(index), directory_.path()},
               {{"PKG_CONFIG_PATH", prefix_ / LIB_DIR / "pkgconfig"}});
  }

  TempDir directory_;
  fs::path prefix_ = directory_.path() / "prefix";
};

TEST_F(FuzzingExample, FindsThePlantedBugAndRepeatsIt) {
  const std::string shown = blocks("text").at(0);
  for (const Outcome& outcome : {run_block(0), run_block(1)}) {
    EXPECT_GT(outcome.exit_code, 0) << outcome;
    // Which length comes first is up to the release of libFuzzer.
    EXPECT_THAT(outcome.err, HasSubstr(shown.substr(0, shown.find(' '))));
    EXPECT_THAT(outcome.err, HasSubstr(shown.substr(shown.find("  fix:"))));
  }
}

TEST_F(FuzzingExample, PassesOnTheMendedEncoder) {
  const Outcome outcome = run_block(2);
  EXPECT_TRUE(outcome.succeeded()) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("Done 200000 runs"));
}

}  // namespace
}  // namespace hcasim::test
