#pragma once

#include <cstddef>
#include <cstdint>

namespace nnbounds {

// Reading a page of a mapped file that has been cut short raises SIGBUS, which ends the process. A guarded mapping
// turns into zeros instead, and is marked as lost: its reader must ask before it trusts what it has read.
// Callers hold Python's global interpreter lock.

// The guard's number, or −1 if there is no room for another.
int guard_mapping(std::uintptr_t start, std::size_t bytes);
bool is_lost(int guard);
void drop_guard(int guard);

}  // namespace nnbounds
