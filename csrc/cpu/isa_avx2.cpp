#include "kernels.h"

namespace gcn::cpu {

const Kernels kAvx2 = make_kernels<32, 16>("avx2");

}  // namespace gcn::cpu
