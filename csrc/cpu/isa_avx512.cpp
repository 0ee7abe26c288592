#include "kernels.h"

namespace gcn::cpu {

const Kernels kAvx512 = make_kernels<64, 32>("avx512");

}  // namespace gcn::cpu
