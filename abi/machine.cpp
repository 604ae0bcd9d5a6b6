#include "abi/machine.hpp"

#include <pthread.h>
#include <sys/sysmacros.h>

#include <cstdlib>
#include <mutex>

#include "abi/adapters.hpp"
#include "abi/libc/process.hpp"
#include "sim/base/text.hpp"

namespace hcasim::abi {
namespace {

constexpr unsigned kFirstUverbsMinor = 192;

/// Forked children keep it. Never destroyed, as hooks run until the process is gone.
const std::string& private_fabric_name() {
  static const auto* const name = new std::string(new_private_fabric_name());
  return *name;
}

bool needs_private_fabric(const Config& config) {
  return config.private_fabric || config.fabric.empty();
}

/// Lets the children of a linked program find its fabric. Done while there is only one thread,
/// since setenv is not safe later. A bad value stays, to be reported if a device is used.
void export_private_fabric() {
  Config config;
  if (!setting_of(kFabricVariable).apply_variable(config)) return;
  if (!setting_of(kPrivateVariable).apply_variable(config)) return;
  if (!needs_private_fabric(config)) return;
  setenv(kFabricVariable, private_fabric_name().c_str(), 1);
  if (config.private_fabric) unsetenv(kPrivateVariable);
}

}  // namespace

/// Holds the process's Machine from first use to exit, across forks.
class MachineSlot {
 public:
  Result<Machine*> get() {
    if (Machine* machine = current_.load()) return machine;
    if (in_borrowed_memory()) return Error{ENODEV, "a child of vfork cannot join the fabric"};

    const OwnWork own_work;
    const std::lock_guard lock(mutex_);
    if (Machine* machine = current_.load()) return machine;
    Result<Machine*> made = make();
    if (made) {
      current_ = *made;
    } else if (!std::exchange(failure_printed_, true)) {
      print_error(made.error().why);
    }
    return made;
  }

  // Without the lock, a child could inherit a membership that is half made.
  void before_fork() { mutex_.lock(); }
  void after_fork_in_parent() { mutex_.unlock(); }

  void after_fork_in_child() {
    if (Machine* machine = current_.exchange(nullptr)) {
      machine->fabric_->abandon();
      inherited_ = machine;
    }
    mutex_.unlock();
  }

  void at_exit() {
    Machine* machine = current_.load();
    if (machine == nullptr || in_borrowed_memory()) return;
    const OwnWork own_work;
    if (const auto stop = machine->at_exit_.load()) {
      stop();
    } else {
      machine->fabric_->leave();
    }
  }

 private:
  Result<Machine*> make() {
    HCASIM_TRY(config, Config::from_environment());
    if (needs_private_fabric(config)) config.fabric = private_fabric_name();
    HCASIM_TRY(fabric, sim::SharedFabric::join(config.fabric));
    HCASIM_TRY(adapters, attach_adapters(config, *fabric));
    if (inherited_ == nullptr) report_missing_addresses(config, adapters);

    auto* machine = new Machine;
    machine->config_ = std::move(config);
    machine->adapters_ = std::move(adapters);
    machine->fabric_ = std::move(fabric);
    machine->inherited_ = inherited_;
    return machine;
  }

  std::mutex mutex_;
  std::atomic<Machine*> current_{nullptr};
  Machine* inherited_ = nullptr;
  bool failure_printed_ = false;
};

namespace {

constinit MachineSlot slot;

[[gnu::constructor]] void on_load() {
  const OwnWork own_work;
  pthread_atfork([] { slot.before_fork(); }, [] { slot.after_fork_in_parent(); },
                 [] { slot.after_fork_in_child(); });
  export_private_fabric();
}

// Unlike an atexit handler, this follows the program's own, which may still use a device.
[[gnu::destructor]] void on_unload() { slot.at_exit(); }

}  // namespace

Result<Machine*> Machine::get() { return slot.get(); }

dev_t uverbs_device_number(size_t index) {
  return makedev(kUverbsMajor, kFirstUverbsMinor + index);
}

}  // namespace hcasim::abi
