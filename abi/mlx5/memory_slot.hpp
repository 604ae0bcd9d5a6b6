#pragma once

#include "abi/uverbs/context.hpp"

namespace hcasim::abi {

/// Where a piece of device memory lies in its context's file. Slots are far enough apart for the
/// longest piece. The first holds the table of those in use, since forked children take slots too.
struct MemorySlot {
  static constexpr uint32_t kUnit = 64;

  /// ENOMEM once the context's pieces fill the adapter's memory.
  static Result<MemorySlot> claim(Context& context, uint64_t length);
  Status release(Context& context) const;

  /// What libmlx5 makes its offset of.
  uint16_t page_index() const;
  uint64_t first_page() const;

  uint32_t number = 0;
};

}  // namespace hcasim::abi
