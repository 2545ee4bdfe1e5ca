#include "sunward/compiler/import/onnx/survey.h"

#include <algorithm>
#include <set>

#include "sunward/compiler/import/onnx/operators.h"

namespace sunward::onnx {
namespace {

const Body* function_called(const Model& model, const Operation& operation) {
  const auto found = model.functions.find(operation.op);
  return found == model.functions.end() ? nullptr : &found->second.body;
}

// The count stops at the limit, which bounds the time however the calls multiply.
void count_nodes(const Model& model, const Body& body, int depth, int64_t& count) {
  if (depth > kMaxNesting) {
    throw InputError(
        "the model's functions and branches nest past the limit of {} levels, or a function calls "
        "itself; inline them",
        kMaxNesting);
  }
  count += std::ssize(body.operations);
  if (count > kMaxNodes) {
    throw InputError(
        "with its functions expanded, the model is past the limit of {} nodes; split it",
        kMaxNodes);
  }
  for (const Operation& operation : body.operations) {
    if (const Body* called = function_called(model, operation)) {
      count_nodes(model, *called, depth + 1, count);
    }
    for (const auto& [name, attribute] : operation.attributes) {
      const auto* branch = std::get_if<std::shared_ptr<const Body>>(&attribute);
      if (branch != nullptr) count_nodes(model, **branch, depth + 1, count);
    }
  }
}

void count_unsupported(const Model& model, const Body& body, std::map<std::string, int>& counts) {
  for (const Operation& operation : body.operations) {
    if (operation.is_left_out) continue;
    if (const Body* called = function_called(model, operation)) {
      count_unsupported(model, *called, counts);
    } else if (std::ranges::count(kControlOperators, operation.op) == 0 &&
               !operators().contains(operation.op)) {
      ++counts[operation.op];
    }
  }
}

}  // namespace

void check_limits(const Model& model) {
  int64_t count = 0;
  count_nodes(model, model.body, 0, count);
}

void check_operators(const Model& model, const Body& body) {
  std::map<std::string, int> counts;
  count_unsupported(model, body, counts);
  if (counts.empty()) return;
  std::string list;
  for (const auto& [op, count] : counts) {
    list += fmt::format("{}{} ({} node{})", list.empty() ? "" : ", ", quote(op), count,
                        count == 1 ? "" : "s");
  }
  throw InputError(
      "the model uses operators that are not supported: {}; export it without them, or cut it "
      "before them with onnx.utils.extract_model",
      list);
}

}  // namespace sunward::onnx
