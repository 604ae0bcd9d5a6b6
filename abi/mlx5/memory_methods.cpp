#include "abi/mlx5/memory_methods.hpp"

#include <infiniband/mlx5dv.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>

#include "abi/mlx5/memory_slot.hpp"
#include "abi/uverbs/objects.hpp"

namespace hcasim::abi {
namespace {

constexpr uint32_t kMaxAlignmentLog2 = 12;

/// A forked child keeps no objects for a context of its parent's, so its handles name slots.
constexpr uint32_t kChildHandles = 1U << 31;

/// A piece of the adapter's own memory. Each has its own pages of the context's file, so it starts
/// on a page.
struct DeviceMemory : Object {
  DeviceMemory(Context& its_context, MemorySlot its_slot, uint64_t its_length)
      : context(its_context), slot(its_slot), length(its_length) {
    context.usage().device_memory += round_up(length, MemorySlot::kUnit);
  }
  ~DeviceMemory() override {
    context.usage().device_memory -= round_up(length, MemorySlot::kUnit);
    std::ignore = slot.release(context);
  }

  Context& context;
  MemorySlot slot;
  uint64_t length;
  sim::Mapping pages;
};

Result<uint64_t> wanted_length(const Call& call) {
  HCASIM_TRY(length, call.value(UVERBS_ATTR_ALLOC_DM_LENGTH));
  HCASIM_TRY(alignment_log2, call.value(UVERBS_ATTR_ALLOC_DM_ALIGNMENT));
  const auto type = call.value(MLX5_IB_ATTR_ALLOC_DM_REQ_TYPE);
  if (type && *type != MLX5_IB_UAPI_DM_TYPE_MEMIC) return Error{EOPNOTSUPP};
  if (length == 0 || alignment_log2 > kMaxAlignmentLog2) return Error{EINVAL};
  return length;
}

Result<sim::Mapping> open_slot(const Call& call, MemorySlot slot, uint64_t length) {
  HCASIM_CHECK(call.output_value(MLX5_IB_ATTR_ALLOC_DM_RESP_START_OFFSET, uint64_t{0}));
  HCASIM_CHECK(call.output_value(MLX5_IB_ATTR_ALLOC_DM_RESP_PAGE_INDEX, slot.page_index()));
  return call.context().map_pages(slot.first_page(), round_up(length, sim::page_size()));
}

Status allocate_memory(const Call& call) {
  Context& context = call.context();
  HCASIM_TRY(length, wanted_length(call));
  if (!fits(context.usage().device_memory, length, sim::kDeviceMemorySize)) return Error{ENOMEM};
  HCASIM_TRY(slot, MemorySlot::claim(context, length));
  const auto memory = std::make_shared<DeviceMemory>(context, slot, length);
  HCASIM_TRY(pages, open_slot(call, slot, length));
  memory->pages = std::move(pages);
  return adopt(call, UVERBS_ATTR_ALLOC_DM_HANDLE, memory);
}

Status allocate_memory_in_child(const Call& call) {
  HCASIM_TRY(length, wanted_length(call));
  HCASIM_TRY(slot, MemorySlot::claim(call.context(), length));
  if (const auto pages = open_slot(call, slot, length); !pages) {
    HCASIM_CHECK(slot.release(call.context()));
    return pages.error();
  }
  return call.set_value(UVERBS_ATTR_ALLOC_DM_HANDLE, kChildHandles + slot.number);
}

Status free_memory_in_child(const Call& call) {
  HCASIM_TRY(handle, call.value(UVERBS_ATTR_FREE_DM_HANDLE));
  if (handle < kChildHandles) return Error{EACCES};
  return MemorySlot{static_cast<uint32_t>(handle - kChildHandles)}.release(call.context());
}

Status free_memory(const Call& call) {
  HCASIM_TRY(handle, call.value(UVERBS_ATTR_FREE_DM_HANDLE));
  return call.context().objects().destroy<DeviceMemory>(handle);
}

Status query_memory(const Call& call) {
  HCASIM_TRY(memory, object_of<DeviceMemory>(call, MLX5_IB_ATTR_QUERY_DM_REQ_HANDLE));
  HCASIM_CHECK(call.output_value(MLX5_IB_ATTR_QUERY_DM_RESP_START_OFFSET, uint64_t{0}));
  HCASIM_CHECK(call.output_value(MLX5_IB_ATTR_QUERY_DM_RESP_PAGE_INDEX, memory->slot.page_index()));
  return call.output_value(MLX5_IB_ATTR_QUERY_DM_RESP_LENGTH, memory->length);
}

/// As on an adapter whose memory has no operations of its own.
Status map_memory_operation(const Call& /*call*/) { return Error{EOPNOTSUPP}; }

Status register_memory(const Call& call) {
  constexpr uint32_t kRights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                               IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  HCASIM_TRY(memory, object_of<DeviceMemory>(call, UVERBS_ATTR_REG_DM_MR_DM_HANDLE));
  HCASIM_TRY(pd, object_of<PdObject>(call, UVERBS_ATTR_REG_DM_MR_PD_HANDLE));
  HCASIM_TRY(offset, call.value(UVERBS_ATTR_REG_DM_MR_OFFSET));
  HCASIM_TRY(length, call.value(UVERBS_ATTR_REG_DM_MR_LENGTH));
  HCASIM_TRY(access, call.value(UVERBS_ATTR_REG_DM_MR_ACCESS_FLAGS));
  if ((access & ~uint64_t{kRights}) != IBV_ACCESS_ZERO_BASED ||
      !fits(offset, length, memory->length)) {
    return Error{EINVAL};
  }
  HCASIM_CHECK(check_access(call.context(), access));

  const auto mr = std::make_shared<MrObject>();
  mr->dependencies = {pd, memory};
  mr->key.pd = pd->number();
  mr->key.access = access;
  mr->key.length = length;
  mr->key.target = reinterpret_cast<uintptr_t>(sim::bytes_of(memory->pages)) + offset;
  HCASIM_CHECK(mr->activate(call.context()));
  HCASIM_CHECK(call.output_value(UVERBS_ATTR_REG_DM_MR_RESP_LKEY, mr->key.key()));
  HCASIM_CHECK(call.output_value(UVERBS_ATTR_REG_DM_MR_RESP_RKEY, mr->key.key()));
  return adopt(call, UVERBS_ATTR_REG_DM_MR_HANDLE, mr);
}

Status prefetch(const sim::KeyTable& keys, uint32_t pd, const ibv_sge& range, uint64_t advice,
                bool waits) {
  const sim::MemoryKey* const key = keys.find(range.lkey);
  if (key != nullptr && key->kind != sim::MemoryKey::Kind::Region) return Error{EINVAL};
  if (key == nullptr || !(key->access & IBV_ACCESS_ON_DEMAND)) return Error{ENOENT};
  const bool writes = advice == IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE;
  if (key->pd != pd || (writes && !(key->access & IBV_ACCESS_LOCAL_WRITE))) return Error{EPERM};
  // What goes wrong later is not told.
  if (!waits) return {};
  const sim::KeyUse use{range.lkey, range.addr, range.length,
                        writes ? uint32_t{IBV_ACCESS_LOCAL_WRITE} : 0U};
  const bool is_there = advice == IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT
                            ? keys.admits({pd}, use)
                            : keys.resolve({pd}, use).length == use.length;
  if (!is_there) return Error{EFAULT};
  return {};
}

Status advise(const Call& call) {
  HCASIM_TRY(pd, object_of<PdObject>(call, UVERBS_ATTR_ADVISE_MR_PD_HANDLE));
  HCASIM_TRY(advice, call.value(UVERBS_ATTR_ADVISE_MR_ADVICE));
  HCASIM_TRY(flags, call.value(UVERBS_ATTR_ADVISE_MR_FLAGS));
  HCASIM_TRY(list, call.bytes(UVERBS_ATTR_ADVISE_MR_SGE_LIST));
  if (list.empty() || list.size() % sizeof(ibv_sge) != 0 ||
      flags > IB_UVERBS_ADVISE_MR_FLAG_FLUSH) {
    return Error{EINVAL};
  }
  if (advice > IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT) return Error{EOPNOTSUPP};
  ByteReader reader(list);
  for (ibv_sge range{}; reader.take(range);) {
    HCASIM_CHECK(prefetch(call.context().engine().keys, pd->number(), range, advice, flags != 0));
  }
  return {};
}

Status query_pd(const Call& call) {
  HCASIM_TRY(pd, object_of<PdObject>(call, MLX5_IB_ATTR_QUERY_PD_HANDLE));
  return call.output_value(MLX5_IB_ATTR_QUERY_PD_RESP_PDN, pd->number());
}

Status query_mr(const Call& call) {
  HCASIM_TRY(mr, object_of<MrObject>(call, UVERBS_ATTR_QUERY_MR_HANDLE));
  HCASIM_CHECK(call.output_value(UVERBS_ATTR_QUERY_MR_RESP_LKEY, mr->key.key()));
  HCASIM_CHECK(call.output_value(UVERBS_ATTR_QUERY_MR_RESP_RKEY, mr->key.key()));
  HCASIM_CHECK(call.output_value(UVERBS_ATTR_QUERY_MR_RESP_LENGTH, mr->key.length));
  return call.output_value(UVERBS_ATTR_QUERY_MR_RESP_IOVA, mr->key.iova);
}

constexpr auto kAllocateMemory = std::to_array<uint16_t>(
    {UVERBS_ATTR_ALLOC_DM_HANDLE, UVERBS_ATTR_ALLOC_DM_LENGTH, UVERBS_ATTR_ALLOC_DM_ALIGNMENT,
     MLX5_IB_ATTR_ALLOC_DM_RESP_START_OFFSET, MLX5_IB_ATTR_ALLOC_DM_RESP_PAGE_INDEX,
     MLX5_IB_ATTR_ALLOC_DM_REQ_TYPE});

constexpr std::array kMemoryMethods{
    Method{UVERBS_OBJECT_DM, UVERBS_METHOD_DM_ALLOC, kAllocateMemory, allocate_memory},
    Method{UVERBS_OBJECT_DM, UVERBS_METHOD_DM_FREE, kCoreAttributes<1>, free_memory},
    Method{UVERBS_OBJECT_DM, MLX5_IB_METHOD_DM_QUERY, kVendorAttributes<4>, query_memory},
    Method{UVERBS_OBJECT_DM, MLX5_IB_METHOD_DM_MAP_OP_ADDR, kVendorAttributes<4>,
           map_memory_operation},
    Method{UVERBS_OBJECT_MR, UVERBS_METHOD_DM_MR_REG, kCoreAttributes<8>, register_memory},
    Method{UVERBS_OBJECT_MR, UVERBS_METHOD_ADVISE_MR, kCoreAttributes<4>, advise},
    Method{UVERBS_OBJECT_MR, UVERBS_METHOD_QUERY_MR, kCoreAttributes<5>, query_mr},
    Method{UVERBS_OBJECT_PD, MLX5_IB_METHOD_PD_QUERY, kVendorAttributes<2>, query_pd},
};

constexpr std::array kMemoryMethodsInChild{
    Method{UVERBS_OBJECT_DM, UVERBS_METHOD_DM_ALLOC, kAllocateMemory, allocate_memory_in_child},
    Method{UVERBS_OBJECT_DM, UVERBS_METHOD_DM_FREE, kCoreAttributes<1>, free_memory_in_child}};

}  // namespace

std::span<const Method> mlx5_memory_methods_in_child() { return kMemoryMethodsInChild; }

std::span<const Method> mlx5_memory_methods() { return kMemoryMethods; }

}  // namespace hcasim::abi
