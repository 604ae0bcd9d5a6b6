#include "abi/devx/command.hpp"

#include "abi/mlx5/uars.hpp"
#include "sim/base/text.hpp"

namespace hcasim::abi::devx {
namespace {

/// Real syndromes are arbitrary 24-bit numbers too.
uint32_t syndrome_of(const Field& field) { return stable_hash(field.name) & 0xffffff; }

}  // namespace

Error Command::refuse(Refusal status, const Field& field, uint64_t value,
                      const std::string& why) const {
  const uint32_t syndrome = syndrome_of(field);
  out.set(header::kStatus, static_cast<uint8_t>(status)).set(header::kSyndrome, syndrome);
  return {EREMOTEIO, text("{} is {:#x}, but {} (status {:#x}, syndrome {:#x})", field.name, value,
                          why, static_cast<uint8_t>(status), syndrome)};
}

Error Command::not_modelled(const std::string& what) const {
  out.set(header::kStatus, static_cast<uint8_t>(Refusal::BadOpcode));
  out.set(header::kSyndrome, syndrome_of(header::kOpcode));
  return context.not_modelled(what.c_str());
}

Error Command::unknown(Fields fields, const Field& field, const char* kind) const {
  return refuse(Refusal::BadResource, field, fields[field],
                text("this context has no such {}", kind));
}

Result<uint32_t> Command::within(Fields fields, const Field& field, uint32_t least,
                                 uint32_t most) const {
  const uint32_t value = fields.word(field);
  if (value >= least && value <= most) return value;
  return refuse(
      Refusal::BadParameter, field, value,
      least == most ? text("it must be {}", least) : text("it must be from {} to {}", least, most));
}

Status Command::forbid(Fields fields, std::initializer_list<Field> switches) const {
  for (const Field& field : switches) {
    if (fields[field] != 0) return not_modelled(text("a {} other than 0", field.name));
  }
  return {};
}

Result<sim::Uar*> Command::need_uar(Fields fields, const Field& field) {
  const auto lease = uars_of(context).lease_allocated(fields.word(field));
  if (!lease) return unknown(fields, field, "UAR; give the page_id of mlx5dv_devx_alloc_uar");
  dependencies.push_back(lease->holder);
  return lease->uar;
}

Result<uint64_t> Command::need_memory(const Place& place, uint64_t size, uint32_t alignment,
                                      bool device_writes) {
  const uint64_t id = place.fields[place.id];
  const auto found = context.objects().get<Umem>(id - Umem::id_of(0));
  if (!found) return unknown(place.fields, place.id, "umem");
  const Umem& umem = **found;
  const uint64_t offset = place.fields[place.offset];
  if (!fits(offset, size, umem.size)) {
    return refuse(Refusal::BadParameter, place.offset, offset,
                  text("{} bytes from there leave the umem of {} bytes", size, umem.size));
  }
  if ((umem.address + offset) % alignment != 0) {
    return refuse(
        Refusal::BadParameter, place.offset, offset,
        text("that gives {:#x}, which is no multiple of {}", umem.address + offset, alignment));
  }
  if (device_writes && !umem.is_writable) {
    return refuse(Refusal::BadParameter, place.id, id, "that umem lacks IBV_ACCESS_LOCAL_WRITE");
  }
  dependencies.push_back(*found);
  return umem.address + offset;
}

Result<sim::QueueMemory> Command::need_record(const Place& place, size_t words) {
  HCASIM_TRY(address, need_memory(place, words * sizeof(uint32_t), sizeof(uint32_t), false));
  return context.pin_record(address, words);
}

}  // namespace hcasim::abi::devx
