#include <fcntl.h>
#include <sys/stat.h>

#include <boost/container_hash/hash.hpp>

#include "abi/uverbs/commands.hpp"
#include "abi/uverbs/listed_objects.hpp"
#include "abi/uverbs/objects.hpp"
#include "abi/uverbs/reregistration.hpp"

namespace hcasim::abi {
namespace {

using Kind = sim::MemoryKey::Kind;

struct MwObject : KeyObject {
  explicit MwObject(sim::KeyTable& its_keys) : keys(its_keys) {}
  ~MwObject() override { keys.unbind(key); }
  std::string label() const override { return text("the window with rkey {:#x}", key.key()); }

  sim::KeyTable& keys;
};

bool is_writable(uint32_t access) { return access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND); }

/// Null for a region that is paged on demand.
Result<std::shared_ptr<PinnedMemory>> pin_region(Context& context, uint64_t start, uint64_t length,
                                                 uint64_t iova, uint32_t access) {
  if (start % sim::page_size() != iova % sim::page_size())
    return refusal(EINVAL,
                   "the address {:#x} and the iova {:#x} differ in their offset within a page",
                   start, iova);
  if (access & IBV_ACCESS_ON_DEMAND) {
    // The implicit region is the whole address space.
    const bool is_implicit = start == 0 && length == UINT64_MAX && iova == 0;
    if (is_implicit && (access & IBV_ACCESS_HUGETLB))
      return refusal(EINVAL, "an implicit on-demand region does not take IBV_ACCESS_HUGETLB");
    if (!is_implicit && (length == 0 || !fits(start, length, UINT64_MAX - sim::page_size())))
      return refusal(EINVAL, "{:#x} + {} is empty or wraps around the address space", start,
                     length);
    return std::shared_ptr<PinnedMemory>();
  }
  // Linux counts pages, and an empty range in the middle of one has that page.
  if (length == 0 && start % sim::page_size() != 0) length = 1;
  using Use = PinnedMemory::Use;
  const Use for_reading =
      context.profile().family == sim::Family::Mlx4 ? Use::WriteIfMappedSo : Use::Read;
  return PinnedMemory::of_region(context, start, length,
                                 is_writable(access) ? Use::Write : for_reading);
}

void give_pages(MrObject& mr, std::shared_ptr<PinnedMemory> memory, uint32_t access) {
  mr.key.paged_in = memory ? nullptr : std::make_unique<sim::PagedIn>();
  mr.key.pin = memory ? memory->pin() : nullptr;
  mr.memory = std::move(memory);
  mr.is_pinned_writable = is_writable(access);
}

/// mlx4 counts a region's windows, while an mlx5 window only names its region's key.
Status check_no_windows(const Context& context, const sim::MemoryKey& region) {
  if (context.profile().family == sim::Family::Mlx4 && region.bound_windows > 0) {
    return refusal(EBUSY, "the region with lkey {:#x} still has {} window(s) bound to it",
                   region.key(), region.bound_windows);
  }
  return {};
}

uint64_t domain_name(const Context& context, uint64_t space, uint64_t number) {
  size_t name = 0;
  for (const uint64_t part : {context.adapter().identity.node_guid, space, number}) {
    boost::hash_combine(name, part);
  }
  return name | uint64_t{1} << 62;
}

Result<uint64_t> name_domain(const Context& context, const ib_uverbs_open_xrcd& request,
                             XrcdObject& xrcd) {
  const auto descriptor = static_cast<int>(request.fd);
  if (descriptor == -1) {
    static uint64_t anonymous_domains = 0;
    return domain_name(context, ~uint64_t{static_cast<uint32_t>(xrcd.fabric.self())},
                       ++anonymous_domains);
  }
  struct stat file {};
  if (fstat(descriptor, &file) != 0) return refusal(EBADF, "descriptor {} is not open", descriptor);
  const uint64_t name = domain_name(context, file.st_dev, file.st_ino);
  const bool exists = xrcd.fabric.is_held(name);
  if (!exists && !(request.oflags & O_CREAT))
    return refusal(EAGAIN, "the file has no domain yet, and oflags lacks O_CREAT");
  if (exists && (request.oflags & O_EXCL))
    return refusal(EINVAL, "the file already has a domain, and oflags has O_EXCL");
  // Closing a plain duplicate would drop the program's locks on the file.
  xrcd.file = KeptDescriptor(
      Descriptor(open(text("/proc/self/fd/{}", descriptor).c_str(), O_PATH | O_CLOEXEC)));
  return name;
}

}  // namespace

