#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "sim/adapter.hpp"
#include "sim/base/hook.hpp"

namespace hcasim::sim {

class Cq;
class Qp;

/// A queue whose doorbell is on a UAR.
class UarUser : public ListHook<UarUser> {
 private:
  friend class Uar;
  /// The doorbell at which the queue's state was last read.
  uint64_t checked_at_ = 0;
};

/// The doorbell registers of a user access region.
///
/// They are plain memory, so a store can overwrite one that we have not seen. What is never lost
/// is that the page was written. So the queue that a value names is served first, and the page's
/// other queues are then swept, a few at a time, by what they hold in their own memory.
class Uar : public ListHook<Uar> {
 public:
  explicit Uar(Adapter& adapter) : adapter_(adapter) {}

  /// What commands know it by.
  uint32_t page = 0;

  /// Each is 8 aligned bytes that the program stores to.
  void add_send_register(std::byte* address);
  void add_arm_register(std::byte* address);
  /// A send register of a non-cached page, which takes no BlueFlame copy.
  void add_plain_register(std::byte* address);

  void attach(Qp& qp);
  void detach(Qp& qp);
  void attach(Cq& cq);
  void detach(Cq& cq);

  /// Each returns whether there was anything to do.
  bool poll();
  bool sweep();
  /// A send register may have been overwritten with a value that names no QP, even with zero.
  void assume_rung();
  /// Whether every send doorbell so far has been followed up.
  bool is_quiet() const;

 private:
  struct Users {
    std::vector<uint64_t*> registers;
    List<UarUser> queues;
    size_t count = 0;
    size_t left_to_sweep = 0;
    uint64_t doorbells = 0;
    uint64_t swept_in_vain = 0;
    uint64_t quiet_steps = 0;
    uint64_t steps_held_back = 0;

    /// Takes the values out of the registers. `find_and_serve` returns the queue that it served.
    template <class Value, class Serve>
    bool poll(Serve find_and_serve);
    /// `serve` returns whether the queue had news.
    template <class Serve>
    bool sweep(Serve serve);
  };

  void add(Users& users, UarUser& user);
  void remove(Users& users, UarUser& user);
  Qp* ring(const Doorbell& doorbell);
  Cq* arm(const ArmDoorbell& doorbell);
  void check_plain_registers();

  Adapter& adapter_;
  Users qps_;
  Users cqs_;
  Qp* last_rung_ = nullptr;
  std::vector<uint64_t*> plain_registers_;
};

}  // namespace hcasim::sim
