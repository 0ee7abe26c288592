#include "isa.h"

#include <atomic>
#include <iterator>

namespace gcn::cpu {

int supported_isas() {
#ifdef __x86_64__
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("f16c");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  return 1 + avx2 + (avx2 && avx512);
#else
  return static_cast<int>(std::size(kIsas));
#endif
}

static std::atomic<int> active{supported_isas() - 1};

int active_isa() { return active; }

void activate_isa(int place) { active = place; }

bool is_amd() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

}  // namespace gcn::cpu
