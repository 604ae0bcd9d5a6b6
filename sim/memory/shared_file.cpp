#include "sim/memory/shared_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

namespace hcasim::sim {

Result<SharedFile> SharedFile::create(const char* label) {
  Descriptor descriptor(memfd_create(label, MFD_CLOEXEC));
  if (!descriptor) return Error{errno, "cannot create shared memory"};
  return SharedFile(std::move(descriptor));
}

Status SharedFile::grow_to(uint64_t size) {
  if (size <= size_) return {};
  // Going past this limit would kill the process with SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    return Error{ENOMEM, "shared memory would exceed the file size limit (ulimit -f)"};
  }
  // Unlike ftruncate, this cannot undo what a forked child has added.
  int error = EINTR;
  while (error == EINTR) error = posix_fallocate(descriptor(), static_cast<off_t>(size - 1), 1);
  if (error != 0) return Error{ENOMEM, "cannot grow shared memory"};
  size_ = size;
  return {};
}

Result<Mapping> SharedFile::map(uint64_t offset, size_t size) {
  HCASIM_CHECK(grow_to(offset + size));
  try {
    return Mapping(*this, boost::interprocess::read_write, static_cast<off_t>(offset), size);
  } catch (const boost::interprocess::interprocess_exception& failure) {
    return Error{ENOMEM, failure.what()};
  }
}

void SharedFile::discard(uint64_t offset, size_t size) {
  fallocate(descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
            static_cast<off_t>(size));
}

}  // namespace hcasim::sim
