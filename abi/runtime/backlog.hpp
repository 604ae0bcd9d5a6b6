#pragma once

namespace hcasim::abi {

/// Events that wait for room in the program's descriptor.
class Backlog {
 public:
  /// Writes what did not fit before. False if some is still left.
  virtual bool flush() = 0;

 protected:
  ~Backlog() = default;
};

}  // namespace hcasim::abi
