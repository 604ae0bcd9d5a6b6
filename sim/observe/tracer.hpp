#pragma once

#include <functional>

#include "sim/observe/observer.hpp"
#include "sim/observe/trace_event.hpp"

namespace hcasim::sim {

/// Decodes what engines do into events. It keeps nothing, so engines may share one.
class Tracer final : public Observer {
 public:
  /// Fills in the process.
  using Output = std::function<void(TraceEvent&)>;

  explicit Tracer(Output output) : output_(std::move(output)) {}

  void on_state(const Qp& qp) override;
  void on_command(const Adapter& adapter, std::string_view name, uint32_t object,
                  bool succeeded) override;
  void on_doorbell(const Qp& qp, const Doorbell* doorbell, uint32_t rung) override;
  void on_arm(const Adapter& adapter, uint32_t cq, const ArmRequest& request) override;
  void on_wqe(const Qp& qp, const Task& task) override;
  void on_wqe_end(const Qp& qp, const Task& task, std::optional<ibv_wc_status> status) override;
  void on_receive_wqe(const Qp& qp, const ReceiveWqe& wqe) override;
  void on_packet(const Qp& qp, Direction direction, const Packet& packet, uint32_t size) override;
  void on_frame(const Qp& qp, Direction direction, std::span<const std::byte> frame) override;
  void on_drop(const Qp& qp, DropReason reason, uint32_t detail) override;
  void on_cqe(const Adapter& adapter, uint32_t cq, uint64_t index,
              const Completion& completion) override;

 private:
  /// `decode` makes the event. If memory runs out it is lost, and the engine goes on.
  template <class Decode>
  void emit(const Adapter& adapter, uint32_t qp, Decode decode) const;
  template <class Decode>
  void emit(const Qp& qp, Decode decode) const;

  Output output_;
};

}  // namespace hcasim::sim
