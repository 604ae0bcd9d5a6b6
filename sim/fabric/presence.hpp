#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "sim/fabric/files.hpp"
#include "sim/fabric/lock_file.hpp"

namespace hcasim::sim::fabric {

/// Keeps a fabric's files in being: the first process to come makes them and the last to go
/// removes them. No step waits for another process, and any step may be a process's last.
///
/// The files lie in ROOT/hcasim-UID/NAME/INSTANCE. Each life of a fabric has a random INSTANCE, so
/// a process that resumes a removal long after it began cannot harm a successor. Every version of
/// hcasim must keep to this protocol, since each removes what the others left.
class Presence {
 public:
  /// The bytes of `locks()` from this one on are free for other uses.
  static constexpr off_t kFirstFreeByte = 1;

  /// Puts the first files into a new fabric, before anybody can enter it.
  using Furnish = std::function<Status(const std::string& path, int parent)>;

  /// Also removes this user's fabrics that nobody is in.
  static Result<Presence> enter(const std::string& root, std::string_view name,
                                const Furnish& furnish);

  Presence(std::string root, std::string directory, Mapping gate, LockFile locks);

  const std::string& directory() const { return directory_; }
  LockFile& locks() { return locks_; }

  /// Drops all of `locks()`, and removes this user's fabrics that nobody is in.
  void leave();

 private:
  std::string root_;
  std::string directory_;
  /// Keeps the description behind `locks_` open.
  Mapping gate_;
  LockFile locks_;
};

}  // namespace hcasim::sim::fabric
