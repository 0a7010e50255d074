#pragma once

namespace nnbounds {

// How many threads the kernels that this thread calls may use. Returns the previous number.
int swap_thread_count(int count);

}  // namespace nnbounds
