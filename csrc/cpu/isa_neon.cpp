// Every 64-bit ARM processor has NEON, so no compiler flag tells this file from the portable one.
#define GCN_NEON
#include "kernels.h"

namespace gcn::cpu {

const Kernels kNeon = make_kernels<16, 32>("neon");

}  // namespace gcn::cpu
