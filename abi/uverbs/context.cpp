#include "abi/uverbs/context.hpp"

#include <fcntl.h>

#include "abi/uverbs/commands.hpp"
#include "abi/uverbs/open.hpp"

namespace hcasim::abi {

Result<int> open_uverbs(size_t index, int flags) {
  const OwnWork own_work;
  HCASIM_TRY(simulator, Simulator::get());
  if (index >= simulator->machine().adapters().size()) return Error{ENOENT};
  HCASIM_TRY(pages, sim::SharedFile::create("hcasim-uverbs"));
  Descriptor descriptor(
      fcntl(pages.descriptor(), flags & O_CLOEXEC ? F_DUPFD_CLOEXEC : F_DUPFD, 0));
  if (!descriptor) return Error{errno};
  HCASIM_CHECK(track_descriptor(
      descriptor.get(), std::make_shared<Context>(simulator->active(), index, std::move(pages))));
  return descriptor.release();
}

Context::Context(std::shared_ptr<Runtime> runtime, size_t index, sim::SharedFile pages)
    : runtime_(std::move(runtime)), index_(index), pages_(std::move(pages)) {}

Context::~Context() {
  const Runtime::Session session(*runtime_);
  std::erase(adapter().listeners, static_cast<sim::EventSink*>(this));
  objects_.clear();
  vendor_.reset();
  async_events_.reset();
}

Status Context::verbs_ioctl(void* header) {
  const Runtime::Session session(*runtime_);
  HCASIM_TRY(call, Call::read(*this, header));
  Status status = dispatch(call);
  const Error& error = status.error();
  if (error.code == ENOMEM && !error.why.empty() && error.why != last_shortage_) {
    last_shortage_ = error.why;
    print_error(text("{}: {}", adapter().identity.name, error.why));
  }
  return status;
}

Status Context::verbs_ioctl_in_child(void* header) {
  if (!is_open()) return Error{EACCES};
  HCASIM_TRY(call, Call::read(*this, header));
  return dispatch_in_child(call);
}

Status Context::open(const Call& call) {
  if (is_open()) return Error{EINVAL};
  if (adapter().has_failed) return Error{EIO};
  std::unique_ptr<Vendor> vendor =
      profile().family == sim::Family::Mlx5 ? make_mlx5_vendor(*this) : make_mlx4_vendor(*this);
  HCASIM_CHECK(vendor->open(call));
  vendor_ = std::move(vendor);
  return {};
}

Result<Descriptor> Context::open_async_events() {
  if (!async_events_) {
    HCASIM_TRY(queue, EventQueue::create(*runtime_, sizeof(ib_uverbs_async_event_desc)));
    async_events_ = std::move(queue);
    adapter().listeners.push_back(this);
  }
  // This is the last thing that libibverbs asks for when it opens or imports a device.
  if (std::exchange(provider_is_new_, false)) provider_.adopt(*this);
  return async_events_->open_for_program();
}

void Context::on_async_event(ibv_event_type event) {
  async_events_of(event == IBV_EVENT_DEVICE_FATAL ? 0 : sim::kPortNumber).push(event);
}

Result<sim::Mapping> Context::map_pages(uint64_t first, size_t size) {
  return pages_.map(first * sim::page_size(), size);
}

Status Context::pin(sim::Ring& ring, uint64_t address) const {
  if (ring.count == 0) return {};
  HCASIM_TRY(memory, runtime_->simulator().pin_ring(address, ring.size()));
  ring.memory = memory;
  return {};
}

Result<sim::QueueMemory> Context::pin_record(uint64_t address, size_t words) const {
  return runtime_->simulator().pin_ring(address, words * sizeof(uint32_t));
}

Result<sim::ReceiveQueue> Context::pin_shared_queue(sim::Ring ring, uint64_t address,
                                                    uint64_t record_address) const {
  HCASIM_CHECK(pin(ring, address));
  HCASIM_TRY(record, pin_record(record_address, 1));
  return sim::ReceiveQueue(ring, record, sim::ReceiveQueue::Layout::Linked);
}

Status Context::check_allocation(sim::Allocation allocation) const {
  const sim::Fault* const fault = engine().faults.hits_allocation(adapter(), allocation);
  if (fault != nullptr) return Error{fault->error};
  return {};
}

Error Context::not_modelled(const char* what) const {
  engine().reporter.report({adapter().identity.name},
                           sim::broke(sim::Rule::NotModelled, "{} is not modelled", what));
  return Error{EOPNOTSUPP};
}

}  // namespace hcasim::abi
