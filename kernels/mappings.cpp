#include "mappings.hpp"

#include <signal.h>
#include <sys/mman.h>

#include <atomic>

namespace nnbounds {
namespace {

constexpr int MAX_GUARDS = 4096;

struct Guard {
    std::atomic<std::uintptr_t> start, end;  // free while `end` is 0
    std::atomic<bool> lost;
} guards[MAX_GUARDS];

struct sigaction previous;

void on_bus_error(int, siginfo_t* info, void*) {
    const auto address = reinterpret_cast<std::uintptr_t>(info->si_addr);
    for (Guard& guard : guards) {
        const std::uintptr_t end = guard.end, start = guard.start;
        if (info->si_code <= 0 || address < start || address >= end) continue;
        guard.lost = true;
        if (mmap(reinterpret_cast<void*>(start), end - start, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) return;
    }
    // Someone else's. The earlier handler gets it once, since that one may hand it back.
    sigaction(SIGBUS, &previous, nullptr);
    previous = {};
    if (info->si_code <= 0) raise(SIGBUS);  // it was sent, so returning would not bring it again
}

bool install_handler() {
    struct sigaction current, ours = {};
    if (sigaction(SIGBUS, nullptr, &current)) return false;
    if (current.sa_sigaction == on_bus_error) return true;
    ours.sa_sigaction = on_bus_error;
    ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
    return sigaction(SIGBUS, &ours, &previous) == 0;
}

}  // namespace

int guard_mapping(std::uintptr_t start, std::size_t bytes) {
    if (!install_handler()) return -1;
    for (int i = 0; i < MAX_GUARDS; ++i)
        if (guards[i].end == 0) {
            guards[i].lost = false, guards[i].start = start, guards[i].end = start + bytes;
            return i;
        }
    return -1;
}

bool is_lost(int guard) { return guard < 0 || guard >= MAX_GUARDS || guards[guard].lost; }

void drop_guard(int guard) {
    if (guard >= 0 && guard < MAX_GUARDS) guards[guard].end = 0;
}

}  // namespace nnbounds
