// Programs built with a sanitizer, under the launcher and linked.

#include <filesystem>
#include <tuple>

#include <gmock/gmock.h>

#include "tests/process/process.hpp"
#include "tests/process/temp_dir.hpp"

namespace hcasim::test {
namespace {

/// The compiler and the sanitizer.
using Toolchain = std::tuple<std::string, std::string>;

class Sanitized : public testing::TestWithParam<Toolchain> {
 protected:
  std::string compile(const std::string& source, const Arguments& more = {}) {
    const auto& [compiler, sanitizer] = GetParam();
    std::string program = directory_.path() / "program";
    const Outcome outcome =
        run(joined(joined({compiler, "-g", "-fsanitize=" + sanitizer, "-o", program, source}, more),
                   {"-libverbs", "-lmlx4", "-lmlx5", "-pthread"}));
    EXPECT_TRUE(outcome.succeeded()) << outcome;
    return program;
  }

  /// These runtimes cannot cope with all the randomness of a recent kernel's address space.
  static Outcome start(const Arguments& command, const Environment& environment = {}) {
    return run(joined({"setarch", "--addr-no-randomize"}, command), environment);
  }

  static Outcome launch(const Arguments& options, const std::string& program) {
    return start(joined(joined({HCASIM_LAUNCHER, "run", "--private"}, options), {program}));
  }

  static void expect_clean(const Outcome& outcome) {
    EXPECT_TRUE(outcome.succeeded() && outcome.err.empty() && !outcome.out.empty()) << outcome;
  }

  TempDir directory_;
};

TEST_P(Sanitized, TheExamplesGetNoReport) {
  expect_clean(launch({}, compile(SOURCE_DIR "/examples/mlx5_write.c")));
  expect_clean(launch({"--device", "connectx3"}, compile(SOURCE_DIR "/examples/mlx4_write.c")));
}

// Under chaos it is the device thread that moves the data, and not the thread that posted.
TEST_P(Sanitized, ACorrectProgramGetsNoReport) {
  const std::string program = compile(SOURCE_DIR "/tests/e2e/tools/correct_program.c");
  for (const char* device : {"connectx6", "connectx3"}) {
    expect_clean(launch({"--device", device}, program));
    expect_clean(launch({"--device", device, "--chaos", "1"}, program));
  }
}

TEST_P(Sanitized, ACorrectLinkedProgramGetsNoReport) {
  const std::string folder = std::filesystem::path(HCASIM_LIBRARY).parent_path();
  const std::string program =
      compile(SOURCE_DIR "/tests/e2e/tools/correct_program.c",
              {"-Wl,--no-as-needed", HCASIM_LIBRARY, "-Wl,-rpath," + folder});
  expect_clean(start({program}));
  expect_clean(start({program}, {{"HCASIM_CHAOS", "2"}}));
}

TEST_P(Sanitized, TheProgramsOwnBugIsStillFound) {
  const std::string source = directory_.write("buggy.c", R"(
    #include <infiniband/verbs.h>
    #include <pthread.h>
    #include <stdlib.h>
    void* touch(void* memory) { ((char*)memory)[1] = 1; return memory; }
    int main(void) {
      ibv_open_device(*ibv_get_device_list(NULL));
      void* memory = malloc(1);
      pthread_t threads[2];
      for (int i = 0; i < 2; ++i) pthread_create(&threads[i], NULL, touch, memory);
      for (int i = 0; i < 2; ++i) pthread_join(threads[i], NULL);
    })");
  EXPECT_THAT(launch({}, compile(source)).err,
              testing::HasSubstr(std::get<1>(GetParam()) == "address" ? "heap-buffer-overflow"
                                                                      : "data race"));
}

INSTANTIATE_TEST_SUITE_P(, Sanitized,
                         testing::Combine(testing::Values("gcc", "clang"),
                                          testing::Values("address", "thread")),
                         [](const auto& test) {
                           return std::get<0>(test.param) + "_" + std::get<1>(test.param);
                         });

}  // namespace
}  // namespace hcasim::test
