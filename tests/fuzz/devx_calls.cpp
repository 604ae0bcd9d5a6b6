// The DEVX calls of the mailbox target: commands that would succeed, with some fields changed.

#include <infiniband/verbs.h>
#include <rdma/mlx5_user_ioctl_cmds.h>

#include "abi/devx/firmware.hpp"
#include "tests/fuzz/verbs_calls.hpp"

namespace hcasim::fuzz {
namespace {

using namespace abi::devx;
using ResourceKind = Resource::Kind;

constexpr uint16_t kFirstAttribute = 1 << UVERBS_ID_NS_SHIFT;

}  // namespace

void CallMaker::note_devx(std::array<uint32_t, 2> response) {
  devx_objects_.push_back({response[0], response[1], creating_});
}

CallMaker::DevxObject CallMaker::pick_devx(uint8_t kind) {
  std::vector<DevxObject> fitting = devx_objects_;
  if (!input_.rarely())
    std::erase_if(fitting, [&](const DevxObject& each) { return each.kind != kind; });
  return fitting.empty() ? DevxObject{} : fitting.rbegin()[input_.below(fitting.size())];
}

Buffer CallMaker::make_mailbox(uint16_t opcode, uint8_t kind, uint32_t number) {
  Buffer bytes(512);
  const Fields box(bytes);
  const auto number_of = [&](ResourceKind wanted) {
    return pick_devx(static_cast<uint8_t>(wanted)).number;
  };
  const auto small = [&] { return input_.below(5); };
  const uint32_t umem = Umem::id_of(handle(Made::Umem));
  const uint32_t pd = number_of(ResourceKind::Pd);
  const uint32_t cq = number_of(ResourceKind::Cq);
  const uint32_t srq = number_of(ResourceKind::Rmp);
  box.set(header::kOpcode, opcode).set(qp_box::kQpn, number);

  switch (static_cast<ResourceKind>(kind)) {
    case ResourceKind::Cq:
      box.set(cq_box::kCqUmemId, umem).set(cq_box::kCqUmemOffset, offset());
      box.part(cq_box::kCqc)
          .set(cqc::kCqeSz, small())
          .set(cqc::kCc, input_.flag())
          .set(cqc::kCqeCompEn, input_.flag())
          .set(cqc::kDbrUmemId, umem)
          .set(cqc::kLogCqSize, small())
          .set(cqc::kUarPage, kFirstUar)
          .set(cqc::kCEqn, kFirstEventQueue)
          .set(cqc::kDbrAddr, offset());
      break;
    case ResourceKind::Qp:
      box.set(qp_box::kWqUmemId, umem)
          .set(qp_box::kWqUmemOffset, offset())
          .set(qp_box::kOptParamMask, input_.mostly(0x7e));
      box.part(qp_box::kQpc)
          .set(qpc::kSt, input_.one_of({0, 1, 2, 5}))
          .set(qpc::kPd, pd)
          .set(qpc::kMtu, 1 + small())
          .set(qpc::kLogRqSize, small())
          .set(qpc::kLogSqSize, small())
          .set(qpc::kNoSq, input_.rarely())
          .set(qpc::kSendDbrMode, input_.below(3))
          .set(qpc::kUarPage, kFirstUar)
          .set(qpc::kCqnSnd, cq)
          .set(qpc::kCqnRcv, cq)
          .set(qpc::kRqType, input_.below(4))
          .set(qpc::kSrqnRmpnXrqn, srq)
          .set(qpc::kDbrUmemId, umem)
          .set(qpc::kDbrAddr, offset())
          .set(qpc::kCounterSetId, number_of(ResourceKind::Counters))
          .part(qpc::kPrimaryAddressPath)
          .set(path::kVhcaPortNum, 1);
      break;
    case ResourceKind::Dct:
      box.part(dct_box::kDctc)
          .set(dctc::kCqn, cq)
          .set(dctc::kSrqnXrqn, srq)
          .set(dctc::kPd, pd)
          .set(dctc::kMtu, 1 + small())
          .set(dctc::kPort, 1);
      break;
    case ResourceKind::Rmp:
      box.set(rmp_box::kState, 1).set(rmp_box::kRmpState, 1).set(rmp_box::kBitmaskLwm, 1);
      [[fallthrough]];
    case ResourceKind::Xrq:
      box.part(static_cast<ResourceKind>(kind) == ResourceKind::Rmp ? rmp_box::kWq : xrq_box::kWq)
          .set(wq::kWqType, input_.flag())
          .set(wq::kPd, pd)
          .set(wq::kLogWqStride, 4 + small())
          .set(wq::kLogWqSz, small())
          .set(wq::kDbrUmemId, umem)
          .set(wq::kWqUmemId, umem)
          .set(wq::kWqUmemOffset, offset());
      break;
    case ResourceKind::Key:
      box.set(key_box::kMkeyUmemId, umem)
          .set(key_box::kTranslationsOctwordActualSize, input_.below(17));
      box.part(key_box::kMkc)
          .set(mkc::kAccessMode10, input_.below(4))
          .set(mkc::kPd, pd)
          .set(mkc::kLen, offset())
          .set(mkc::kTranslationsOctwordSize, 16)
          .set(mkc::kLogEntitySize, 12);
      break;
    case ResourceKind::Counters: box.set(counter_box::kCounterSetId, number); break;
    default: box.set(header::kOpMod, input_.below(64));
  }
  while (input_.below(4) == 3) input_.scribble(bytes);
  return bytes;
}

VerbsCall CallMaker::devx_command(std::optional<uint16_t> opcode) {
  const auto modelled = commands().first(std::ranges::count_if(commands(), &CommandInfo::handler));
  const auto choices = input_.rarely() ? commands() : modelled;
  const CommandInfo& info = opcode ? *std::ranges::find(commands(), *opcode, &CommandInfo::opcode)
                                   : choices[input_.below(choices.size())];
  const auto kind = static_cast<uint8_t>(info.target);
  const bool has_object = info.door == Door::Modify || info.door == Door::Query;
  const DevxObject object = has_object ? pick_devx(kind) : DevxObject{};

  VerbsCall call{MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_OTHER};
  uint16_t id = kFirstAttribute;
  if (info.door != Door::General) {
    call.object = MLX5_IB_OBJECT_DEVX_OBJ;
    call.method = info.door == Door::Create   ? MLX5_IB_METHOD_DEVX_OBJ_CREATE
                  : info.door == Door::Modify ? MLX5_IB_METHOD_DEVX_OBJ_MODIFY
                                              : MLX5_IB_METHOD_DEVX_OBJ_QUERY;
    call.attributes.push_back(value(id++, object.handle));
  }
  call.attributes.push_back(
      {id++, Attribute::Kind::Input, make_mailbox(info.opcode, kind, object.number)});
  call.attributes.push_back(output(id, 512));
  if (info.door == Door::Create) call.made = Made::DevxObject;
  creating_ = kind;
  return call;
}

VerbsCall CallMaker::register_umem() {
  Attribute address = value(MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR, 0);
  address.addresses = {0};
  return {MLX5_IB_OBJECT_DEVX_UMEM,
          MLX5_IB_METHOD_DEVX_UMEM_REG,
          {value(MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE, 0), address,
           value(MLX5_IB_ATTR_DEVX_UMEM_REG_LEN, kArenaSize - input_.mostly<uint16_t>(0)),
           value(MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS, input_.mostly<uint8_t>(IBV_ACCESS_LOCAL_WRITE)),
           output(MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID, 4)},
          Made::Umem};
}

VerbsCall CallMaker::any_devx() {
  if (!input_.rarely()) return devx_command();
  switch (input_.below(5)) {
    case 0: return register_umem();
    case 1:
      return {MLX5_IB_OBJECT_DEVX_UMEM,
              MLX5_IB_METHOD_DEVX_UMEM_DEREG,
              {value(kFirstAttribute, handle(Made::Umem))}};
    case 2:
      return {MLX5_IB_OBJECT_DEVX_OBJ,
              MLX5_IB_METHOD_DEVX_OBJ_DESTROY,
              {value(kFirstAttribute, input_.below(32))}};
    default: return any();
  }
}

}  // namespace hcasim::fuzz
