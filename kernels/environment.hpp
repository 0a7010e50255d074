// The floating-point environment that every kernel assumes: round to nearest, subnormals kept, no traps.
// Another library may have left the calling thread in any other.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace nnbounds {

#if defined(__x86_64__)
constexpr std::uint64_t STANDARD_ENVIRONMENT = 0x1f80;
inline std::uint64_t get_environment() { return _mm_getcsr(); }
inline void set_environment(std::uint64_t state) { _mm_setcsr(static_cast<unsigned>(state)); }
#elif defined(__aarch64__)
constexpr std::uint64_t STANDARD_ENVIRONMENT = 0;
inline std::uint64_t get_environment() {
    std::uint64_t state;
    asm volatile("mrs %0, fpcr" : "=r"(state));
    return state;
}
inline void set_environment(std::uint64_t state) { asm volatile("msr fpcr, %0" : : "r"(state) : "memory"); }
#else
#error "nnbounds runs on x86-64 and aarch64"
#endif

}  // namespace nnbounds
