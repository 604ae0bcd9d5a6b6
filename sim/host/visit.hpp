#pragma once

#include <functional>
#include <span>

#include "sim/base/bytes.hpp"
#include "sim/host/exposure.hpp"

namespace hcasim::sim {

/// One piece of work in the memory of another process: any number of reads, and then one write.
/// That process may resume or end at any moment, and this one may stop. So what the reads have
/// given holds only if the write succeeds.
class Visit {
 public:
  enum class Obstacle : uint8_t {
    None,
    /// Either may also mean that it has gone.
    IsRunning,
    Unseen,
    NoRight,
    /// Its device, or another visitor, is in the middle of something.
    Busy,
  };

  /// `is_alive` says whether a member lives.
  Visit(Exposure& own, uint32_t member, ExhibitName subject, bool is_atomic,
        const std::function<bool(uint32_t)>& is_alive);
  ~Visit();
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;

  /// None, IsRunning or Unseen.
  static Obstacle look_at(const Exposure& own, uint32_t member);
  /// The rest is for a visit that has none.
  Obstacle obstacle() const { return obstacle_; }

  bool read(std::span<std::byte> to, uintptr_t from);
  template <class T>
  bool read(T& to, const void* from) {
    return read(std::as_writable_bytes(std::span(&to, 1)), reinterpret_cast<uintptr_t>(from));
  }
  /// Returns the address of the view, or 0.
  template <class View>
  uintptr_t find(ExhibitName name, View& view) {
    const uintptr_t entry = find_entry(name);
    const uintptr_t address = entry + offsetof(typename Exhibit<View>::Shown, view);
    return entry != 0 && read(view, reinterpret_cast<const void*>(address)) ? address : 0;
  }

  /// Writes `data`, its last word last, and then `state`. If that fails, `state` has not been
  /// written, and some of `data` only if its pages are protected. A kill can come between the two.
  bool commit(uintptr_t data_at, Bytes data, uintptr_t state_at, Bytes state);
  bool was_called_off() const { return own_.desk().targets[0].address == 0; }

 private:
  Obstacle enter(uint32_t member, ExhibitName subject, bool is_atomic);
  bool take_pass();
  uintptr_t find_entry(ExhibitName name);

  Exposure& own_;
  pid_t thread_ = 0;
  uintptr_t door_ = 0;
  VisitBoard::Pass pass_{};
  /// Of the last read.
  long error_ = 0;
  Obstacle obstacle_;
};

}  // namespace hcasim::sim