Status check_access(const Context& context, uint32_t access) {
  // Newer than rdma-core 44's header.
  constexpr uint32_t kFlush = 3 << 8;
  constexpr uint32_t kKnown = (IBV_ACCESS_HUGETLB * 2 - 1) | kFlush | IBV_ACCESS_OPTIONAL_RANGE;
  constexpr uint32_t kRemoteChange = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
  HCASIM_CHECK(only_bits("access", access, kKnown));
  if ((access & kRemoteChange) && !(access & IBV_ACCESS_LOCAL_WRITE)) {
    return refusal(
        EINVAL, "access is {:#x}, but remote writes and atomics also need IBV_ACCESS_LOCAL_WRITE",
        access);
  }
  if ((access & IBV_ACCESS_ON_DEMAND) && context.profile().paging.general == 0) {
    return refusal(EOPNOTSUPP, "a {} has no IBV_ACCESS_ON_DEMAND", context.profile().name);
  }
  return only_bits("access", access, ~kFlush, EOPNOTSUPP);
}

Result<std::shared_ptr<PdObject>> make_pd(Context& context) {
  auto pd = std::make_shared<PdObject>();
  HCASIM_CHECK(pd->quota.take(context.usage().pds, context.profile().max_pd));
  HCASIM_CHECK(pd->domain.number.take(context.adapter().pds, pd->domain));
  context.objects().enrol(pd->number(), pd);
  return pd;
}

Status alloc_pd(const Call& call) {
  Context& context = call.context();
  HCASIM_TRY(pd, make_pd(context));
  HCASIM_CHECK(call.respond_as_vendor(pd->number()));
  list_resource(context, *pd);
  return publish(call, pd, ib_uverbs_alloc_pd_resp{.pd_handle = context.objects().next_handle()});
}

Status dealloc_pd(const Call& call) {
  HCASIM_TRY(request, call.request<ib_uverbs_dealloc_pd>());
  return call.context().objects().destroy<PdObject>(request.pd_handle);
}

Status reg_mr(const Call& call) {
  Context& context = call.context();
  HCASIM_TRY(request, call.request<ib_uverbs_reg_mr>());
  context.attempt().target = request.start;
  HCASIM_CHECK(check_access(context, request.access_flags));
  HCASIM_TRY(pd, context.objects().get<PdObject>(request.pd_handle));
  HCASIM_TRY(memory, pin_region(context, request.start, request.length, request.hca_va,
                                request.access_flags));

  auto mr = std::make_shared<MrObject>();
  mr->pd = pd;
  mr->key.pd = pd->number();
  give_pages(*mr, memory, request.access_flags);
  mr->key.access = request.access_flags;
  mr->key.iova = request.hca_va;
  mr->key.length = request.length;
  mr->key.target = request.start;
  mr->page_room = page_room_of(request.start, request.length);
  HCASIM_CHECK(mr->activate(context));
  list_resource(context, *mr);
  return publish(call, mr,
                 ib_uverbs_reg_mr_resp{.mr_handle = context.objects().next_handle(),
                                       .lkey = mr->key.key(),
                                       .rkey = mr->key.key()});
}

