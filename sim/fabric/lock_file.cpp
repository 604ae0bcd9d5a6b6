#include "sim/fabric/lock_file.hpp"

#include <sys/stat.h>

namespace hcasim::sim::fabric {
namespace {

constexpr off_t kToTheEnd = 0;

struct flock byte_range(short type, off_t start, off_t length = 1) {
  struct flock range {};
  range.l_type = type;
  range.l_whence = SEEK_SET;
  range.l_start = start;
  range.l_len = length;
  return range;
}

bool set_lock(int descriptor, struct flock range) {
  return fcntl(descriptor, F_OFD_SETLK, &range) == 0;
}

/// Programs take low numbers for granted, as in dup2(log, 3).
Descriptor out_of_the_way(Descriptor file) {
  for (const int lowest : {700, 100, 10}) {
    const int moved = fcntl(file.get(), F_DUPFD_CLOEXEC, lowest);
    if (moved >= 0) return Descriptor(moved);
  }
  return file;
}

}  // namespace

bool is_locked_by_another(int descriptor, off_t byte) {
  struct flock range = byte_range(F_WRLCK, byte);
  return fcntl(descriptor, F_OFD_GETLK, &range) != 0 || range.l_type != F_UNLCK;
}

LockFile::LockFile(Descriptor file, std::string path)
    : file_(out_of_the_way(std::move(file))), path_(std::move(path)) {
  struct stat status {};
  fstat(file_.get(), &status);
  device_ = status.st_dev;
  inode_ = status.st_ino;
}

Status LockFile::lock(off_t byte) {
  if (!set_lock(descriptor(), byte_range(F_RDLCK, byte))) return file_error("lock", path_);
  return {};
}

Status LockFile::lock_alone(off_t start, off_t length) {
  if (set_lock(descriptor(), byte_range(F_WRLCK, start, length))) return {};
  return errno == EAGAIN || errno == EACCES ? Error{EADDRINUSE} : file_error("lock", path_);
}

off_t LockFile::length_of_others(off_t byte) {
  struct flock range = byte_range(F_WRLCK, byte);
  return fcntl(descriptor(), F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK ? range.l_len : 0;
}

void LockFile::unlock(off_t start, off_t length) {
  set_lock(descriptor(), byte_range(F_UNLCK, start, length));
}

bool LockFile::is_locked_by_another(off_t byte) {
  return fabric::is_locked_by_another(descriptor(), byte);
}

void LockFile::unlock_all() { set_lock(descriptor(), byte_range(F_UNLCK, 0, kToTheEnd)); }

void LockFile::close() noexcept {
  if (!is_our_file(file_.get())) file_.release();
  file_ = Descriptor();
}

bool LockFile::is_our_file(int descriptor) const {
  struct stat status {};
  return descriptor >= 0 && fstat(descriptor, &status) == 0 && status.st_dev == device_ &&
         status.st_ino == inode_;
}

int LockFile::descriptor() {
  if (!is_our_file(file_.get())) {
    file_.release();  // The number is the program's now.
    if (auto file = open_file(path_, O_RDWR)) file_ = out_of_the_way(std::move(*file));
  }
  return file_.get();
}

}  // namespace hcasim::sim::fabric
