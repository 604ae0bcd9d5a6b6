#include <bit>

#include "abi/devx/command.hpp"
#include "sim/format/segments.hpp"
#include "sim/mlx5/umr.hpp"

namespace hcasim::abi::devx {
namespace {

enum AccessMode : uint8_t { kPhysical, kPages, kList, kListOfEqualPieces };

/// In bytes.
constexpr size_t kListOffset = 0x110;

constexpr auto kKeyRights =
    std::to_array<std::pair<uint32_t, Field>>({{IBV_ACCESS_LOCAL_WRITE, mkc::kLw},
                                               {IBV_ACCESS_REMOTE_READ, mkc::kRr},
                                               {IBV_ACCESS_REMOTE_WRITE, mkc::kRw},
                                               {IBV_ACCESS_REMOTE_ATOMIC, mkc::kA}});

Status place_region(Command& command, sim::MemoryKey& key) {
  if (key.context->is_free) return command.not_modelled("a free key for pages");
  const bool is_written = key.access & ~IBV_ACCESS_REMOTE_READ;
  HCASIM_TRY(address,
             command.need_memory({command.in, key_box::kMkeyUmemId, key_box::kMkeyUmemOffset},
                                 key.length, 1, is_written));
  key.target = address;
  return {};
}

Status read_list(const Command& command, Fields context, bool has_equal_pieces,
                 sim::MemoryKey& key) {
  constexpr uint32_t kSmallestPieceLog2 = 12;
  sim::KeyContext& state = *key.context;
  key.kind = sim::MemoryKey::Kind::Indirect;
  HCASIM_TRY(capacity,
             command.within(context, mkc::kTranslationsOctwordSize, 1, sim::kMaxKeyPieces));
  state.capacity = capacity;
  if (has_equal_pieces) {
    HCASIM_TRY(piece_log2, command.within(context, mkc::kLogEntitySize, kSmallestPieceLog2, 31));
    state.piece_length = uint64_t{1} << piece_log2;
  }

  const Field& size_field = key_box::kTranslationsOctwordActualSize;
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

}  // namespace

Status create_key(Command& command) {
  const Fields context = command.in.part(key_box::kMkc);
  HCASIM_CHECK(command.forbid(command.in, {key_box::kMkeyIndex, key_box::kPgAccess}));
  HCASIM_CHECK(command.forbid(context, {mkc::kBsfEn, mkc::kCryptoEn, mkc::kAccessMode42}));
  HCASIM_TRY(mode, command.within(context, mkc::kAccessMode10, kPages, kListOfEqualPieces));
  HCASIM_TRY(pd, command.need<PdObject>(context, mkc::kPd, "protection domain"));

  const auto object = std::make_shared<KeyObject>();
  sim::MemoryKey& key = object->key;
  key.pd = pd->number();
  key.iova = context[mkc::kStartAddr];
  key.length = context[mkc::kLength64] != 0 ? UINT64_MAX : context[mkc::kLen];
  for (const auto& [right, field] : kKeyRights) key.access |= context[field] != 0 ? right : 0;
  key.context = std::make_unique<sim::KeyContext>(
      sim::KeyContext{.is_free = context[mkc::kFree] != 0,
                      .local_read = context[mkc::kLr] != 0,
                      .takes_umr = context[mkc::kUmrEn] != 0,
                      .takes_remote_invalidation = context[mkc::kEnRinval] != 0,
                      .qp = context.word(mkc::kQpn)});
  HCASIM_CHECK(mode == kPages ? place_region(command, key)
                              : read_list(command, context, mode == kListOfEqualPieces, key));

  const sim::KeyLayout& layout = key.context->layout;
  if (!key.context->is_free && !layout.pieces().empty() && key.length > 0 &&
      !layout.at(key.length - 1)) {
    return command.refuse(Refusal::BadParameter, mkc::kLen, key.length,
                          "its list is shorter than that");
  }

  object->dependencies = std::move(command.dependencies);
  HCASIM_CHECK(object->activate(command.context));
  key.tag = context[mkc::kMkey70];
  command.resource = {Resource::Kind::Key, key.index.get(), object};
  command.out.set(key_box::kMkeyIndex, key.index.get());
  return {};
}

Status query_key(Command& command) {
  const sim::MemoryKey& key = command.resource.as<KeyObject>().key;
  const sim::KeyContext& state = *key.context;
  const bool is_region = key.kind == sim::MemoryKey::Kind::Region;
  const Fields context = command.out.part(key_box::kMkc);
  for (const auto& [right, field] : kKeyRights) context.set(field, (key.access & right) != 0);
  context.set(mkc::kFree, state.is_free)
      .set(mkc::kUmrEn, state.takes_umr)
      .set(mkc::kLr, state.local_read)
      .set(mkc::kAccessMode10, is_region                 ? kPages
                               : state.piece_length == 0 ? kList
                                                         : kListOfEqualPieces)
      .set(mkc::kQpn, state.qp)
      .set(mkc::kMkey70, key.tag)
      .set(mkc::kEnRinval, state.takes_remote_invalidation)
      .set(mkc::kPd, key.pd)
      .set(mkc::kStartAddr, key.iova)
      .set(mkc::kLen, key.length)
      .set(mkc::kTranslationsOctwordSize, state.capacity);
  if (state.piece_length != 0)
    context.set(mkc::kLogEntitySize, std::countr_zero(state.piece_length));
  return {};
}

}  // namespace hcasim::abi::devx
