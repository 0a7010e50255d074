#include "buffers.hpp"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <new>
#include <utility>
#include <vector>

namespace nnbounds {
namespace {

constexpr std::size_t HEADER = 64, MAX_IDLE_BUFFERS = 64;

std::size_t& capacity(void* block) { return static_cast<std::size_t*>(block)[0]; }
std::size_t& asked(void* block) { return static_cast<std::size_t*>(block)[1]; }

// Oldest first. Never destroyed, since arrays may be released during exit.
std::vector<void*>& idle = *new std::vector<void*>;
std::size_t unused_bytes = 0, unused_limit = std::size_t{192} << 20;

// Fresh memory costs a fault for each page. This is only advice, so a failure does not matter.
void prefer_huge_pages([[maybe_unused]] void* block, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
    constexpr std::size_t HUGE_PAGE = std::size_t{2} << 20;
    const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(block) % HUGE_PAGE;
    if (bytes >= 2 * HUGE_PAGE) madvise(static_cast<char*>(block) + skipped, (bytes - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#endif
}

void free_excess() {
    while (!idle.empty() && (unused_bytes > unused_limit || idle.size() > MAX_IDLE_BUFFERS)) {
        unused_bytes -= capacity(idle.front());
        std::free(idle.front());
        idle.erase(idle.begin());
    }
}

}  // namespace

void* acquire_buffer(std::size_t bytes) {
    idle.reserve(MAX_IDLE_BUFFERS + 1);
    for (std::size_t i = idle.size(); i-- > 0;) {
        void* block = idle[i];
        if (capacity(block) >= bytes && capacity(block) / 2 <= bytes) {
            idle.erase(idle.begin() + std::ptrdiff_t(i));
            unused_bytes -= asked(block) = bytes;
            return static_cast<char*>(block) + HEADER;
        }
    }
    void* block = nullptr;
    if (bytes + HEADER < bytes || posix_memalign(&block, HEADER, bytes + HEADER)) throw std::bad_alloc();
    prefer_huge_pages(block, bytes);
    capacity(block) = asked(block) = bytes;
    return static_cast<char*>(block) + HEADER;
}

void release_buffer(void* buffer) noexcept {
    idle.push_back(static_cast<char*>(buffer) - HEADER);
    unused_bytes += asked(idle.back());
    free_excess();
}

std::size_t swap_unused_limit(std::size_t bytes) {
    std::swap(bytes, unused_limit);
    free_excess();
    return bytes;
}

}  // namespace nnbounds