Status rereg_mr(const Call& call) {
  Context& context = call.context();
  HCASIM_TRY(request, call.request<ib_uverbs_rereg_mr>());
  if (request.flags == 0) return refusal(EINVAL, "flags asks for no change");
  HCASIM_CHECK(only_bits("flags", request.flags, IBV_REREG_MR_FLAGS_SUPPORTED, EOPNOTSUPP));
  HCASIM_TRY(mr, context.objects().get<MrObject>(request.mr_handle));
  sim::MemoryKey& key = mr->key;
  const bool is_on_device = !mr->dependencies.empty();
  if (is_on_device) return refusal(EINVAL, "a region in device memory cannot be changed");

  if (!(request.flags & IBV_REREG_MR_CHANGE_ACCESS)) request.access_flags = key.access;
  if (!(request.flags & IBV_REREG_MR_CHANGE_TRANSLATION)) {
    request.start = key.target;
    request.length = key.length;
    request.hca_va = key.iova;
  }
  HCASIM_CHECK(check_access(context, request.access_flags));
  std::shared_ptr<PdObject> pd = mr->pd;
  if (request.flags & IBV_REREG_MR_CHANGE_PD) {
    HCASIM_TRY(new_pd, context.objects().get<PdObject>(request.pd_handle));
    pd = new_pd;
  }
  HCASIM_CHECK(check_no_windows(context, key));
  const bool keeps_pages = !(request.flags & IBV_REREG_MR_CHANGE_TRANSLATION);
  std::shared_ptr<PinnedMemory> memory;
  if (!keeps_pages) {
    // mlx4_ib lets go of the old pages first.
    if (context.profile().family == sim::Family::Mlx4) mr->memory->uncount();
    HCASIM_TRY(pinned, pin_region(context, request.start, request.length, request.hca_va,
                                  request.access_flags));
    memory = pinned;
  } else if (is_writable(request.access_flags) && !mr->is_pinned_writable) {
    // mlx4_ib pins pages writable wherever it can, whatever the region's rights.
    if (context.profile().family == sim::Family::Mlx5 ||
        !sim::fault_in_to_pin(request.start, request.length, true)) {
      return refusal(EACCES, "write access is asked for, but the pages were pinned read-only");
    }
  }
  HCASIM_TRY(new_key, key_after_reregistration(context, *mr, request));
  HCASIM_CHECK(call.respond(ib_uverbs_rereg_mr_resp{.lkey = new_key, .rkey = new_key}));

  if (new_key != key.key() || !keeps_pages || pd != mr->pd ||
      (key.access & ~request.access_flags) != 0)
    mr->report_users(context);
  key.view.withdraw();
  if (new_key != key.key()) replace_key(*mr, new_key, request);
  // Pages that stay pinned do not become paged on demand.
  if (keeps_pages && !(key.access & IBV_ACCESS_ON_DEMAND))
    request.access_flags &= ~IBV_ACCESS_ON_DEMAND;
  if (!keeps_pages) give_pages(*mr, memory, request.access_flags);
  mr->pd = pd;
  key.pd = pd->number();
  key.access = request.access_flags;
  key.iova = request.hca_va;
  key.length = request.length;
  key.target = request.start;
  context.adapter().keys.publish(key);
  list_resource(context, *mr);
  return {};
}

Status dereg_mr(const Call& call) {
  Context& context = call.context();
  HCASIM_TRY(request, call.request<ib_uverbs_dereg_mr>());
  HCASIM_TRY(mr, context.objects().get_unused<MrObject>(request.mr_handle));
  HCASIM_CHECK(check_no_windows(context, mr->key));
  mr->report_users(context);
  context.objects().remove(request.mr_handle);
  return {};
}

Status alloc_mw(const Call& call) {
  Context& context = call.context();
  HCASIM_TRY(request, call.request<ib_uverbs_alloc_mw>());
  HCASIM_TRY(pd, context.objects().get<PdObject>(request.pd_handle));
  HCASIM_CHECK(in_range("the type", request.mw_type, IBV_MW_TYPE_1, IBV_MW_TYPE_2));

  auto mw = std::make_shared<MwObject>(context.adapter().keys);
  mw->pd = pd;
  mw->key.pd = pd->number();
  mw->key.kind = request.mw_type == IBV_MW_TYPE_1 ? Kind::WindowType1 : Kind::WindowType2;
  HCASIM_CHECK(mw->activate(context));
  list_user(context, *mw, *pd);
  return publish(
      call, mw,
      ib_uverbs_alloc_mw_resp{.mw_handle = context.objects().next_handle(), .rkey = mw->key.key()});
}

Status dealloc_mw(const Call& call) {
  HCASIM_TRY(request, call.request<ib_uverbs_dealloc_mw>());
  HCASIM_TRY(mw, call.context().objects().get_unused<MwObject>(request.mw_handle));
  mw->report_users(call.context());
  call.context().objects().remove(request.mw_handle);
  return {};
}

Status open_xrcd(const Call& call) {
  Context& context = call.context();
  HCASIM_TRY(request, call.request<ib_uverbs_open_xrcd>());
  auto xrcd = std::make_shared<XrcdObject>(context.engine().fabric);
  HCASIM_TRY(name, name_domain(context, request, *xrcd));
  HCASIM_CHECK(xrcd->fabric.hold(name));
  xrcd->name = name;
  return publish(call, xrcd,
                 ib_uverbs_open_xrcd_resp{.xrcd_handle = context.objects().next_handle()});
}

Status close_xrcd(const Call& call) {
  HCASIM_TRY(request, call.request<ib_uverbs_close_xrcd>());
  return call.context().objects().destroy<XrcdObject>(request.xrcd_handle);
}

}  // namespace hcasim::abi
