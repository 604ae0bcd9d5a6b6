#include "abi/uverbs/vendor.hpp"

#include "abi/uverbs/context.hpp"

namespace hcasim::abi {

Status Vendor::start_clock(Context& context, uint64_t counter_page,
                           std::optional<uint64_t> conversion_page) {
  HCASIM_TRY(counter, context.map_page(counter_page));
  counter_page_ = std::move(counter);
  if (conversion_page) {
    HCASIM_TRY(conversion, context.map_page(*conversion_page));
    conversion_page_ = std::move(conversion);
  }
  sim::Engine& engine = context.engine();
  clock_.emplace(context.profile(), engine.time, sim::bytes_of(counter_page_),
                 sim::bytes_of(conversion_page_), engine.clock_skew, engine.skewed_since);
  engine.clocks.push_back(*clock_);
  return {};
}

}  // namespace hcasim::abi
