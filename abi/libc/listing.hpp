#pragma once

#include <dirent.h>

#include <atomic>
#include <string_view>
#include <vector>

namespace hcasim::abi {

/// What we show for an open directory in place of its real entries. Few need one: chiefly
/// the host's directories that have our mounts in them.
class Listing {
 public:
  /// The name of the directory at `path` if it needs a listing, or else nothing. `path` is relative
  /// to `directory`, and already routed. Takes no lock and keeps errno.
  static std::string_view needed_for(int directory, const char* path) noexcept;

  /// Gives `stream`, which is open on the directory `name`, a listing. Keeps errno.
  static void attach(DIR* stream, std::string_view name) noexcept;
  /// Takes no lock.
  static Listing* of(DIR* stream) noexcept;
  void detach() noexcept { stream_ = nullptr; }

  /// Null at the end.
  dirent64* read() noexcept;
  long position() const { return static_cast<long>(position_); }
  void seek(long position) { position_ = static_cast<size_t>(position); }
  /// Reads the directory anew.
  void rewind() noexcept;

 private:
  void fill();

  /// Null while this listing waits to be used again. None is ever freed.
  std::atomic<DIR*> stream_{nullptr};
  Listing* next_ = nullptr;
  std::string_view name_;
  std::vector<dirent64> entries_;
  size_t position_ = 0;
};

}  // namespace hcasim::abi
