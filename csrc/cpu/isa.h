// The instruction sets, and the choice among them.
//
// A kernel is a single-threaded function template on Isa. Its file in kernels/ is compiled once for
// each set, with that set's flags, and instantiates it for the one that GCN_ISA names.
#pragma once

namespace gcn::cpu {

// Each processor runs the first few of these. GCN_ACTIVE gives a kernel's form for the active one.
#define GCN_IF_ACTIVE(name, kernel) active_isa() == static_cast<int>(Isa::name) ? &kernel<Isa::name>
#ifdef __x86_64__
enum class Isa : int { portable, avx2, avx512 };
#define GCN_ACTIVE(kernel) \
  (GCN_IF_ACTIVE(avx512, kernel) : GCN_IF_ACTIVE(avx2, kernel) : &kernel<Isa::portable>)
#elif defined(__aarch64__)
enum class Isa : int { portable, neon };
#define GCN_ACTIVE(kernel) (GCN_IF_ACTIVE(neon, kernel) : &kernel<Isa::portable>)
#else
enum class Isa : int { portable };
#define GCN_ACTIVE(kernel) (&kernel<Isa::portable>)
#endif

struct IsaTraits {
  const char* name;
  int bytes, registers;  // of a vector, and how many there are
};

constexpr IsaTraits kIsas[] = {{"portable", 16, 16},
#ifdef __x86_64__
                               {"avx2", 32, 16},
                               {"avx512", 64, 32}
#elif defined(__aarch64__)
                               {"neon", 16, 32}
#endif
};

template <Isa kIsa>
constexpr IsaTraits kTraits = kIsas[static_cast<int>(kIsa)];

int supported_isas();  // how many this processor runs
int active_isa();
void activate_isa(int place);
bool is_amd();

}  // namespace gcn::cpu
