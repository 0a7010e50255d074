// A small thread pool. No result depends on how work is divided.
#include "threads.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "environment.hpp"
#include "interface.hpp"

namespace nnbounds {
namespace {

thread_local int thread_count = 1;

struct Job {
    void (*work)(const void*, Index, Index);
    const void* context;
    Index count, piece;
    std::atomic<Index> next{0};

    void drain() {
        const auto saved = get_environment();
        set_environment(STANDARD_ENVIRONMENT);
        for (Index begin; (begin = next.fetch_add(piece)) < count;) work(context, begin, std::min(count, begin + piece));
        set_environment(saved);
    }
};

class Pool {
  public:
    const pid_t owner = getpid();

    // False, with nothing done, if another caller has the pool.
    bool run(Job& work, int helpers) {
        std::unique_lock<std::mutex> mine(busy, std::try_to_lock);
        if (!mine) return false;
        try {
            for (; started < helpers; ++started) std::thread(&Pool::serve, this).detach();
        } catch (const std::system_error&) {  // fewer threads do the same work
        }
        {
            std::lock_guard<std::mutex> guard(lock);
            job = &work;
            seats = helpers;
        }
        wake.notify_all();
        work.drain();
        {
            std::lock_guard<std::mutex> guard(lock);
            seats = 0;
        }
        while (working > 0) std::this_thread::yield();
        return true;
    }

  private:
    void serve() {
        for (;;) {
            // Kernels come in quick succession, and waking from sleep takes as long as a small one.
            const auto patience = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
            while (seats == 0 && std::chrono::steady_clock::now() < patience) std::this_thread::yield();
            std::unique_lock<std::mutex> guard(lock);
            wake.wait(guard, [this] { return seats > 0; });
            --seats;
            ++working;
            Job* mine = job;
            guard.unlock();
            mine->drain();
            --working;
        }
    }

    std::mutex busy, lock;
    std::condition_variable wake;
    Job* job = nullptr;
    int started = 0;
    std::atomic<int> seats{0}, working{0};
};

// Never freed, since its threads live until exit. A forked child has none of them and starts afresh.
Pool& pool() {
    static std::atomic<Pool*> current{nullptr};
    Pool* found = current;
    if (!found || found->owner != getpid()) {
        Pool* fresh = new Pool;
        if (current.compare_exchange_strong(found, fresh)) return *fresh;
        delete fresh;
    }
    return *found;
}

}  // namespace

int swap_thread_count(int count) {
    const int previous = thread_count;
    thread_count = std::max(count, 1);
    return previous;
}

void run_parallel(Index count, Index grain, void (*work)(const void*, Index, Index), const void* context) {
    if (count <= 0) return;
    grain = std::max<Index>(grain, 1);
    const Index grains = (count + grain - 1) / grain, threads = std::min<Index>(thread_count, grains);
    Job job{work, context, count, threads == 1 ? count : grain * std::max<Index>(1, grains / (16 * threads))};
    if (threads == 1 || !pool().run(job, int(threads) - 1)) job.drain();
}

}  // namespace nnbounds
