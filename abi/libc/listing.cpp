#include "abi/libc/listing.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <memory>
#include <string>

#include "abi/libc/path_filter.hpp"
#include "abi/process/ample_stack.hpp"
#include "abi/process/next.hpp"
#include "abi/process/process.hpp"
#include "abi/sysfs/mounts.hpp"
#include "abi/sysfs/tree.hpp"

namespace hcasim::abi {
namespace {

constinit std::atomic<Listing*> listings{nullptr};

struct CloseDirectory {
  void operator()(DIR* stream) const { closedir(stream); }
};

/// Appends the entries of `stream`, the directory `name`, that are simulated or that are not.
void append_entries(std::vector<dirent64>& entries, DIR* stream, std::string_view name,
                    bool simulated) {
  while (const dirent64* entry = HCASIM_NEXT(readdir64)(stream)) {
    const std::string path = std::string(name) + '/' + entry->d_name;
    if (is_simulated(path) != simulated || path == known_tree_root()) continue;
    dirent64& copy = entries.emplace_back();
    // The record ends with its name, short of the end of the type.
    std::memcpy(&copy, entry, offsetof(dirent64, d_name) + std::strlen(entry->d_name));
    if (name == kNodeDirectory && copy.d_type == DT_REG) copy.d_type = DT_CHR;
  }
}

/// A lasting copy of `path` if that holds no mount but still needs a listing.
std::string_view special_directory(std::string_view path) {
  const std::string_view root = known_tree_root();
  const std::array special{
      // For the type of its entries.
      kNodeDirectory,
      // libibverbs lists devices in the order of this one, which tmpfs does not promise.
      std::string_view("/sys/class/infiniband_verbs"),
      // A walk of all /dev would otherwise enter the tree by its real name, and not find the way
      // back.
      root.substr(0, root.rfind('/')),
  };
  const auto* found = std::find(special.begin(), special.end(), path);
  return found != special.end() ? *found : "";
}

/// Of `path`, or with none of `directory` itself; 0 if the kernel cannot say. Raw system calls,
/// since libc's are our own hooks, and its fstat has the kernel look up an empty path.
dev_t filesystem_of(int directory, const char* path = nullptr) {
  const int saved_errno = errno;
  struct stat status {};
  path != nullptr ? syscall(SYS_newfstatat, directory, path, &status, 0)
                  : syscall(SYS_fstat, directory, &status);
  errno = saved_errno;
  return status.st_dev;
}

/// Asking for a descriptor's path instead would slow `find` down by a quarter.
bool is_on_a_filesystem_of_ours(int directory) {
  static constexpr std::array kPaths{"/dev", "/dev/shm", "/sys"};
  static constinit std::array<std::atomic<dev_t>, kPaths.size()> known{};
  const dev_t filesystem = filesystem_of(directory);
  for (size_t i = 0; i < kPaths.size(); ++i) {
    if (known[i].load(std::memory_order_relaxed) == 0) {
      known[i].store(filesystem_of(AT_FDCWD, kPaths[i]), std::memory_order_relaxed);
    }
    if (known[i].load(std::memory_order_relaxed) == filesystem) return true;
  }
  return false;
}

}  // namespace

std::string_view Listing::needed_for(int directory, const char* path) noexcept {
  if (is_null_or_empty(path) || ReentrancyGuard::is_held()) return {};
  if (path[0] == '/') {
    const std::string_view name = special_directory(shown_path(path));
    return name.empty() ? StartingPoint().mount_directory_at(path) : name;
  }
  const bool is_start = std::strcmp(path, ".") == 0;
  if (is_start && directory != AT_FDCWD && !is_on_a_filesystem_of_ours(directory)) return {};
  const StartingPoint start(directory);
  const std::string_view name = is_start ? special_directory(start.path()) : "";
  return name.empty() ? start.mount_directory_at(path) : name;
}

void Listing::attach(DIR* stream, std::string_view name) noexcept {
  const ReentrancyGuard reentrancy_guard;
  Listing* listing = listings.load();
  for (; listing != nullptr; listing = listing->next_) {
    DIR* unused = nullptr;
    if (listing->stream_.compare_exchange_strong(unused, stream)) break;
  }
  if (listing == nullptr) {
    listing = new (std::nothrow) Listing;
    if (listing == nullptr) return;
    listing->stream_ = stream;
    while (!listings.compare_exchange_weak(listing->next_, listing)) {
    }
  }
  listing->name_ = name;
  listing->rewind();
}

Listing* Listing::of(DIR* stream) noexcept {
  Listing* listing = stream != nullptr ? listings.load() : nullptr;
  while (listing != nullptr && listing->stream_.load() != stream) listing = listing->next_;
  return listing;
}

dirent64* Listing::read() noexcept {
  if (position_ >= entries_.size()) return nullptr;
  dirent64& entry = entries_[position_++];
  entry.d_off = position();
  return &entry;
}

void Listing::rewind() noexcept {
  const ReentrancyGuard reentrancy_guard;
  entries_.clear();
  position_ = 0;
  try {
    on_ample_stack([this] { fill(); });
  } catch (const std::exception&) {
    // Out of memory: libc reads the real directory.
    HCASIM_NEXT(rewinddir)(stream_);
    detach();
  }
}

void Listing::fill() {
  HCASIM_NEXT(rewinddir)(stream_);
  append_entries(entries_, stream_, name_, false);
  // Whoever shares the descriptor, as Python does, expects to read it again.
  HCASIM_NEXT(rewinddir)(stream_);

  const Result<Tree*> tree = Tree::get();
  if (!tree || !(*tree)->write_all()) return;
  const std::string path = std::string((*tree)->root()).append(name_);
  const std::unique_ptr<DIR, CloseDirectory> ours(opendir(path.c_str()));
  if (ours == nullptr) return;
  const auto host_entries = static_cast<ptrdiff_t>(entries_.size());
  append_entries(entries_, ours.get(), name_, true);
  std::sort(
      entries_.begin() + host_entries, entries_.end(),
      [](const dirent64& a, const dirent64& b) { return strverscmp(a.d_name, b.d_name) < 0; });
}

}  // namespace hcasim::abi
