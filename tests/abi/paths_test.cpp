// Each of libc's ways to a path, in a program that links the library.

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <climits>

#include <gmock/gmock.h>

#include "tests/process/temp_dir.hpp"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

// What programs built for glibc before 2.33 call. Today's headers no longer declare them.
extern "C" {
int __xstat(int, const char*, struct stat*);
int __lxstat(int, const char*, struct stat*);
int __fxstat(int, int, struct stat*);
int __fxstatat(int, int, const char*, struct stat*, int);
int __xstat64(int, const char*, struct stat64*);
int __lxstat64(int, const char*, struct stat64*);
int __fxstat64(int, int, struct stat64*);
int __fxstatat64(int, int, const char*, struct stat64*, int);
}

/// Expects `call` to return -1 with errno `code`.
#define EXPECT_FAILS(call, code) EXPECT_EQ((call) == -1 ? errno : 0, code)

namespace hcasim::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsSupersetOf;
using Names = std::vector<std::string>;

constexpr const char* kAdapter = "/sys/class/infiniband/mlx5_0";
constexpr const char* kRealAdapter = "/sys/devices/pcica51:c0/ca51:c0:00.0/infiniband/mlx5_0";
constexpr const char* kAttribute = "/sys/class/infiniband/mlx5_0/hca_type";
constexpr const char* kValue = "MT4123\n";
constexpr const char* kNode = "/dev/infiniband/uverbs1";

class Paths : public testing::Test {
 protected:
  static void SetUpTestSuite() { setenv("HCASIM_DEVICES", "connectx6,connectx3", 1); }
  void TearDown() override { EXPECT_EQ(chdir("/"), 0); }
};

