#include "abi/uverbs/context.hpp"

#include <fcntl.h>

#include "abi/uverbs/commands.hpp"
#include "abi/uverbs/open.hpp"

namespace hcasim::abi {

Result<int> open_uverbs(size_t index, int flags) {
  const ProgramThreadGuard thread;
  HCASIM_TRY(runtime, Runtime::get());
  if (index >= runtime->engine().adapters.size()) return Error{ENOENT};
  HCASIM_TRY(pages, sim::SharedFile::create("hcasim-uverbs"));
  Descriptor descriptor(
      fcntl(pages.descriptor(), flags & O_CLOEXEC ? F_DUPFD_CLOEXEC : F_DUPFD, 0));
  if (!descriptor) return Error{errno};
  HCASIM_CHECK(track_descriptor(descriptor.get(),
                                std::make_shared<Context>(*runtime, index, std::move(pages))));
  return descriptor.release();
}

Context::Context(Runtime& runtime, size_t index, sim::SharedFile pages)
    : runtime_(runtime), index_(index), pages_(std::move(pages)) {}

Context::~Context() {
  const Runtime::Session session(runtime_);
  objects_.clear();
  vendor_.reset();
  async_events_.reset();
}

Status Context::verbs_ioctl(void* header) {
  const Runtime::Session session(runtime_);
  HCASIM_TRY(call, Call::read(*this, header));
  return dispatch(call);
}

Status Context::open(const Call& call) {
  if (is_open()) return Error{EINVAL};
  std::unique_ptr<Vendor> vendor =
      profile().family == sim::Family::Mlx5 ? make_mlx5_vendor(*this) : make_mlx4_vendor(*this);
  HCASIM_CHECK(vendor->open(call));
  vendor_ = std::move(vendor);
  return {};
}

Result<Descriptor> Context::open_async_events() {
  if (!async_events_) {
    HCASIM_TRY(queue, EventQueue::create(runtime_, sizeof(ib_uverbs_async_event_desc)));
    async_events_ = std::move(queue);
    // This is the last thing that libibverbs asks for when it opens a device.
    provider_.adopt(profile().family);
  }
  return async_events_->open_for_program();
}

Result<sim::Mapping> Context::map_page(uint64_t page) {
  return pages_.map(page * sim::page_size(), sim::page_size());
}

Status Context::pin(sim::Ring& ring, uint64_t address) const {
  if (ring.count == 0) return {};
  HCASIM_TRY(memory, runtime_.pin_ring(address, ring.size()));
  ring.memory = memory;
  return {};
}

Result<sim::QueueMemory> Context::pin_record(uint64_t address, size_t words) const {
  return runtime_.pin_ring(address, words * sizeof(uint32_t));
}

Result<sim::ReceiveQueue> Context::pin_shared_queue(sim::Ring ring, uint64_t address,
                                                    uint64_t record_address) const {
  HCASIM_CHECK(pin(ring, address));
  HCASIM_TRY(record, pin_record(record_address, 1));
  return sim::ReceiveQueue(ring, record, sim::ReceiveQueue::Layout::Linked);
}

Error Context::not_modelled(const char* what) const {
  engine().reporter.report({adapter().identity.name},
                           sim::broke(sim::Rule::NotModelled, "{} is not modelled", what));
  return Error{EOPNOTSUPP};
}

}  // namespace hcasim::abi
