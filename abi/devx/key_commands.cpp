#include <bit>

#include "abi/devx/command.hpp"
#include "sim/format/segments.hpp"
#include "sim/mlx5/umr.hpp"

namespace hcasim::abi::devx {
namespace {

enum AccessMode : uint8_t { kPhysical, kPages, kList, kListOfEqualPieces };

constexpr size_t kListOffset = key_box.bits / 8;

constexpr auto kKeyRights =
    std::to_array<std::pair<uint32_t, Field>>({{IBV_ACCESS_LOCAL_WRITE, mkc.lw},
                                               {IBV_ACCESS_REMOTE_READ, mkc.rr},
                                               {IBV_ACCESS_REMOTE_WRITE, mkc.rw},
                                               {IBV_ACCESS_REMOTE_ATOMIC, mkc.a}});

Status place_region(Command& command, sim::MemoryKey& key) {
  if (key.context->is_free) return command.not_modelled("a free key for pages");
  const bool is_written = key.access & ~IBV_ACCESS_REMOTE_READ;
  HCASIM_TRY(memory,
             command.need_memory({command.in, key_box.mkey_umem_id, key_box.mkey_umem_offset},
                                 key.length, 1, is_written));
  key.target = memory.address();
  key.pin = memory.pin()->shared_from_this();
  return {};
}

Status read_list(const Command& command, Fields context, bool has_equal_pieces,
                 sim::MemoryKey& key) {
  constexpr uint32_t kSmallestPieceLog2 = 12;
  sim::KeyContext& state = *key.context;
  key.kind = sim::MemoryKey::Kind::Indirect;
  HCASIM_TRY(capacity,
             command.within(context, mkc.translations_octword_size, 1, sim::kMaxKeyPieces));
  state.capacity = capacity;
  if (has_equal_pieces) {
    HCASIM_TRY(piece_log2, command.within(context, mkc.log_entity_size, kSmallestPieceLog2, 31));
    state.piece_length = uint64_t{1} << piece_log2;
  }

  const Field& size_field = key_box.translations_octword_actual_size;
  HCASIM_TRY(entries, command.within(command.in, size_field, 0, capacity));
  if (entries == 0) return {};
  const Bytes mailbox = command.in.bytes();
  const size_t size = size_t{entries} * sim::kSegmentSize;
  if (!fits(kListOffset, size, mailbox.size())) {
    return command.refuse(
        Refusal::BadInputLength, size_field, entries,
        text("the mailbox of {} bytes ends before that many entries", mailbox.size()));
  }
  const Bytes list = mailbox.subspan(kListOffset, size);
  if (const auto verdict = sim::mlx5::parse_key_list(list, state.piece_length, state.layout)) {
    return command.refuse(Refusal::BadParameter, size_field, entries, verdict->detail);
  }
  return {};
}

Status read_offloads(const Command& command, Fields context, sim::MemoryKey& key) {
  constexpr uint32_t kLargestBsf = 128;
  const sim::Profile& profile = command.context.profile();
  HCASIM_TRY(uses_bsf, command.within(context, mkc.bsf_en, 0, profile.signature_keys ? 1 : 0));
  HCASIM_TRY(crypto,
             command.within(context, mkc.crypto_en, 0, profile.xts != sim::Xts::None ? 1 : 0));
  if (uses_bsf == 0 && crypto == 0) return {};
  if (key.kind != sim::MemoryKey::Kind::Indirect) {
    return command.not_modelled("a signature or crypto key for pages");
  }
  HCASIM_TRY(room,
             command.within(context, mkc.bsf_octword_size, 1, kLargestBsf / sim::kSegmentSize));
  key.context->offloads = {.bsf_room = room * sim::kSegmentSize,
                           .uses_bsf = uses_bsf != 0,
                           .needs_encryption = crypto != 0,
                           .expects_odd_errors = context[mkc.expected_sigerr_count] != 0};
  return {};
}

}  // namespace

Status create_key(Command& command) {
  const Fields context = command.in.part(key_box.mkc);
  HCASIM_CHECK(command.forbid(command.in, {key_box.mkey_index, key_box.pg_access}));
  HCASIM_CHECK(command.forbid(context, {mkc.access_mode_4_2}));
  HCASIM_TRY(mode, command.within(context, mkc.access_mode_1_0, kPages, kListOfEqualPieces));
  HCASIM_TRY(pd, command.need<PdObject>(context, mkc.pd, "protection domain"));

  const auto object = std::make_shared<KeyObject>();
  sim::MemoryKey& key = object->key;
  key.pd = pd->number();
  key.iova = context[mkc.start_addr];
  key.length = context[mkc.length64] != 0 ? UINT64_MAX : context[mkc.len];
  for (const auto& [right, field] : kKeyRights) key.access |= context[field] != 0 ? right : 0;
  key.context = std::make_unique<sim::KeyContext>(
      sim::KeyContext{.is_free = context[mkc.free] != 0,
                      .local_read = context[mkc.lr] != 0,
                      .takes_umr = context[mkc.umr_en] != 0,
                      .takes_remote_invalidation = context[mkc.en_rinval] != 0,
                      .qp = context.word(mkc.qpn)});
  HCASIM_CHECK(mode == kPages ? place_region(command, key)
                              : read_list(command, context, mode == kListOfEqualPieces, key));
  HCASIM_CHECK(read_offloads(command, context, key));

  const sim::KeyLayout& layout = key.context->layout;
  if (!key.context->is_free && !layout.pieces().empty() && key.length > 0 &&
      !layout.at(key.length - 1)) {
    return command.refuse(Refusal::BadParameter, mkc.len, key.length,
                          "its list is shorter than that");
  }

  object->dependencies = std::move(command.dependencies);
  HCASIM_CHECK(object->activate(command.context));
  key.tag = context[mkc.mkey_7_0];
  command.context.adapter().keys.publish(key);
  command.resource = {Resource::Kind::Key, key.index.get(), object};
  command.out.set(key_box.mkey_index, key.index.get());
  return {};
}

Status query_key(Command& command) {
  const sim::MemoryKey& key = command.resource.as<KeyObject>().key;
  const sim::KeyContext& state = *key.context;
  const bool is_region = key.kind == sim::MemoryKey::Kind::Region;
  const Fields context = command.out.part(key_box.mkc);
  for (const auto& [right, field] : kKeyRights) context.set(field, (key.access & right) != 0);
  context.set(mkc.free, state.is_free)
      .set(mkc.umr_en, state.takes_umr)
      .set(mkc.lr, state.local_read)
      .set(mkc.access_mode_1_0, is_region                 ? kPages
                                : state.piece_length == 0 ? kList
                                                          : kListOfEqualPieces)
      .set(mkc.qpn, state.qp)
      .set(mkc.mkey_7_0, key.tag)
      .set(mkc.en_rinval, state.takes_remote_invalidation)
      .set(mkc.bsf_en, state.offloads.uses_bsf)
      .set(mkc.crypto_en, state.offloads.needs_encryption)
      .set(mkc.expected_sigerr_count, state.offloads.expects_odd_errors)
      .set(mkc.bsf_octword_size, state.offloads.bsf_room / sim::kSegmentSize)
      .set(mkc.pd, key.pd)
      .set(mkc.start_addr, key.iova)
      .set(mkc.len, key.length)
      .set(mkc.translations_octword_size, state.capacity);
  if (state.piece_length != 0)
    context.set(mkc.log_entity_size, std::countr_zero(state.piece_length));
  return {};
}

}  // namespace hcasim::abi::devx
