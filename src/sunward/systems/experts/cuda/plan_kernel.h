// The planner, for counts that lie on a GPU. One thread searches, and the block writes the table.
#include "prelude.h"
// Its macros come first.
#include "arguments.h"
#include "balancer.h"

using namespace sunward::experts;

// `table` is [ranks, experts]. If a count is out of range, all of it is -1.
extern "C" __global__ void __launch_bounds__(kBlockThreads)
    kernel_plan(const long* tokens, long* table, void* scratch, i64 experts, i64 ranks,
                i64 replicas, i64 block) {
  bool is_valid = true;
  for (i64 expert = 0; expert < experts; ++expert)
    is_valid = is_valid && (u64)tokens[expert] <= (u64)kMostTokens;
  for (i64 at = threadIdx.x; at < ranks * experts; at += kBlockThreads) {
    const bool is_owner = owner_of(at % experts, (int)ranks, experts) == at / experts;
    table[at] = !is_valid ? -1 : is_owner ? tokens[at % experts] : 0;
  }
  __syncthreads();
  if (threadIdx.x != 0 || !is_valid) return;
  Balancer balancer(tokens, experts, (int)ranks, {(int)replicas, (long)block}, scratch);
  for (long i = 0, count = balancer.plan(); i < count; ++i) {
    const auto [expert, rank, lent] = balancer.replicas()[i];
    table[(owner_of(expert, (int)ranks, experts) * experts) + expert] -= lent;
    table[(rank * experts) + expert] = lent;
  }
}
