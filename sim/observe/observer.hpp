#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include <infiniband/verbs.h>

namespace hcasim::sim {

enum class DropReason : uint8_t;
class Qp;
struct Adapter;
struct ArmRequest;
struct Completion;
struct Doorbell;
struct Packet;
struct ReceiveWqe;
struct Task;

/// Sees what an engine does, under the engine's lock, and changes nothing.
class Observer {
 public:
  enum class Direction : uint8_t { Sent, Received };

  virtual void on_state(const Qp& qp) = 0;
  /// A firmware command on `object`, which is 0 if it was to be created and was not.
  virtual void on_command(const Adapter& /*adapter*/, std::string_view /*name*/,
                          uint32_t /*object*/, bool /*succeeded*/) {}
  /// `rung` is where the announced WQEs now end. Without `doorbell`, its value was overwritten.
  virtual void on_doorbell(const Qp& qp, const Doorbell* doorbell, uint32_t rung) = 0;
  virtual void on_arm(const Adapter& adapter, uint32_t cq, const ArmRequest& request) = 0;
  virtual void on_wqe(const Qp& qp, const Task& task) = 0;
  /// Without `status`, the QP was reset or destroyed first.
  virtual void on_wqe_end(const Qp& qp, const Task& task, std::optional<ibv_wc_status> status) = 0;
  virtual void on_receive_wqe(const Qp& qp, const ReceiveWqe& wqe) = 0;
  virtual void on_packet(const Qp& qp, Direction direction, const Packet& packet,
                         uint32_t size) = 0;
  /// As it is on the wire.
  virtual void on_frame(const Qp& qp, Direction direction, std::span<const std::byte> frame) = 0;
  /// A reliable QP learns that its oldest packet will get no answer.
  virtual void on_drop(const Qp& qp, DropReason reason, uint32_t detail) = 0;
  virtual void on_cqe(const Adapter& adapter, uint32_t cq, uint64_t index,
                      const Completion& completion) = 0;

 protected:
  ~Observer() = default;
};

}  // namespace hcasim::sim