std::string contents(int descriptor) {
  std::array<char, 256> bytes{};
  const ssize_t size = read(descriptor, bytes.data(), bytes.size());
  close(descriptor);
  return {bytes.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

std::string contents(FILE* stream) {
  if (stream == nullptr) return "";
  std::string bytes = contents(dup(fileno(stream)));
  fclose(stream);
  return bytes;
}

std::string take(char* allocated) {
  std::string copy = allocated != nullptr ? allocated : "";
  free(allocated);
  return copy;
}

template <class Read>
Names names_in(DIR* stream, Read read) {
  Names names;
  if (stream == nullptr) return names;
  while (const auto* entry = read(stream)) names.emplace_back(entry->d_name);
  closedir(stream);
  return names;
}

template <class Entry>
Names scanned(int count, Entry**& entries) {
  Names names;
  for (int i = 0; i < count; ++i) {
    names.emplace_back(entries[i]->d_name);
    free(entries[i]);
  }
  if (count >= 0) free(static_cast<void*>(entries));
  return names;
}

/// Whether a call of the stat family succeeded and showed kNode. Clears `status` for the next.
template <class Stat>
bool shows_node(int result, Stat& status) {
  const Stat seen = std::exchange(status, {});
  return result == 0 && S_ISCHR(seen.st_mode) && seen.st_rdev == makedev(231, 193);
}

bool shows_node(int result, struct statx& status) {
  const struct statx seen = std::exchange(status, {});
  return result == 0 && S_ISCHR(seen.stx_mode) && seen.stx_rdev_major == 231 &&
         seen.stx_rdev_minor == 193;
}

TEST_F(Paths, EveryOpenReadsAnAttribute) {
  EXPECT_EQ(contents(open(kAttribute, O_RDONLY)), kValue);
  EXPECT_EQ(contents(open64(kAttribute, O_RDONLY)), kValue);
  EXPECT_EQ(contents(openat(AT_FDCWD, kAttribute, O_RDONLY)), kValue);
  EXPECT_EQ(contents(openat64(-1, kAttribute, O_RDONLY)), kValue);
  EXPECT_EQ(contents(fopen(kAttribute, "r")), kValue);
  EXPECT_EQ(contents(fopen64(kAttribute, "re")), kValue);
  EXPECT_EQ(contents(freopen(kAttribute, "r", tmpfile())), kValue);
  EXPECT_EQ(contents(freopen64(kAttribute, "r", tmpfile())), kValue);
}

TEST_F(Paths, EveryStatShowsACharacterDevice) {
  struct stat status {};
  struct stat64 status64 {};
  struct statx extended {};
  EXPECT_TRUE(shows_node(stat(kNode, &status), status));
  EXPECT_TRUE(shows_node(lstat(kNode, &status), status));
  EXPECT_TRUE(shows_node(fstatat(AT_FDCWD, kNode, &status, 0), status));
  EXPECT_TRUE(shows_node(stat64(kNode, &status64), status64));
  EXPECT_TRUE(shows_node(lstat64(kNode, &status64), status64));
  EXPECT_TRUE(shows_node(fstatat64(AT_FDCWD, kNode, &status64, 0), status64));
  EXPECT_TRUE(shows_node(__xstat(1, kNode, &status), status));
  EXPECT_TRUE(shows_node(__lxstat(1, kNode, &status), status));
  EXPECT_TRUE(shows_node(__fxstatat(1, AT_FDCWD, kNode, &status, 0), status));
  EXPECT_TRUE(shows_node(__xstat64(1, kNode, &status64), status64));
  EXPECT_TRUE(shows_node(__lxstat64(1, kNode, &status64), status64));
  EXPECT_TRUE(shows_node(__fxstatat64(1, AT_FDCWD, kNode, &status64, 0), status64));
  EXPECT_TRUE(shows_node(statx(AT_FDCWD, kNode, 0, STATX_BASIC_STATS, &extended), extended));
  EXPECT_TRUE(shows_node(stat("/dev/char/231:193", &status), status));
}

TEST_F(Paths, EveryStatShowsAnOpenDevice) {
  FILE* stream = fopen(kNode, "r+");
  ASSERT_NE(stream, nullptr);
  const int device = fileno(stream);
  struct stat status {};
  struct stat64 status64 {};
  struct statx extended {};
  EXPECT_TRUE(shows_node(fstat(device, &status), status));
  EXPECT_TRUE(shows_node(fstat64(device, &status64), status64));
  EXPECT_TRUE(shows_node(fstatat(device, "", &status, AT_EMPTY_PATH), status));
  EXPECT_TRUE(shows_node(__fxstat(1, device, &status), status));
  EXPECT_TRUE(shows_node(__fxstat64(1, device, &status64), status64));
  EXPECT_TRUE(shows_node(statx(device, "", AT_EMPTY_PATH, STATX_TYPE, &extended), extended));
  fclose(stream);
}

TEST_F(Paths, OtherQuestionsAboutAFileAreAnswered) {
  EXPECT_EQ(access(kNode, R_OK | W_OK), 0);
  EXPECT_EQ(eaccess(kAttribute, R_OK), 0);
  EXPECT_EQ(euidaccess(kAttribute, R_OK), 0);
  EXPECT_EQ(faccessat(AT_FDCWD, kAttribute, R_OK, AT_EACCESS), 0);
  EXPECT_GT(pathconf(kAdapter, _PC_NAME_MAX), 0);

  struct statfs volume {};
  struct statfs64 volume64 {};
  struct statvfs posix_volume {};
  struct statvfs64 posix_volume64 {};
  EXPECT_EQ(statfs(kAdapter, &volume), 0);
  EXPECT_EQ(statfs64(kAdapter, &volume64), 0);
  EXPECT_EQ(statvfs(kAdapter, &posix_volume), 0);
  EXPECT_EQ(statvfs64(kAdapter, &posix_volume64), 0);

  EXPECT_GE(listxattr(kAttribute, nullptr, 0), 0);
  EXPECT_GE(llistxattr(kAdapter, nullptr, 0), 0);
  EXPECT_FAILS(getxattr(kAttribute, "security.none", nullptr, 0), ENODATA);
  EXPECT_FAILS(lgetxattr(kAdapter, "security.none", nullptr, 0), ENODATA);
}

TEST_F(Paths, LinksLeadIntoSysDevices) {
  struct stat status {};
  ASSERT_EQ(lstat(kAdapter, &status), 0);
  EXPECT_TRUE(S_ISLNK(status.st_mode));
  ASSERT_EQ(lstat("/sys/class/infiniband/mlx5_0/", &status), 0);
  EXPECT_TRUE(S_ISDIR(status.st_mode));
  EXPECT_FAILS(open(kAdapter, O_RDONLY | O_NOFOLLOW), ELOOP);

  const std::string link = "../../devices/pcica51:c0/ca51:c0:00.0/infiniband/mlx5_0";
  std::array<char, PATH_MAX> name{};
  EXPECT_EQ(readlink(kAdapter, name.data(), name.size()), ssize_t(link.size()));
  EXPECT_EQ(name.data(), link);
  EXPECT_EQ(readlinkat(AT_FDCWD, kAdapter, name.data(), name.size()), ssize_t(link.size()));

  EXPECT_STREQ(realpath(kAdapter, name.data()), kRealAdapter);
  EXPECT_EQ(take(realpath(kAdapter, nullptr)), kRealAdapter);
  EXPECT_EQ(take(canonicalize_file_name("/sys/dev/char/231:193/device")),
            "/sys/devices/pcica51:c0/ca51:c0:01.0");
  EXPECT_EQ(take(realpath("/sys/bus/pci/devices/ca51:c0:01.0/driver", nullptr)),
            "/sys/bus/pci/drivers/mlx4_core");
}

TEST_F(Paths, AnySpellingFindsTheSameFile) {
  for (const char* path : {"//sys/./class/infiniband//mlx5_0/./hca_type",
                           "/../usr/../sys/class/../class/infiniband/mlx5_0/hca_type",
                           "/sys/class/infiniband/mlx5_0/ports/1/../../hca_type",
                           "/sys/class/infiniband/mlx4_0/subsystem/mlx5_0/hca_type",
                           "/sys/class/infiniband_verbs/uverbs0/device/infiniband/mlx5_0/hca_type",
                           "/dev/infiniband/../../sys/class/infiniband/mlx5_0/hca_type"}) {
    EXPECT_EQ(read_file(path), kValue) << path;
  }
}

TEST_F(Paths, DotDotLeadsBackToTheHost) {
  const TempDir directory;
  const std::string file = directory.write("infiniband/uverbs0", "the host's");
  EXPECT_EQ(read_file(file), "the host's");
  EXPECT_EQ(read_file("/dev/infiniband/../.." + file), "the host's");
  EXPECT_EQ(take(realpath("/sys/class/infiniband/mlx5_0/../../../..", nullptr)), "/sys/devices");
  EXPECT_EQ(take(realpath("/dev/infiniband/../..", nullptr)), "/");
}

TEST_F(Paths, MistakesGetLinuxsErrors) {
  EXPECT_FAILS(open("/sys/class/infiniband/mlx5_1/node_guid", O_RDONLY), ENOENT);
  EXPECT_FAILS(open("/sys/class/infiniband/mlx5_1/../mlx5_0", O_RDONLY), ENOENT);
  EXPECT_FAILS(open("/dev/infiniband/uverbs2", O_RDWR), ENOENT);
  EXPECT_FAILS(open("/dev/infiniband/uverbs0/", O_RDONLY), ENOTDIR);
  EXPECT_FAILS(open(kNode, O_RDONLY | O_DIRECTORY), ENOTDIR);
  EXPECT_FAILS(open(kNode, O_RDWR | O_CREAT | O_EXCL, 0600), EEXIST);
  EXPECT_FAILS(access("/sys/class/infiniband/mlx5_0/hca_type/..", F_OK), ENOTDIR);
  EXPECT_FAILS(access(("/dev/infiniband/" + std::string(10'000, 'x')).c_str(), F_OK), ENAMETOOLONG);

  // Rust's standard library finds out whether statx exists in this way.
  const auto lenient_statx = reinterpret_cast<int (*)(int, void*, int, unsigned, void*)>(&statx);
  void* volatile null = nullptr;
  EXPECT_FAILS(lenient_statx(0, null, 0, STATX_ALL, null), EFAULT);
}

TEST_F(Paths, ANameIsTooLongAlsoInADirectoryThatNobodyHasLookedAt) {
  EXPECT_FAILS(access((kAdapter + ('/' + std::string(300, 'x'))).c_str(), F_OK), ENAMETOOLONG);
}

TEST_F(Paths, RelativePathsEnterAndLeaveTheTree) {
  ASSERT_EQ(chdir("/sys"), 0);
  EXPECT_EQ(read_file("class/infiniband/mlx5_0/hca_type"), kValue);

  const int nodes = open("/dev/infiniband", O_RDONLY | O_DIRECTORY);
  struct stat status {};
  EXPECT_TRUE(shows_node(fstatat(nodes, "uverbs1", &status, 0), status));
  EXPECT_EQ(faccessat(nodes, "../null", W_OK, 0), 0);
  ASSERT_EQ(fchdir(nodes), 0);
  EXPECT_TRUE(shows_node(stat("./uverbs1", &status), status));
  close(nodes);
}

TEST_F(Paths, TheWorkingDirectoryHasItsShownName) {
  ASSERT_EQ(chdir(kAdapter), 0);
  std::string exact(strlen(kRealAdapter) + 1, '\0');
  EXPECT_STREQ(getcwd(exact.data(), exact.size()), kRealAdapter);
  EXPECT_EQ(getcwd(exact.data(), exact.size() - 1), nullptr);
  EXPECT_EQ(take(getcwd(nullptr, 0)), kRealAdapter);
  EXPECT_EQ(take(get_current_dir_name()), kRealAdapter);
  EXPECT_EQ(take(realpath(".", nullptr)), kRealAdapter);
  EXPECT_EQ(std::filesystem::read_symlink("/proc/self/cwd"), kRealAdapter);
}

TEST_F(Paths, EveryReaddirShowsOursAmongTheHosts) {
  const auto both = IsSupersetOf({".", "..", "null", "infiniband"});
  EXPECT_THAT(names_in(opendir("/dev"), readdir), both);
  EXPECT_THAT(names_in(opendir("/sys/../dev/"), readdir64), both);
  EXPECT_THAT(names_in(fdopendir(open("/dev", O_RDONLY)), readdir), both);
  ASSERT_EQ(chdir("/dev"), 0);
  EXPECT_THAT(names_in(opendir("."), readdir), both);

  dirent entry{};
  dirent64 entry64{};
  const auto read_into = [](auto read, auto* room) {
    return [=](DIR* stream) {
      auto* result = room;
      return read(stream, room, &result) == 0 ? result : nullptr;
    };
  };
  EXPECT_THAT(names_in(opendir("/dev"), read_into(readdir_r, &entry)), both);
  EXPECT_THAT(names_in(opendir("/dev"), read_into(readdir64_r, &entry64)), both);
}

TEST_F(Paths, AListingCanBeReadAgain) {
  DIR* stream = opendir("/dev/infiniband");
  ASSERT_NE(stream, nullptr);
  EXPECT_STREQ(readdir(stream)->d_name, ".");
  EXPECT_STREQ(readdir(stream)->d_name, "..");
  const long after_dots = telldir(stream);
  while (const dirent* entry = readdir(stream)) EXPECT_EQ(entry->d_type, DT_CHR);
  seekdir(stream, after_dots);
  EXPECT_STREQ(readdir(stream)->d_name, "issm0");
  rewinddir(stream);
  EXPECT_THAT(names_in(stream, readdir), ElementsAre(".", "..", "issm0", "issm1", "rdma_cm",
                                                     "umad0", "umad1", "uverbs0", "uverbs1"));
}

TEST_F(Paths, EveryScandirSeesOurs) {
  dirent** entries = nullptr;
  dirent64** entries64 = nullptr;
  const auto infiniband = [](const dirent* entry) -> int {
    return std::string_view(entry->d_name).starts_with("infiniband");
  };
  const auto backwards = [](const dirent** a, const dirent** b) { return alphasort(b, a); };
  EXPECT_THAT(scanned(scandir("/sys/class", &entries, infiniband, backwards), entries),
              ElementsAre("infiniband_verbs", "infiniband_mad", "infiniband"));
  EXPECT_THAT(
      scanned(scandir64("/sys/class/infiniband", &entries64, nullptr, alphasort64), entries64),
      ElementsAre(".", "..", "mlx4_0", "mlx5_0"));

  const int sys = open("/sys", O_RDONLY);
  EXPECT_THAT(scanned(scandirat(sys, "class/infiniband", &entries, nullptr, nullptr), entries),
              Contains("mlx5_0"));
  EXPECT_THAT(scanned(scandirat64(sys, "class", &entries64, nullptr, nullptr), entries64),
              Contains("infiniband"));
  close(sys);
}

TEST_F(Paths, GlobMatchesOurs) {
  glob_t found{};
  ASSERT_EQ(glob("/sys/class/infini*/mlx?_*/ports/*/lid", 0, nullptr, &found), 0);
  EXPECT_THAT(Names(found.gl_pathv, found.gl_pathv + found.gl_pathc),
              ElementsAre("/sys/class/infiniband/mlx4_0/ports/1/lid",
                          "/sys/class/infiniband/mlx5_0/ports/1/lid"));
  EXPECT_EQ(found.gl_flags & GLOB_ALTDIRFUNC, 0);
  globfree(&found);

  glob64_t found64{};
  ASSERT_EQ(glob64("/dev/infiniband/uv*", 0, nullptr, &found64), 0);
  EXPECT_EQ(found64.gl_pathc, 2U);
  globfree64(&found64);
}

TEST_F(Paths, NothingCanBeChanged) {
  const TempDir outside;
  const std::string other = outside.write("file", "x");
  ASSERT_EQ(chdir(kAdapter), 0);

  EXPECT_FAILS(open("hca_type", O_WRONLY), EACCES);
  EXPECT_FAILS(open("hca_type", O_RDONLY | O_TRUNC), EACCES);
  EXPECT_FAILS(creat("new", 0600), EACCES);
  EXPECT_FAILS(creat64("hca_type", 0600), EACCES);
  EXPECT_EQ(fopen("hca_type", "a"), nullptr);
  EXPECT_FAILS(truncate("hca_type", 0), EPERM);
  EXPECT_FAILS(truncate64("hca_type", 0), EPERM);
  EXPECT_FAILS(chmod("hca_type", 0), EPERM);
  EXPECT_FAILS(fchmodat(AT_FDCWD, "hca_type", 0, 0), EPERM);
  EXPECT_FAILS(unlink("hca_type"), EPERM);
  EXPECT_FAILS(unlink("new"), ENOENT);
  EXPECT_FAILS(unlinkat(AT_FDCWD, "hca_type", 0), EPERM);
  EXPECT_FAILS(remove("hca_type"), EPERM);
  EXPECT_FAILS(rmdir("ports/1/gid_attrs/ndevs"), EPERM);
  EXPECT_FAILS(mkdir("new", 0700), EPERM);
  EXPECT_FAILS(mkdirat(AT_FDCWD, "new", 0700), EPERM);
  EXPECT_FAILS(symlink("x", "new"), EPERM);
  EXPECT_FAILS(symlinkat("x", AT_FDCWD, "new"), EPERM);
  EXPECT_FAILS(link("hca_type", "new"), EPERM);
  EXPECT_FAILS(linkat(AT_FDCWD, other.c_str(), AT_FDCWD, "new", 0), EPERM);
  EXPECT_FAILS(rename("hca_type", "new"), EPERM);
  EXPECT_FAILS(renameat(AT_FDCWD, other.c_str(), AT_FDCWD, "hca_type"), EPERM);
  EXPECT_FAILS(renameat2(AT_FDCWD, "hca_type", AT_FDCWD, other.c_str(), 0), EPERM);
  EXPECT_EQ(read_file(kAttribute), kValue);
}

TEST_F(Paths, SuccessKeepsErrno) {
  errno = EDOM;
  for (const char* path : {"/etc/passwd", "infiniband/..", kAttribute, kNode, "/dev", "."}) {
    if (access(path, F_OK) != 0) errno = EDOM;
    EXPECT_EQ(errno, EDOM) << path;
  }
  close(open(kNode, O_RDWR));
  EXPECT_EQ(errno, EDOM);
}

TEST_F(Paths, TheHostsFilesGetTheModeAskedFor) {
  const TempDir directory;
  const std::string path = directory.path() / "file";
  const mode_t mask = umask(0);
  close(open(path.c_str(), O_WRONLY | O_CREAT, 0641));
  umask(mask);
  EXPECT_EQ(std::filesystem::status(path).permissions(), std::filesystem::perms(0641));
}

}  // namespace
}  // namespace hcasim::test
