// Runs tasks on the OpenMP pool that torch uses.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <new>

namespace gcn::cpu {

// How many of `threads` are worth waking for `work` units, given the least that pays for one.
inline int threads_for(int64_t work, int64_t grain, int threads) {
  return static_cast<int>(std::clamp<int64_t>(work / grain, 1, threads));
}

// Calls task(t) for t in [0, tasks). Tasks must not throw.
//
// With no more tasks than threads, task t goes to thread t on every call, and so finds its data in
// that core's cache. The team is always whole, because libgomp ends the threads that a smaller
// team leaves out and must start them again for torch's next op.
template <class Task>
void parallel_for(int64_t tasks, int threads, const Task& task) {
  // A forked process hangs if it enters the pool that it inherited, so one thread never does.
  if (threads <= 1 || tasks <= 1) {
    for (int64_t t = 0; t < tasks; ++t) task(t);
  } else if (tasks <= threads) {
#pragma omp parallel for num_threads(threads) schedule(static, 1)
    for (int64_t t = 0; t < tasks; ++t) task(t);
  } else {
#pragma omp parallel for num_threads(threads) schedule(dynamic, 1)
    for (int64_t t = 0; t < tasks; ++t) task(t);
  }
}

// The same for tasks that allocate. A lack of memory is passed on, as it may not leave a thread.
template <class Task>
void run_tasks(int64_t tasks, int threads, const Task& task) {
  std::atomic<bool> failed{false};
  parallel_for(tasks, threads, [&](int64_t t) {
    try {
      task(t);
    } catch (const std::bad_alloc&) {
      failed = true;
    }
  });
  if (failed) throw std::bad_alloc();
}

// Calls body(part, begin, end) for `parts` equal ranges of [0, count).
template <class Body>
void parallel_ranges(int64_t count, int64_t parts, int threads, const Body& body) {
  run_tasks(parts, threads,
            [&](int64_t p) { body(p, count * p / parts, count * (p + 1) / parts); });
}

}  // namespace gcn::cpu
