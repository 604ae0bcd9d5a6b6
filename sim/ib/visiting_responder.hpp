#pragma once

#include "sim/ib/atomics.hpp"
#include "sim/ib/visits.hpp"

namespace hcasim::sim {

/// Acts for the responder of another process, for one request. It takes no request that the
/// Responder would not, and leaves the rest to that.
class VisitingResponder {
 public:
  /// `port` is the requester's. `buffer` bounds the data.
  VisitingResponder(Visit& visit, const LocalPort& port, const Visits::Errand& errand,
                    std::span<std::byte> buffer)
      : visit_(visit), port_(port), errand_(errand), buffer_(buffer) {}

  /// If it returns false, the request has not been executed.
  bool execute(ExhibitName name);
  Visits::Hindrance hindrance() const { return hindrance_; }

  const Packet& answer() const { return answer_; }
  Bytes answer_data() const { return answer_data_; }

 private:
  using Hindrance = Visits::Hindrance;

  bool decline(Hindrance hindrance) {
    hindrance_ = hindrance;
    return false;
  }
  /// Works on `connection_`, and changes nothing in the other process.
  bool prepare();
  bool passes_ports() const;
  /// Each sets the headers of the answer.
  bool is_connected();
  bool is_for_dc_target();
  /// Returns its address, or 0.
  uintptr_t find_connection();
  bool find_domain();
  /// Sets `target_` to that part of the range, if all of the range may be used.
  bool aim(const KeyUse& use, uint32_t offset, uint32_t size);
  /// Each returns whether it can be done, and sets what is to be written.
  bool write(const Payload& data);
  bool read(bool is_duplicate);
  bool apply_atomic();
  void tally(uint32_t request_size);

  Visit& visit_;
  const LocalPort& port_;
  const Visits::Errand& errand_;
  const Packet& request_ = errand_.request;
  std::span<std::byte> buffer_;

  ResponderView view_{};
  ConnectionView connection_{};
  Hindrance hindrance_ = Hindrance::None;
  uintptr_t target_ = 0;
  Bytes written_;
  uint64_t word_ = 0;
  Packet answer_;
  Bytes answer_data_;
};

}  // namespace hcasim::sim
