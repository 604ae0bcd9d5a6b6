#pragma once

#include <map>
#include <memory>
#include <typeindex>
#include <vector>

#include "sim/base/result.hpp"
#include "sim/base/text.hpp"

namespace hcasim::abi {

/// Something that a program holds a handle of. Objects own what they depend on, so an object is
/// busy while it has a second owner, and a closing context takes them down in the right order.
class Object {
 public:
  Object() = default;
  virtual ~Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
};

/// One of a limited number of objects.
class Quota {
 public:
  Quota() = default;
  Quota(const Quota&) = delete;
  Quota& operator=(const Quota&) = delete;
  ~Quota() {
    if (used_ != nullptr) --*used_;
  }

  Status take(uint32_t& used, uint32_t limit) {
    if (used >= limit)
      return Error{ENOMEM, text("it has {} such objects, which is the limit", limit)};
    used_ = &++used;
    return {};
  }

 private:
  uint32_t* used_ = nullptr;
};

class ObjectTable {
 public:
  /// The handle that `add` will give. An object is added only once its response is written.
  uint32_t next_handle() const { return free_.empty() ? objects_.size() : free_.back(); }

  void add(std::shared_ptr<Object> object) {
    if (free_.empty()) return objects_.push_back(std::move(object));
    objects_[free_.back()] = std::move(object);
    free_.pop_back();
  }

  template <class T>
  Result<std::shared_ptr<T>> get(uint64_t handle) const {
    if (handle >= objects_.size() || !objects_[handle]) return Error{ENOENT};
    std::shared_ptr<T> object = std::dynamic_pointer_cast<T>(objects_[handle]);
    if (!object) return Error{EINVAL};
    return object;
  }

  /// The object, if nothing else depends on it.
  template <class T>
  Result<T*> get_unused(uint64_t handle) const {
    HCASIM_TRY(object, get<T>(handle));
    if (object.use_count() > 2) return Error{EBUSY};
    return object.get();
  }

  void remove(uint32_t handle) {
    free_.push_back(handle);
    objects_[handle].reset();
  }

  template <class T>
  Status destroy(uint64_t handle) {
    HCASIM_CHECK(get_unused<T>(handle));
    remove(handle);
    return {};
  }

  /// Firmware commands name objects by the device's numbers instead of by handles.
  template <class T>
  void enrol(uint32_t number, const std::shared_ptr<T>& object) {
    numbered_[{typeid(T), number}] = object;
  }

  /// Null if there is none.
  template <class T>
  std::shared_ptr<T> by_number(uint32_t number) const {
    const auto found = numbered_.find({typeid(T), number});
    return found != numbered_.end() ? std::static_pointer_cast<T>(found->second.lock()) : nullptr;
  }

  void clear() { objects_.clear(); }

 private:
  std::vector<std::shared_ptr<Object>> objects_;
  std::vector<uint32_t> free_;
  std::map<std::pair<std::type_index, uint32_t>, std::weak_ptr<Object>> numbered_;
};

}  // namespace hcasim::abi
