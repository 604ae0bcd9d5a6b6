#include <fcntl.h>
#include <sys/stat.h>

#include <boost/container_hash/hash.hpp>

#include "abi/uverbs/commands.hpp"
#include "abi/uverbs/objects.hpp"

namespace hcasim::abi {
namespace {

using Kind = sim::MemoryKey::Kind;

struct MwObject : KeyObject {
  explicit MwObject(sim::KeyTable& its_keys) : keys(its_keys) {}
  ~MwObject() override { keys.unbind(key); }

  sim::KeyTable& keys;
};

Status pin_region(uint64_t start, uint64_t length, uint64_t iova, uint32_t access) {
  if (start % sim::page_size() != iova % sim::page_size()) return Error{EINVAL};
  if (access & IBV_ACCESS_ON_DEMAND) {
    // The implicit region is the whole address space.
    const bool is_implicit = start == 0 && length == UINT64_MAX && iova == 0;
    if (is_implicit && (access & IBV_ACCESS_HUGETLB)) return Error{EINVAL};
    if (!is_implicit && (length == 0 || !fits(start, length, UINT64_MAX - sim::page_size())))
      return Error{EINVAL};
    return {};
  }
  return sim::pin_pages(start, length, access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));
}

/// mlx4 counts a region's windows, while an mlx5 window only names its region's key.
Status check_no_windows(const Context& context, const sim::MemoryKey& region) {
  if (context.profile().family == sim::Family::Mlx4 && region.bound_windows > 0) {
    return Error{EBUSY};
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
  if (fstat(descriptor, &file) != 0) return Error{EBADF};
  const uint64_t name = domain_name(context, file.st_dev, file.st_ino);
  const bool exists = xrcd.fabric.is_held(name);
  if (!exists && !(request.oflags & O_CREAT)) return Error{EAGAIN};
  if (exists && (request.oflags & O_EXCL)) return Error{EINVAL};
  // Closing a plain duplicate would drop the program's locks on the file.
  xrcd.file = Descriptor(open(text("/proc/self/fd/{}", descriptor).c_str(), O_PATH | O_CLOEXEC));
  return name;
}

}  // namespace

Status check_access(const Context& context, uint32_t access) {
  constexpr uint32_t kKnown = (IBV_ACCESS_HUGETLB * 2 - 1) | IBV_ACCESS_OPTIONAL_RANGE;
  constexpr uint32_t kRemoteChange = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
  if ((access & ~kKnown) || ((access & kRemoteChange) && !(access & IBV_ACCESS_LOCAL_WRITE))) {
    return Error{EINVAL};
  }
  if ((access & IBV_ACCESS_ON_DEMAND) && context.profile().family == sim::Family::Mlx4) {
    return Error{EOPNOTSUPP};
  }
  return {};
}

Result<std::shared_ptr<PdObject>> make_pd(Context& context) {
  auto pd = std::make_shared<PdObject>();
  HCASIM_CHECK(pd->quota.take(context.usage().pds, context.profile().max_pd));
  HCASIM_CHECK(pd->domain.number.take(context.engine().pds, pd->domain));
  context.objects().enrol(pd->number(), pd);
  return pd;
}

Status alloc_pd(const Call& call) {
  Context& context = call.context();
  HCASIM_TRY(pd, make_pd(context));
  HCASIM_CHECK(call.respond_as_vendor(pd->number()));
  return publish(call, pd, ib_uverbs_alloc_pd_resp{.pd_handle = context.objects().next_handle()});
}

Status dealloc_pd(const Call& call) {
  HCASIM_TRY(request, call.request<ib_uverbs_dealloc_pd>());
  return call.context().objects().destroy<PdObject>(request.pd_handle);
}

Status reg_mr(const Call& call) {
  Context& context = call.context();
  HCASIM_TRY(request, call.request<ib_uverbs_reg_mr>());
  HCASIM_CHECK(check_access(context, request.access_flags));
  HCASIM_TRY(pd, context.objects().get<PdObject>(request.pd_handle));
  HCASIM_CHECK(pin_region(request.start, request.length, request.hca_va, request.access_flags));

  auto mr = std::make_shared<MrObject>();
  mr->dependencies = {pd};
  mr->key.pd = pd->number();
  mr->key.access = request.access_flags;
  mr->key.iova = request.hca_va;
  mr->key.length = request.length;
  mr->key.target = request.start;
  HCASIM_CHECK(mr->activate(context));
  return publish(call, mr,
                 ib_uverbs_reg_mr_resp{.mr_handle = context.objects().next_handle(),
                                       .lkey = mr->key.key(),
                                       .rkey = mr->key.key()});
}

Status rereg_mr(const Call& call) {
  Context& context = call.context();
  HCASIM_TRY(request, call.request<ib_uverbs_rereg_mr>());
  if (request.flags == 0) return Error{EINVAL};
  if (request.flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) return Error{EOPNOTSUPP};
  HCASIM_TRY(mr, context.objects().get<MrObject>(request.mr_handle));
  sim::MemoryKey& key = mr->key;
  const bool is_on_device = mr->dependencies.size() > 1;
  if (is_on_device) return Error{EINVAL};

  if (!(request.flags & IBV_REREG_MR_CHANGE_ACCESS)) request.access_flags = key.access;
  if (!(request.flags & IBV_REREG_MR_CHANGE_TRANSLATION)) {
    request.start = key.target;
    request.length = key.length;
    request.hca_va = key.iova;
  }
  HCASIM_CHECK(check_access(context, request.access_flags));
  auto pd = std::static_pointer_cast<PdObject>(mr->dependencies.front());
  if (request.flags & IBV_REREG_MR_CHANGE_PD) {
    HCASIM_TRY(new_pd, context.objects().get<PdObject>(request.pd_handle));
    pd = new_pd;
  }
  HCASIM_CHECK(check_no_windows(context, key));
  Status pinned = pin_region(request.start, request.length, request.hca_va, request.access_flags);
  if (!pinned) {
    // mlx4_ib keeps the pages that it has, and refuses write rights to those pinned read-only.
    const bool keeps_pages = context.profile().family == sim::Family::Mlx4 &&
                             !(request.flags & IBV_REREG_MR_CHANGE_TRANSLATION);
    if (keeps_pages) return Error{EPERM};
    return pinned;
  }
  HCASIM_CHECK(call.respond(ib_uverbs_rereg_mr_resp{.lkey = key.key(), .rkey = key.key()}));

  mr->dependencies = {pd};
  key.pd = pd->number();
  key.access = request.access_flags;
  key.iova = request.hca_va;
  key.length = request.length;
  key.target = request.start;
  return {};
}

Status dereg_mr(const Call& call) {
  Context& context = call.context();
  HCASIM_TRY(request, call.request<ib_uverbs_dereg_mr>());
  HCASIM_TRY(mr, context.objects().get_unused<MrObject>(request.mr_handle));
  HCASIM_CHECK(check_no_windows(context, mr->key));
  context.objects().remove(request.mr_handle);
  return {};
}

Status alloc_mw(const Call& call) {
  Context& context = call.context();
  HCASIM_TRY(request, call.request<ib_uverbs_alloc_mw>());
  HCASIM_TRY(pd, context.objects().get<PdObject>(request.pd_handle));
  if (request.mw_type != IBV_MW_TYPE_1 && request.mw_type != IBV_MW_TYPE_2) return Error{EINVAL};

  auto mw = std::make_shared<MwObject>(context.engine().keys);
  mw->dependencies = {pd};
  mw->key.pd = pd->number();
  mw->key.kind = request.mw_type == IBV_MW_TYPE_1 ? Kind::WindowType1 : Kind::WindowType2;
  HCASIM_CHECK(mw->activate(context));
  return publish(
      call, mw,
      ib_uverbs_alloc_mw_resp{.mw_handle = context.objects().next_handle(), .rkey = mw->key.key()});
}

Status dealloc_mw(const Call& call) {
  HCASIM_TRY(request, call.request<ib_uverbs_dealloc_mw>());
  return call.context().objects().destroy<MwObject>(request.mw_handle);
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
