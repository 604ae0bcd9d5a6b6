#include "sim/fabric/files.hpp"

#include <dirent.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

#include <boost/interprocess/mapped_region.hpp>

#include "sim/base/text.hpp"

namespace hcasim::sim::fabric {
namespace {

namespace ipc = boost::interprocess;

/// Boost's MemoryMappable, for a file that is already open.
struct OpenFile {
  int descriptor;
  ipc::mapping_handle_t get_mapping_handle() const { return {descriptor, false}; }
};

/// Growing a file past the limit would raise SIGXFSZ in the program.
bool exceeds_file_size_limit(size_t size) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur;
}

}  // namespace

Error file_error(std::string_view action, std::string_view path, int code) {
  std::string cause = std::generic_category().message(code);
  if (code == ENOSPC) cause = "shared memory is full; free some or enlarge it (Docker: --shm-size)";
  if (code == EFBIG) cause = "the limit on the size of a file (ulimit -f) is too low";
  return {code, text("cannot {} {}: {}", action, path, cause)};
}

Result<Descriptor> open_file(const std::string& path, int flags, int parent) {
  const int number = openat(parent, path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW, 0600);
  if (number < 0) return file_error("open", path);
  return Descriptor(number);
}

Mapping::Mapping() = default;
Mapping::Mapping(Mapping&&) noexcept = default;
Mapping& Mapping::operator=(Mapping&&) noexcept = default;
Mapping::~Mapping() = default;

Result<Mapping> Mapping::create(const std::string& path, size_t size, int parent) {
  if (exceeds_file_size_limit(size)) return file_error("create", path, EFBIG);
  HCASIM_TRY(file, open_file(path, O_RDWR | O_CREAT | O_EXCL, parent));
  auto mapping = allocate_and_map(file.get(), path, size);
  if (!mapping) unlinkat(parent, path.c_str(), 0);
  return mapping;
}

Result<Mapping> Mapping::of(int descriptor, std::string_view path, size_t least, size_t most) {
  struct stat status {};
  if (fstat(descriptor, &status) != 0) return file_error("examine", path);
  const auto size = static_cast<size_t>(status.st_size);
  if (size < least || size > most) {
    return Error{EBADMSG, text("{} is damaged: it has {} bytes", path, size)};
  }
  return allocate_and_map(descriptor, path, size);
}

Result<Mapping> Mapping::allocate_and_map(int descriptor, std::string_view path, size_t size) {
  int code = EINTR;
  while (code == EINTR) code = posix_fallocate(descriptor, 0, static_cast<off_t>(size));
  if (code != 0) return file_error("allocate", path, code);

  Mapping mapping;
  try {
    mapping.region_ = std::make_unique<ipc::mapped_region>(OpenFile{descriptor}, ipc::read_write, 0,
                                                           size, nullptr, MAP_POPULATE);
  } catch (const ipc::interprocess_exception& failure) {
    return file_error("map", path, failure.get_native_error() ? failure.get_native_error() : EIO);
  }
  mapping.bytes_ = {static_cast<std::byte*>(mapping.region_->get_address()), size};
  madvise(mapping.bytes_.data(), size, MADV_DONTFORK);
  return mapping;
}

Result<std::vector<std::string>> list_directory(const std::string& path, int parent) {
  HCASIM_TRY(directory, open_file(path, O_RDONLY | O_DIRECTORY, parent));
  const std::unique_ptr<DIR, void (*)(DIR*)> stream(fdopendir(directory.get()),
                                                    [](DIR* open) { closedir(open); });
  if (!stream) return file_error("list", path);
  directory.release();

  std::vector<std::string> names;
  while (const dirent* entry = readdir(stream.get())) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  return names;
}

void remove_tree(const std::string& path, int parent) {
  if (unlinkat(parent, path.c_str(), 0) == 0 || errno == ENOENT) return;
  if (const auto names = list_directory(path, parent)) {
    fchmodat(parent, path.c_str(), S_IRWXU, 0);
    for (const std::string& name : *names) remove_tree(text("{}/{}", path, name), parent);
  }
  unlinkat(parent, path.c_str(), AT_REMOVEDIR);
}

}  // namespace hcasim::sim::fabric
