#include "sim/fabric/files.hpp"

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sim/base/text.hpp"
#include "sim/fabric/obstacle.hpp"

namespace hcasim::sim::fabric {

Error file_error(std::string_view action, std::string_view path, int code) {
  return {code, text("cannot {} {}: {}", action, path, explain_shortage(code))};
}

Result<Descriptor> open_file(const std::string& path, int flags, int parent) {
  const int number = openat(parent, path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW, 0600);
  if (number < 0) return file_error("open", path);
  return Descriptor(number);
}

Result<Mapping> map_part(int descriptor, std::string_view path, uint64_t offset, size_t size,
                         int flags) {
  if (const int code = allocate_in_file(descriptor, offset, size))
    return file_error("allocate", path, code);
  auto mapping = Mapping::of(descriptor, offset, size, flags);
  if (!mapping) return file_error("map", path, mapping.error().code);
  madvise(mapping->data(), size, MADV_DONTFORK);
  return mapping;
}

Result<Mapping> map_new_file(const std::string& path, size_t size, int parent) {
  HCASIM_TRY(file, open_file(path, O_RDWR | O_CREAT | O_EXCL, parent));
  auto mapping = map_part(file.get(), path, 0, size);
  if (!mapping) unlinkat(parent, path.c_str(), 0);
  return mapping;
}

Result<Mapping> map_file(int descriptor, std::string_view path, size_t least, size_t most) {
  struct stat status {};
  if (fstat(descriptor, &status) != 0) return file_error("examine", path);
  const auto size = static_cast<size_t>(status.st_size);
  if (size < least || size > most) {
    return Error{EBADMSG, text("{} is damaged: it has {} bytes", path, size)};
  }
  return map_part(descriptor, path, 0, size);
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
