#pragma once

#include <map>
#include <string>
#include <vector>

#include "sunward/compiler/gemm/description.h"

namespace sunward::gemm {

struct Example {
  std::string name;
  std::map<std::string, int64_t> small_sizes;  ///< At which an interpreter is quick.

  Path file() const { return Path(EXAMPLES_FOLDER) / "gemm" / (name + ".gemm"); }
};

inline void PrintTo(const Example& example, std::ostream* out) { *out << example.name; }

inline const std::vector<Example> kExamples{
    {"attention_scores", {{"batch", 2}, {"heads", 3}, {"tokens", 12}, {"width", 16}}},
    {"batched_tf32", {{"batch", 3}, {"rows", 7}, {"depth", 10}, {"columns", 5}}},
    {"conv_residual_sm90", {{"images", 2}, {"side", 5}, {"channels", 8}}},
    {"conv_strided_sm80", {{"images", 2}, {"side", 9}, {"channels", 4}}},
    {"experts_sm80", {{"width", 6}}},
    {"experts_sm90", {{"unit", 1}, {"width", 16}, {"hidden", 24}}},
    {"fp8_scaled", {{"tokens", 9}, {"width", 32}}},
    {"int8_dequantize", {{"tokens", 9}, {"width", 20}}},
    {"linear_gelu", {{"tokens", 9}, {"width", 16}}},
    {"residual_pingpong", {{"tokens", 9}, {"width", 24}}},
    {"swiglu_pipeline", {{"tokens", 9}, {"width", 16}}},
    {"weight_gradient", {{"tokens", 21}, {"width", 10}}},
};

/// A file of one product `y`. Line 3 has the inputs, line 4 the product and line 5 any clauses.
inline std::string file_of(std::string_view architecture, std::string_view inputs,
                           std::string_view product, std::string_view clauses = "") {
  return "sunward gemm 1\narch " + std::string(architecture) + "\ninput " + std::string(inputs) +
         "\ny" + std::string(product) + "\n" + std::string(clauses) + "\noutput y\n";
}

inline Product product_in(const std::string& text) {
  return parse_description(text, "a.gemm").calls.at(0).product;
}

}  // namespace sunward::gemm
