#pragma once

#include <rdma/ib_user_sa.h>

#include "abi/cm/message.hpp"

// The two forms in which librdmacm knows a path.

namespace hcasim::abi::cm {

/// The flags of the one kind of path that Linux gives and takes.
inline constexpr uint32_t kPrimaryPath = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;

ib_path_rec_data packed(const Path& path);
Path unpacked(const ib_path_rec_data& data);
ib_user_path_rec in_older_form(const Path& path);

}  // namespace hcasim::abi::cm
