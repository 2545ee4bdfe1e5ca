#pragma once

#include "sunward/compiler/import/traced/call.h"
#include "sunward/core/graph/ops/views.h"

// What ordinary operators need where a size or a place comes from data. The prover knows nothing of
// a call's checks, so each load here is guarded as well.

namespace sunward::traced {

/// Whether data decides one of these arguments, which are numbers, or a size of the first.
bool is_counted(const Call& call, const std::vector<Key>& numbers = {});

/// Makes a call fail unless `small` is at most `large`.
void require_at_most(Call& call, const Size& small, const Size& large, const std::string& message);
/// As PyTorch does for the extreme of no elements.
void require_elements(Call& call, const ops::DimList& dims);

/// The elements that a slice or a select covers.
ops::Stride counted_stride(Call& call);
/// With zeros for what lies outside `x`.
TensorId guarded_slice(Builder& b, TensorId x, const ops::Stride& stride);
std::vector<TensorId> counted_split(Call& call);
ops::TopK counted_top_k(Call& call, bool largest);

/// Calls `build`, and again for as long as it fails for a count that is not plainly equal to
/// another size. Each time `operands` get that other size, with a check that it is the same.
Results with_equal_sizes(Builder& b, const std::vector<TensorId*>& operands,
                         const std::function<Results()>& build);

}  // namespace sunward::traced
