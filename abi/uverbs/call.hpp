#pragma once

#include <array>
#include <span>
#include <vector>

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include "abi/runtime/refusals.hpp"

namespace hcasim::abi {

class Context;

/// Like Result<T>, which cannot hold the kernel's structures that end in a flexible array.
template <class T>
class [[nodiscard]] CopiedIn {
 public:
  explicit operator bool() const { return static_cast<bool>(status_); }
  T& operator*() { return *reinterpret_cast<T*>(bytes_.data()); }
  const Error& error() const { return status_.error(); }

 private:
  friend class Call;
  alignas(T) std::array<std::byte, sizeof(T)> bytes_{};
  Status status_;
};

/// One RDMA_VERBS_IOCTL: our copy of its attributes, and checked access to the buffers they name.
///
/// A command of the older write interface comes tunnelled in one, as four buffers: request and
/// response, each with a core and a vendor part.
class Call {
 public:
  static Result<Call> read(Context& context, void* header);

  /// Room for a call that hcasim makes itself.
  struct Tunnel {
    alignas(ib_uverbs_ioctl_hdr) std::array<std::byte, sizeof(ib_uverbs_ioctl_hdr)> header;
    std::array<ib_uverbs_attr, 5> attributes;
  };
  /// A write command with these core buffers, and with this call's vendor buffers.
  Result<Call> as_write(Tunnel& tunnel, uint32_t command, std::span<const std::byte> request,
                        std::span<std::byte> response) const;

  Context& context() const { return *context_; }
  const ib_uverbs_ioctl_hdr& header() const {
    return *reinterpret_cast<const ib_uverbs_ioctl_hdr*>(header_.data());
  }
  /// Refuses what Linux refuses: a repeated attribute, or an unknown one that is mandatory.
  Status check_attributes(std::span<const uint16_t> known) const;

  bool has(uint16_t id) const { return find(id) != nullptr; }
  /// 0 if the attribute is absent.
  size_t size_of(uint16_t id) const;
  /// A number, a handle or a descriptor.
  Result<uint64_t> value(uint16_t id) const;
  Status set_value(uint16_t id, uint64_t value) const;

  /// All of a buffer, which must be there.
  Result<std::vector<std::byte>> bytes(uint16_t id) const;
  /// A buffer of at least `least` bytes. What a shorter one lacks is zero.
  template <class T>
  CopiedIn<T> input(uint16_t id, size_t least = sizeof(T)) const {
    CopiedIn<T> copy;
    copy.status_ = copy_in(id, copy.bytes_.data(), sizeof(T), least);
    return copy;
  }
  /// Writes as much as the buffer takes, and zeros after that. An absent buffer takes nothing.
  Status output(uint16_t id, std::span<const std::byte> bytes) const;
  template <class T>
  Status output_value(uint16_t id, const T& value) const {
    return output(id, std::as_bytes(std::span(&value, 1)));
  }

  template <class T>
  CopiedIn<T> request(size_t least = sizeof(T)) const {
    return input<T>(UVERBS_ATTR_CORE_IN, least);
  }
  template <class T>
  CopiedIn<T> vendor_request(size_t least = sizeof(T)) const {
    return input<T>(UVERBS_ATTR_UHW_IN, least);
  }
  template <class T>
  Status respond(const T& response) const {
    return output_value(UVERBS_ATTR_CORE_OUT, response);
  }
  template <class T>
  Status respond_as_vendor(const T& response) const {
    return output_value(UVERBS_ATTR_UHW_OUT, response);
  }

 private:
  Call() = default;
  const ib_uverbs_attr* find(uint16_t id) const;
  /// Where the attribute lies in the program's memory.
  ib_uverbs_attr* original_of(const ib_uverbs_attr& attribute) const;
  Status copy_in(uint16_t id, void* to, size_t size, size_t least) const;

  Context* context_ = nullptr;
  ib_uverbs_ioctl_hdr* original_ = nullptr;
  alignas(ib_uverbs_ioctl_hdr) std::array<std::byte, sizeof(ib_uverbs_ioctl_hdr)> header_{};
  std::vector<ib_uverbs_attr> attributes_;
};

using Handler = Status (*)(const Call&);

/// The ids of a method whose attributes are numbered in a row.
template <uint16_t kFirst, size_t kCount>
inline constexpr std::array<uint16_t, kCount> kAttributesFrom = [] {
  std::array<uint16_t, kCount> ids{};
  for (size_t i = 0; i < kCount; ++i) ids[i] = kFirst + i;
  return ids;
}();
template <size_t kCount>
inline constexpr std::span<const uint16_t> kCoreAttributes = kAttributesFrom<0, kCount>;
template <size_t kCount>
inline constexpr std::span<const uint16_t> kVendorAttributes =
    kAttributesFrom<1 << UVERBS_ID_NS_SHIFT, kCount>;

/// A forked child has its own copy of a context's objects, but no engine that runs. An import needs
/// the objects as their owner has them now.
enum class Needs : uint8_t { Engine, Context, Owner };

/// A native method of the ioctl interface.
struct Method {
  Verb verb;
  uint16_t object;
  uint16_t method;
  std::span<const uint16_t> attributes;
  Handler handler;
  Needs needs = Needs::Engine;
  /// False if it never waits as for firmware.
  bool waits = true;
};

}  // namespace hcasim::abi
