// Runs the commands of docs/debugging.md, and holds them to the output that the page shows.

#include <sstream>

#include <gmock/gmock.h>

#include "tests/process/process.hpp"
#include "tests/process/temp_dir.hpp"

namespace hcasim::test {
namespace {

namespace fs = std::filesystem;

/// A block marked sh, and the lines of a block marked text that follows it.
struct Example {
  std::string commands;
  std::vector<std::string> output;
};

std::vector<Example> examples_in(const std::string& page) {
  std::vector<Example> examples;
  std::istringstream lines(page);
  std::string fence;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("```")) {
      fence = line;
      if (fence == "```sh") examples.emplace_back();
    } else if (fence == "```sh") {
      examples.back().commands += line + "\n";
    } else if (fence == "```text") {
      examples.back().output.push_back(line);
    }
  }
  return examples;
}

/// Times, addresses and ids differ between runs.
std::string without_numbers(const std::string& lines) {
  std::string shape;
  for (size_t start = 0; start < lines.size();) {
    const size_t end = std::min(lines.find_first_not_of("0123456789abcdefx", start), lines.size());
    const std::string word = lines.substr(start, std::max<size_t>(end - start, 1));
    shape += word.find_first_of("0123456789") != std::string::npos ? "#" : word;
    start += word.size();
  }
  return shape;
}

TEST(DebuggingPage, ItsCommandsGiveItsOutput) {
  const std::vector<Example> examples = examples_in(read_file(DEBUGGING_PAGE));
  ASSERT_GE(examples.size(), 6);
  const TempDir directory;
  const std::string path = fs::path(HCASIM_LAUNCHER).parent_path().string() + ":" +
                           fs::path(TWO_BUGS).parent_path().string() + ":" + std::getenv("PATH");
  for (const auto& [commands, output] : examples) {
    const Outcome outcome =
        run({"bash", "-e", "-c", "exec 2>&1; cd \"$0\"\n" + commands, directory.path()},
            {{"PATH", path}, {"HCASIM_FABRIC", directory.name()}});
    EXPECT_TRUE(outcome.succeeded()) << commands << outcome;
    for (const std::string& line : output) {
      EXPECT_THAT(without_numbers(outcome.out), testing::HasSubstr(without_numbers(line) + "\n"))
          << outcome;
    }
  }
}

}  // namespace
}  // namespace hcasim::test
