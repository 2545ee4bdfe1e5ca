#include "sunward/compiler/import/onnx/operators.h"

namespace sunward::onnx {

const OperatorTable& operators() {
  static const OperatorTable kAll = [] {
    OperatorTable all;
    for (const auto family :
         {attention_operators, creation_operators, elementwise_operators, indexing_operators,
          linear_operators, loss_operators, recurrent_operators, normalization_operators,
          quantization_operators, reduction_operators, resize_operators, selection_operators,
          sequence_operators, view_operators, window_operators, random_operators,
          sampling_operators}) {
      all.merge(family());
    }
    return all;
  }();
  return kAll;
}

}  // namespace sunward::onnx
