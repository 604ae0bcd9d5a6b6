#include "cli/program.hpp"

#include <elf.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <tuple>

#include "abi/config/go_note.hpp"
#include "abi/config/user_text.hpp"
#include "sim/base/descriptor.hpp"
#include "sim/base/text.hpp"

namespace hcasim::cli {
namespace {

namespace fs = std::filesystem;

/// Linux's limits for scripts.
constexpr int kMaxInterpreters = 4;
constexpr size_t kMaxFirstLine = 256;

bool is_program(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
}

fs::path search_path(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  const char* variable = std::getenv("PATH");
  const std::string directories = variable != nullptr ? variable : "/bin:/usr/bin";
  for (size_t start = 0; start <= directories.size();) {
    const size_t end = std::min(directories.find(':', start), directories.size());
    fs::path candidate = fs::path(directories.substr(start, end - start)) / name;
    if (is_program(candidate)) return candidate;
    start = end + 1;
  }
  return {};
}

/// Padded with zeros where the file ends or cannot be read.
std::string read_at(const fs::path& path, uint64_t offset, size_t size) {
  std::string bytes(size, '\0');
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file) std::ignore = pread(file.get(), bytes.data(), size, static_cast<off_t>(offset));
  return bytes;
}

template <class Record>
Record read_record(const fs::path& path, uint64_t offset) {
  Record record{};
  std::memcpy(&record, read_at(path, offset, sizeof(record)).data(), sizeof(record));
  return record;
}

/// The binary that runs when `path` is started.
fs::path follow_interpreters(fs::path path) {
  for (int i = 0; i < kMaxInterpreters && is_program(path); ++i) {
    const std::string start = read_at(path, 0, kMaxFirstLine);
    if (!start.starts_with("#!")) break;
    const std::string line = start.substr(2, start.find_first_of({'\n', '\0'}) - 2);
    const std::vector<std::string_view> words = abi::split(line, " \t");
    if (words.empty()) break;
    path = words.front();
  }
  return path;
}

/// The start of each segment of that type, one after the other.
std::string segments_of(const fs::path& path, uint32_t type) {
  constexpr uint64_t kLongestStart = 4096;
  const auto header = read_record<Elf64_Ehdr>(path, 0);
  std::string bytes;
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return bytes;
  for (uint64_t i = 0; i < header.e_phnum; ++i) {
    const auto segment = read_record<Elf64_Phdr>(path, header.e_phoff + i * header.e_phentsize);
    if (segment.p_type != type) continue;
    bytes += read_at(path, segment.p_offset, std::min(segment.p_filesz, kLongestStart));
  }
  return bytes;
}

/// The dynamic loader that a binary names, or nothing.
fs::path loader_of(const fs::path& path) {
  const std::string name = segments_of(path, PT_INTERP);
  return name.substr(0, name.find('\0'));
}

/// The loader ignores LD_PRELOAD in a program that gains rights.
const char* privilege_obstacle(const fs::path& path) {
  struct stat file {};
  struct statvfs volume {};
  if (stat(path.c_str(), &file) != 0 || statvfs(path.c_str(), &volume) != 0) return nullptr;
  if ((volume.f_flag & ST_NOSUID) != 0 || prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)
    return nullptr;

  if ((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid()) return "is setuid";
  if ((file.st_mode & S_ISGID) != 0 && file.st_gid != getgid()) return "is setgid";
  const bool capable = getxattr(path.c_str(), "security.capability", nullptr, 0) > 0;
  return capable && getuid() != 0 ? "has file capabilities" : nullptr;
}

const char* format_obstacle(const fs::path& path) {
  const fs::path launcher = "/proc/self/exe";
  const auto header = read_record<Elf64_Ehdr>(path, 0);
  const auto ours = read_record<Elf64_Ehdr>(launcher, 0);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return nullptr;
  if (header.e_machine != ours.e_machine || header.e_ident[EI_CLASS] != ours.e_ident[EI_CLASS]) {
    return "is built for another architecture";
  }
  const fs::path loader = loader_of(path);
  if (loader.filename().string().starts_with("ld-musl")) return "is built for musl, not glibc";
  // The loader names no loader either, and can be run as a program.
  std::error_code ignored;
  const bool is_static = loader.empty() && !fs::equivalent(path, loader_of(launcher), ignored);
  return is_static ? "is statically linked" : nullptr;
}

}  // namespace

Status check_can_be_served(const std::string& name) {
  const fs::path binary = follow_interpreters(search_path(name));
  if (!is_program(binary)) return {};
  const char* obstacle = privilege_obstacle(binary);
  if (obstacle == nullptr) obstacle = format_obstacle(binary);
  if (obstacle == nullptr) return {};
  const bool is_static_go =
      loader_of(binary).empty() && abi::has_go_note(segments_of(binary, PT_NOTE));
  const char* const advice = is_static_go ? "a Go program must call the shared libibverbs through "
                                            "cgo, and be built with CGO_ENABLED=1; "
                                          : "";
  return Error{ENOEXEC, text("{} {}, so it cannot load hcasim and would see no simulated device; "
                             "{}to run it all the same, put 'env' before it",
                             abi::in_quotes(binary.string()), obstacle, advice)};
}

}  // namespace hcasim::cli
