// The library and launcher as users get them: installed, moved, linked and fetched.

#include <unistd.h>

#include <sstream>

#include <gmock/gmock.h>

#include "tests/process/process.hpp"
#include "tests/process/temp_dir.hpp"

namespace hcasim::test {
namespace {

namespace fs = std::filesystem;
using testing::AnyOf;
using testing::Each;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Not;
using testing::StartsWith;

/// Enough to build the whole library on a loaded machine.
constexpr std::chrono::minutes kBuildDeadline{20};

const fs::path kSource = HCASIM_SOURCE_DIR;
const fs::path kPackagingBuild = PACKAGING_DIR;

std::string output_of(const Arguments& arguments, const Environment& environment = {}) {
  const Outcome outcome = run(arguments, environment, kBuildDeadline);
  EXPECT_TRUE(outcome.succeeded()) << arguments[0] << ": " << outcome;
  return outcome.out;
}

/// The words that `script` prints when "$0" is the library.
Arguments about_library(const std::string& script) {
  std::istringstream output(output_of({"sh", "-c", script, HCASIM_LIBRARY}));
  Arguments words;
  for (std::string word; output >> word;) words.push_back(word);
  return words;
}

class Packaging : public testing::Test {
 protected:
  /// Installs in one place, and returns the other that the tree was then moved to.
  fs::path install(const std::string& name) const {
    const fs::path first = directory_.path() / "first";
    output_of({CMAKE_COMMAND, "--install", HCASIM_BUILD_DIR, "--prefix", first},
              {{"DESTDIR", std::nullopt}});
    fs::rename(first, directory_.path() / name);
    return directory_.path() / name;
  }

  /// Puts the mlx5 example in a project of its own.
  void configure_consumer(const fs::path& build, const Arguments& options) const {
    const fs::path project = directory_.path() / "consumer";
    fs::copy(kSource / "tests/packaging/consumer", project);
    fs::copy(example_, project / "program.c");
    fs::copy(kSource / "tests/e2e/rules/offender.c", project);
    output_of(joined({CMAKE_COMMAND, "-S", project, "-B", build}, options));
  }

  static void compile(const fs::path& build) {
    output_of({CMAKE_COMMAND, "--build", build, "--parallel", "2"});
  }

  /// The examples exit with 0 only once they have checked the data.
  static void expect_runs(const Arguments& arguments) {
    const Outcome outcome = run(arguments);
    EXPECT_TRUE(outcome.succeeded() && outcome.err.empty()) << outcome;
  }

