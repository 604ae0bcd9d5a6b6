#include "tests/support/buffer.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace hcasim::test {
namespace {

constexpr uint8_t kCanary = 0xca;

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

uint8_t* map(size_t length) {
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  check(start == MAP_FAILED ? -1 : 0, "mmap");
  return static_cast<uint8_t*>(start);
}

bool all_are(const uint8_t* start, size_t length, uint8_t value) {
  return std::all_of(start, start + length, [value](uint8_t byte) { return byte == value; });
}

}  // namespace

Bytes pattern(uint32_t seed, size_t length) {
  Bytes bytes(length);
  uint64_t state = (seed + uint64_t{1}) * 0x9e37'79b9'7f4a'7c15;
  for (uint8_t& byte : bytes) {
    state = state * 6364136223846793005U + 1;
    byte = static_cast<uint8_t>((state >> 40) % 255 + 1);
  }
  return bytes;
}

void Buffer::Unmap::operator()(uint8_t* start) const { munmap(start, length); }

Buffer::Buffer(ibv_pd* pd, size_t size, unsigned access)
    : mapping_(map(size + 2 * page_size()), Unmap{size + 2 * page_size()}),
      data_(mapping_.get() + page_size()),
      size_(size),
      mr_(own(ibv_reg_mr(pd, data_, size, access), "ibv_reg_mr")) {
  std::memset(mapping_.get(), kCanary, page_size());
  std::memset(data_ + size_, kCanary, page_size());
}

ibv_sge Buffer::sge(size_t offset, size_t length) const {
  return {remote(offset).address, static_cast<uint32_t>(length), mr_->lkey};
}

Remote Buffer::remote(size_t offset) const {
  return {reinterpret_cast<uintptr_t>(data_) + offset, mr_->rkey};
}

size_t Buffer::length_within(size_t offset, size_t length) const {
  if (offset > size_ || (length != kToTheEnd && length > size_ - offset)) {
    throw std::out_of_range("the range leaves the buffer");
  }
  return std::min(length, size_ - offset);
}

void Buffer::fill(uint32_t seed, size_t offset, size_t length) {
  const Bytes content = pattern(seed, length_within(offset, length));
  std::copy(content.begin(), content.end(), data_ + offset);
}

bool Buffer::holds(uint32_t seed, size_t offset, size_t length) const {
  const Bytes expected = pattern(seed, length_within(offset, length));
  return std::equal(expected.begin(), expected.end(), data_ + offset);
}

void Buffer::clear() { std::memset(data_, 0, size_); }

bool Buffer::is_zero(size_t offset, size_t length) const {
  return all_are(data_ + offset, length_within(offset, length), 0);
}

Bytes Buffer::bytes(size_t offset, size_t length) const {
  return {data_ + offset, data_ + offset + length_within(offset, length)};
}

uint64_t Buffer::word(size_t offset) const {
  uint64_t value = 0;
  std::memcpy(&value, data_ + offset, length_within(offset, sizeof value));
  return value;
}

void Buffer::set_word(size_t offset, uint64_t value) {
  std::memcpy(data_ + offset, &value, length_within(offset, sizeof value));
}

bool Buffer::canaries_intact() const {
  return all_are(mapping_.get(), page_size(), kCanary) &&
         all_are(data_ + size_, page_size(), kCanary);
}

}  // namespace hcasim::test
