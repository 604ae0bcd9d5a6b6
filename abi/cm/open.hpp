#pragma once

#include <sys/sysmacros.h>
#include <sys/types.h>

#include "abi/sysfs/mounts.hpp"
#include "sim/base/result.hpp"

namespace hcasim::abi::cm {

/// The device number of /dev/infiniband/rdma_cm, a miscellaneous device.
inline dev_t node_number() { return makedev(kCmMajor, kCmMinor); }

/// Opens that node with open(2)'s `flags`, and returns a tracked descriptor.
Result<int> open_channel(int flags);

}  // namespace hcasim::abi::cm
