#pragma once

#include "abi/cm/message.hpp"
#include "sim/engine.hpp"

// On a real wire a message is a management datagram between the two ports' QPs number 1. Counters
// and captures see it as that.

namespace hcasim::abi::cm {

/// Of one that this process sends to `to`.
void note_sent(sim::Engine& engine, sim::MemberId to, const Message& message);
void note_received(sim::Engine& engine, sim::MemberId from, const Message& message);

}  // namespace hcasim::abi::cm
