#include "softmax.h"

namespace gcn::cpu {

GCN_SHARE_KERNEL(SoftmaxKernel, SoftmaxArgs);

}  // namespace gcn::cpu
