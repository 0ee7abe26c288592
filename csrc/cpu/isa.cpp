#include "isa.h"

#include <atomic>
#include <vector>

namespace gcn::cpu {
namespace {

std::vector<const Kernels*> detect() {
  std::vector<const Kernels*> found;
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("f16c")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
      found.push_back(&kAvx512);
    }
    found.push_back(&kAvx2);
  }
#elif defined(__aarch64__)
  found.push_back(&kNeon);
#endif
  found.push_back(&kPortable);
  return found;
}

const std::vector<const Kernels*> supported = detect();
std::atomic<const Kernels*> active{supported.front()};

}  // namespace

const Kernels* supported_isa(int index) {
  return index < static_cast<int>(supported.size()) ? supported[index] : nullptr;
}

const Kernels& active_isa() { return *active; }

bool is_amd() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

void activate_isa(const Kernels& kernels) { active = &kernels; }

}  // namespace gcn::cpu
