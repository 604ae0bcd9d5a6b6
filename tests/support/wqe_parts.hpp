#pragma once

// What the WQEs and CQEs of the two families have in common.

#include <cstdint>
#include <span>

#include "tests/support/request.hpp"

namespace hcasim::test {

/// WQE sizes are counted in these.
inline constexpr size_t kSegmentSize = 16;
inline constexpr size_t kBlockSize = 64;
/// Where the control segment of either family has the opcode and the size.
inline constexpr size_t kWqeOpcodeByte = 3;
inline constexpr size_t kWqeSizeByte = 7;
inline constexpr uint32_t kInlineFlag = 1U << 31;
inline constexpr uint32_t k24Bits = 0xff'ffff;

uint8_t wqe_opcode(ibv_wr_opcode opcode);

void append(Bytes& wqe, const void* data, size_t length);
void append_be32(Bytes& wqe, uint32_t value);
/// The remote address and the atomic operands, as far as the request has them.
void append_remote_segments(Bytes& wqe, const Request& request);
/// A length of 0 is written as it is, and so means 2 GiB.
void append_pointers(Bytes& wqe, const SgeList& list);
void pad(Bytes& wqe, size_t multiple);
Bytes gather(const SgeList& list);

/// Stores to a device register, 8 bytes at a time, after everything written so far.
void write_register(void* target, std::span<const uint8_t> bytes);
void write_arm_doorbell(void* uar, uint32_t high, uint32_t low);
/// Stores a big-endian word that hands something to the device.
void publish(void* target, uint32_t value);

void set_error(Completion& completion, uint8_t syndrome, uint8_t vendor_syndrome);
void set_send_opcode(Completion& completion, uint8_t opcode_of_wqe);
/// `immediate` is big-endian.
void set_receive_opcode(Completion& completion, ibv_wr_opcode sent, uint32_t immediate);

}  // namespace hcasim::test