  const fs::path example_ = kSource / "examples/mlx5_write.c";
  TempDir directory_;
};

TEST(Library, ExportsOnlyItsHooksAndItsPublicInterface) {
  const Arguments ours = about_library("nm -D --defined-only --format=just-symbols \"$0\"");
  EXPECT_THAT(ours, IsSupersetOf({"open", "ioctl", "__xstat", "sigaction"}));
  const Arguments allowed = about_library(
      "nm -D --defined-only --format=just-symbols --without-symbol-versions "
      "$(ldd " +
      MLX5_EXAMPLE + " " + MLX4_EXAMPLE +
      " | grep -Eo '/[^ ]*/lib(c|ibverbs|mlx4|mlx5)[.]so[^ ]*');"
      "grep -oh 'hcasim_[a-z0-9_]*' '" HCASIM_SOURCE_DIR
      "/include/hcasim/'*.h;"
      // UCX's own way to that system call.
      "echo ucm_brk_syscall");
  for (const std::string& name : ours) {
    EXPECT_TRUE(std::find(allowed.begin(), allowed.end(), name) != allowed.end()) << name;
  }
}

TEST(Library, LoadsOnlyTheRuntimesAndStaysLoaded) {
  const Arguments needed = about_library("objdump -p \"$0\" | sed -n 's/NEEDED//p'");
  EXPECT_THAT(needed, testing::Contains("libc.so.6"));
  EXPECT_THAT(needed, Each(AnyOf("libc.so.6", "libm.so.6", "libstdc++.so.6", "libgcc_s.so.1",
                                 StartsWith("ld-linux"))));
  EXPECT_THAT(output_of({"readelf", "--dynamic", HCASIM_LIBRARY}), HasSubstr("NODELETE"));
}

TEST_F(Packaging, TheLauncherRunsFromAMovedTreeWithAnAwkwardName) {
  const fs::path launcher = install("moved to: $LIB") / BIN_DIR / "hcasim";
  const fs::path link = directory_.path() / "link";
  fs::create_symlink(launcher, link);
  expect_runs({launcher, "run", "--private", "sh", "-c", MLX5_EXAMPLE});
  expect_runs({link, "run", "--private", link, "run", MLX5_EXAMPLE});
}

TEST_F(Packaging, ALauncherWithoutItsLibrarySaysSo) {
  const fs::path alone = directory_.path() / "bin/hcasim";
  fs::create_directory(alone.parent_path());
  fs::copy(HCASIM_LAUNCHER, alone);
  const Outcome outcome = run({alone, "run", "--private", "true"});
  EXPECT_EQ(outcome.exit_code, 125);
  EXPECT_THAT(outcome.err, StartsWith("hcasim: cannot find the library"));
}

TEST_F(Packaging, AnUnprivilegedUserRunsBothExamples) {
  const fs::path prefix = install("prefix");
  fs::copy(MLX5_EXAMPLE, prefix / "connectx6");
  fs::copy(MLX4_EXAMPLE, prefix / "connectx3");
  output_of({"chmod", "-R", "a+rX", directory_.path()});
  const Arguments as_nobody{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"};
  for (const char* profile : {"connectx6", "connectx3"}) {
    expect_runs(
        joined(getuid() == 0 ? as_nobody : Arguments{},
               {prefix / BIN_DIR / "hcasim", "run", "--device", profile, prefix / profile}));
  }
}

TEST_F(Packaging, TheDebAndTheTarballRunTheirExamplesOnTheirOwn) {
  const fs::path& here = directory_.path();
  const fs::path build = HCASIM_BUILD_DIR;
  output_of({CPACK_COMMAND, "--config", build / "CPackConfig.cmake", "-B", here});
  output_of({"sh", "-c",
             "cd \"$0\" && dpkg-deb --extract *.deb deb && mkdir tar && tar -xf *.tar.gz -C tar "
             "--strip-components 1",
             here});
  EXPECT_THAT(output_of({"sh", "-c", "dpkg-deb --field \"$0\"/*.deb Depends", here}),
              testing::AllOf(HasSubstr("libc6"), HasSubstr("libpcap0.8")));
  for (const fs::path& prefix : {here / "deb/usr", here / "tar"}) {
    EXPECT_EQ(run({"grep", "-rlF", build / "lib", prefix}).out, "");
    const fs::path launcher = prefix / BIN_DIR / "hcasim";
    EXPECT_THAT(output_of({launcher, "run", "--private", "cat", "/proc/self/maps"}),
                HasSubstr(prefix.string() + "/" LIB_DIR "/libhcasim"));
    for (const auto& [example, profile] : {std::pair{"mlx5_write.c", "connectx6"},
                                           {"devx_atomics.c", "connectx6"},
                                           {"mlx4_write.c", "connectx3"}}) {
      output_of({"cc", prefix / "share/doc/hcasim/examples" / example, "-o", here / "example",
                 "-libverbs", "-lmlx5", "-lmlx4"});
      expect_runs(
          {launcher, "run", "--private", "--strict", "--device", profile, here / "example"});
    }
  }
}

TEST_F(Packaging, FindPackageLinksFromAMovedTree) {
  const fs::path build = directory_.path() / "build";
  configure_consumer(build, {"-DCMAKE_PREFIX_PATH=" + install("moved tree").string()});
  compile(build);
  expect_runs({build / "program"});
  // The launcher brings another copy of the library.
  expect_runs({HCASIM_LAUNCHER, "run", "--private", build / "program"});

  const Outcome tested = run({CTEST_COMMAND, "--test-dir", build, "--output-on-failure"});
  EXPECT_THAT(tested.out, testing::AllOf(HasSubstr("1 tests failed out of 3"),
                                         HasSubstr("--strict: the command broke qp-modify")));
}

TEST_F(Packaging, PkgConfigLinksFromAMovedTreeInEitherOrder) {
  const fs::path search = install("moved") / LIB_DIR / "pkgconfig";
  const fs::path program = directory_.path() / "program";
  for (const std::string packages : {"hcasim libmlx5 libibverbs", "libmlx5 libibverbs hcasim"}) {
    output_of(
        {"sh", "-c", "cc -Wl,--as-needed \"$0\" -o \"$1\" $(pkg-config --libs " + packages + ")",
         example_, program},
        {{"PKG_CONFIG_PATH", search}});
    expect_runs({program});
  }
}

TEST_F(Packaging, FetchContentBuildsTheLibraryAloneAndOptimised) {
  // A repository of the sources as they are now, which need not be a clone.
  const std::string repository = directory_.path() / "hcasim.git";
  output_of({"git", "init", "--bare", "--initial-branch=main", repository});
  const Arguments git{"git",
                      "-C",
                      kSource,
                      "--git-dir",
                      repository,
                      "--work-tree",
                      kSource,
                      "-c",
                      "user.name=test",
                      "-c",
                      "user.email=test@invalid",
                      "-c",
                      "commit.gpgSign=false"};
  output_of(joined(git, {"add", "--all"}));
  output_of(joined(git, {"commit", "--no-verify", "--message", "Sources"}));

  // ccache knows a compilation by its paths, so the temporary folder goes by one name in every run.
  const fs::path build = kPackagingBuild / "fetched";
  fs::remove(build);
  fs::create_directory(directory_.path() / "build");
  fs::create_directory_symlink(directory_.path() / "build", build);
  configure_consumer(
      build, {"-C", kPackagingBuild / "ccache.cmake", "-DHCASIM_URL=file://" + repository,
              "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_GTest=ON",
              "-DCMAKE_DISABLE_FIND_PACKAGE_benchmark=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_CLI11=ON",
              "-DCMAKE_C_COMPILER=clang", "-DCMAKE_CXX_COMPILER=clang++"});
  const std::string commands = read_file(build / "compile_commands.json");
  EXPECT_THAT(commands, testing::ContainsRegex(" -O2 [^\n]*/unity_mlx5_cxx"));
  EXPECT_THAT(commands, Not(HasSubstr("hcasim-src/tests/")));

  // Any build type takes the place of that -O2. With Clang, this one takes half the time.
  output_of({CMAKE_COMMAND, "-DCMAKE_BUILD_TYPE=None", build});
  compile(build);
  expect_runs({build / "program"});
}

}  // namespace
}  // namespace hcasim::test
