#pragma once

#include <cstdint>

#include <infiniband/verbs.h>

#include "sim/base/result.hpp"

namespace hcasim::abi {

const char* name_of(ibv_qp_state state);

/// EINVAL, with the cause, unless a QP of `type` may go from one state to the other with the
/// IBV_QP_* attributes in `mask`.
Status check_transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, uint32_t mask);

}  // namespace hcasim::abi
