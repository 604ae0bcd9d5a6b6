#pragma once

#include <memory>

#include "abi/libc/descriptors.hpp"
#include "abi/runtime/event_queue.hpp"
#include "abi/runtime/simulator.hpp"
#include "abi/uverbs/object_table.hpp"
#include "abi/uverbs/provider.hpp"
#include "abi/uverbs/vendor.hpp"

namespace hcasim::abi {

/// An open /dev/infiniband/uverbsN.
///
/// The program's descriptor is a shared-memory file, and the UAR and clock pages are that file's
/// pages at the offsets that the providers map. So mmap needs no hook.
class Context final : public OpenFile, sim::EventSink {
 public:
  Context(std::shared_ptr<Runtime> runtime, size_t index, sim::SharedFile pages);
  ~Context() override;

  std::optional<dev_t> device_number() const override { return uverbs_device_number(index_); }
  Status verbs_ioctl(void* header) override;
  Status verbs_ioctl_in_child(void* header) override;

  Runtime& runtime() const { return *runtime_; }
  const Config& config() const { return runtime_->simulator().config(); }
  sim::Engine& engine() const { return runtime_->engine(); }
  sim::Adapter& adapter() const { return engine().adapters[index_]; }
  const sim::Profile& profile() const { return adapter().profile(); }
  Usage& usage() const { return runtime_->usage(index_); }
  ObjectTable& objects() { return objects_; }

  /// Serves GET_CONTEXT, before which no other command is taken.
  Status open(const Call& call);
  bool is_open() const { return vendor_ != nullptr; }
  Vendor& vendor() const { return *vendor_; }
  const Provider& provider() const { return provider_; }
  /// Once for the open, and again for each import.
  void set_provider(const Provider& provider) {
    provider_ = provider;
    provider_is_new_ = true;
  }

  /// The descriptor is for the program. The first queue gets the events of all objects.
  Result<Descriptor> open_async_events();
  EventStream async_events_of(uint64_t user_handle) const { return {async_events_, user_handle}; }

  Result<sim::Mapping> map_page(uint64_t page) { return map_pages(page, sim::page_size()); }
  Result<sim::Mapping> map_pages(uint64_t first, size_t size);
  void discard_pages(uint64_t first, size_t size) {
    pages_.discard(first * sim::page_size(), size);
  }
  /// Completes `ring`, whose shape is known, with the memory at `address`.
  Status pin(sim::Ring& ring, uint64_t address) const;
  Result<sim::QueueMemory> pin_record(uint64_t address, size_t words) const;
  Result<sim::ReceiveQueue> pin_shared_queue(sim::Ring ring, uint64_t address,
                                             uint64_t record_address) const;

  /// Fails if an injected fault refuses this allocation.
  Status check_allocation(sim::Allocation allocation) const;
  /// Tells the user of something that hardware has and we lack, and returns the error for it.
  Error not_modelled(const char* what) const;

 private:
  /// Of the port or the device.
  void on_async_event(ibv_event_type event) override;

  std::shared_ptr<Runtime> runtime_;
  size_t index_;
  sim::SharedFile pages_;
  Provider provider_;
  bool provider_is_new_ = false;
  std::string last_shortage_;
  std::shared_ptr<EventQueue> async_events_;
  std::unique_ptr<Vendor> vendor_;
  ObjectTable objects_;
};

}  // namespace hcasim::abi
