#include "abi/runtime/machine.hpp"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "abi/config/adapters.hpp"
#include "abi/process/ample_stack.hpp"
#include "abi/process/ending.hpp"
#include "abi/process/loaded_program.hpp"
#include "abi/process/process.hpp"
#include "abi/runtime/gateway_lease.hpp"
#include "abi/runtime/strictness.hpp"
#include "sim/base/text.hpp"
#include "sim/host/exposure.hpp"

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

/// Relative to this library, so that an installed tree can be moved.
std::filesystem::path find_launcher() {
  Dl_info library{.dli_fname = ""};
  dladdr(reinterpret_cast<void*>(&find_launcher), &library);
  std::error_code unknown;
  const auto folder = std::filesystem::canonical(library.dli_fname, unknown).parent_path();
  const auto built = (folder / HCASIM_BUILT_LAUNCHER).lexically_normal();
  return exists(built, unknown) ? built : (folder / HCASIM_INSTALLED_LAUNCHER).lexically_normal();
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

    const ReentrancyGuard reentrancy_guard;
    const std::lock_guard lock(mutex_);
    if (Machine* machine = current_.load()) return machine;
    Result<Machine*> made = on_ample_stack([this] { return make(); });
    if (made) {
      current_ = *made;
    } else {
      tell_once(made.error());
    }
    return made;
  }

  Machine* current() const { return current_.load(); }

  void tell_once(const Error& failure) {
    if (!std::exchange(failure_printed_, true)) print_error(failure.why);
  }

  // Without the lock, a child could inherit a membership that is half made.
  void before_fork() { mutex_.lock(); }
  void after_fork_in_parent() { mutex_.unlock(); }

  void after_fork_in_child() {
    if (Machine* machine = current_.exchange(nullptr)) {
      sim::Exposure::forget();
      machine->fabric_->abandon();
      inherited_ = machine;
    }
    mutex_.unlock();
  }

  void at_exit() {
    Machine* machine = current_.load();
    if (machine == nullptr || in_borrowed_memory()) return;
    const ReentrancyGuard reentrancy_guard;
    const auto stop = machine->at_exit_.load();
    on_ample_stack([&] { stop != nullptr ? stop() : machine->leave(); });
  }

 private:
  Result<Machine*> make() {
    HCASIM_CHECK(check_load_order());
    HCASIM_TRY(config, Config::from_environment());
    if (needs_private_fabric(config)) config.fabric = private_fabric_name();
    HCASIM_TRY(fabric, sim::SharedFabric::join(config.fabric));
    HCASIM_TRY(adapters, attach_adapters(config, *fabric));
    if (config.udp) HCASIM_CHECK(take_gateway(*fabric, config.fabric, adapters, find_launcher()));
    if (inherited_ == nullptr) report_missing_addresses(config, adapters);

    auto* machine = new Machine;
    machine->config_ = std::move(config);
    machine->adapters_ = std::move(adapters);
    for (const sim::AdapterIdentity& adapter : machine->adapters_) {
      machine->interfaces_.emplace_back(adapter, *fabric);
    }
    machine->fabric_ = std::move(fabric);
    machine->inherited_ = inherited_;
    if (inherited_ != nullptr) {
      const bool are_same = std::ranges::equal(
          machine->adapters_, inherited_->adapters_, [](const auto& ours, const auto& parents) {
            return ours.name == parents.name && ours.node_guid == parents.node_guid;
          });
      machine->first_device_index_ = inherited_->first_device_index_ + (are_same ? 0 : kMaxDevices);
    }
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
  const ReentrancyGuard reentrancy_guard;
  pthread_atfork([] { slot.before_fork(); }, [] { slot.after_fork_in_parent(); },
                 [] { slot.after_fork_in_child(); });
  set_last_step([] {
    slot.at_exit();
    Strictness::enforce_at_exit();
  });
  // Such a program may have threads, and no hook will ever tell us that it looks for a device.
  if (const Status hooked = check_load_order(); !hooked) return slot.tell_once(hooked.error());
  export_private_fabric();
  if (is_written_in_go() && names_simulated_paths()) {
    print_error(
        text("{} names paths of RDMA devices, but Go code makes its own system calls, and finds "
             "the machine's real files there; only what it calls through cgo, such as libibverbs, "
             "sees the simulated devices",
             program_invocation_name));
  }
}

}  // namespace

Result<Machine*> Machine::get() { return slot.get(); }

Machine* Machine::current() noexcept { return slot.current(); }

void Machine::leave() {
  give_up_gateway(*fabric_, adapters_);
  sim::Exposure::close();
  fabric_->leave();
}

dev_t uverbs_device_number(size_t index) {
  return makedev(kUverbsMajor, kFirstUverbsMinor + index);
}

}  // namespace hcasim::abi
