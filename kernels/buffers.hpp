#pragma once

#include <cstddef>

namespace nnbounds {

// Aligned memory that is reused after release. A fresh mapping costs more in page faults than most
// kernels take to fill it. Callers hold Python's global interpreter lock.
void* acquire_buffer(std::size_t bytes);
void release_buffer(void* buffer) noexcept;

// Sets how much may be held beyond what was asked for: idle buffers, and the unused ends of those in use.
std::size_t swap_unused_limit(std::size_t bytes);

}  // namespace nnbounds
