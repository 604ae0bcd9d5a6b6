#include "sim/fabric/link_file.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "sim/base/text.hpp"

namespace hcasim::sim::fabric {
namespace {

std::string links_path(const std::string& fabric_path) { return fabric_path + "/links"; }

}  // namespace

Status LinkFile::create(const std::string& fabric_path, int parent) {
  const std::string path = links_path(fabric_path);
  HCASIM_TRY(file, open_file(path, O_RDWR | O_CREAT | O_EXCL, parent));
  for (const uint64_t byte : {size_t{0}, kTableSize - 1}) {
    if (const int code = allocate_in_file(file.get(), byte, 1)) {
      return file_error("allocate", path, code);
    }
  }
  return {};
}

Result<LinkFile> LinkFile::open(const std::string& fabric_path) {
  const std::string path = links_path(fabric_path);
  HCASIM_TRY(file, open_file(path, O_RDWR));
  struct stat status {};
  if (fstat(file.get(), &status) != 0) return file_error("examine", path);
  if (static_cast<size_t>(status.st_size) < kTableSize) {
    return Error{EBADMSG, text("{} is damaged", path)};
  }
  auto table = Mapping::of(file.get(), 0, kTableSize);
  if (!table) return file_error("map", path, table.error().code);
  madvise(table->data(), kTableSize, MADV_DONTFORK);
  return LinkFile(std::move(file), path, std::move(*table));
}

Status LinkFile::allocate(uint64_t offset, uint64_t size) {
  const int code = allocate_in_file(descriptor(), offset, size);
  return code == 0 ? Status{} : file_error("allocate", path_, code);
}

Result<Mapping> LinkFile::map(uint64_t offset, size_t size) {
  return map_part(descriptor(), path_, offset, size, MAP_POPULATE);
}

bool LinkFile::read(uint64_t offset, std::span<std::byte> bytes) {
  return pread(descriptor(), bytes.data(), bytes.size(), static_cast<off_t>(offset)) ==
         std::ssize(bytes);
}

bool LinkFile::write(uint64_t offset, std::span<const std::byte> bytes) {
  return pwrite(descriptor(), bytes.data(), bytes.size(), static_cast<off_t>(offset)) ==
         std::ssize(bytes);
}

uint64_t LinkFile::size() {
  struct stat status {};
  return fstat(descriptor(), &status) == 0 ? status.st_size : UINT64_MAX;
}

uint64_t LinkFile::free_bytes() {
  struct statvfs space {};
  return fstatvfs(descriptor(), &space) == 0 ? space.f_bavail * space.f_frsize : 0;
}

int LinkFile::descriptor() {
  if (const int number = file_.get(); number >= 0) return number;
  if (auto file = open_file(path_, O_RDWR)) file_ = KeptDescriptor(std::move(*file));
  return file_.get();
}

}  // namespace hcasim::sim::fabric
