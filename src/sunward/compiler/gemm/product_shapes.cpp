#include "sunward/compiler/gemm/product_shapes.h"

#include <numeric>

#include "sunward/compiler/gemm/reader.h"

namespace sunward::gemm {
namespace {

Dims slice(const Dims& dims, size_t first, size_t last) {
  return {dims.begin() + static_cast<int64_t>(first), dims.begin() + static_cast<int64_t>(last)};
}

Dims batch_of(const Dims& dims) { return slice(dims, 0, dims.size() - 2); }

void expect_ranks(const Product& product, const Dims& left, const Dims& right) {
  const size_t l = left.size();
  const size_t r = right.size();
  const std::array<std::pair<bool, std::string_view>, 4> forms{{
      {l >= 2 && r == 2 && (l == 2 || !product.left_is_transposed),
       "[..., rows, depth] and [depth, columns]; reshape them, or use batched_gemm"},
      {l >= 3 && r == l && batch_of(left) == batch_of(right),
       "[batch..., rows, depth] and [batch..., depth, columns]; make the batches equal, or use "
       "gemm"},
      {l == 2 && r == 3 && !product.left_is_transposed,
       "[rows, depth], not transposed, and [groups, depth, columns]; reshape them"},
      {l == 4 && r == 4 && !product.left_is_transposed && !product.right_is_transposed,
       "[images, height, width, channels] and [filters, height, width, channels], without "
       "transpose(...); permute them on an earlier line"},
  }};
  const auto& [fits, wanted] = forms.at(static_cast<size_t>(product.operation));
  if (fits) return;
  throw InputError("{} was given {} and {}, and takes {}", name_of(product.operation),
                   text_of(left), text_of(right), wanted);
}

Dims fit_convolution(Product& product, const Dims& image, const Dims& filter) {
  if (image[3] != filter[3]) {
    throw InputError("the image has {} channels, and the filters {}; make them equal, and last",
                     image[3], filter[3]);
  }
  Convolution& convolution = product.convolution;
  convolution.images = image[0];
  convolution.channels = image[3];
  Dims result{image[0], 0, 0, filter[0]};
  for (size_t i = 0; i < 2; ++i) {
    Slide& slide = convolution.slides.at(i);
    slide.input = image[i + 1];
    slide.window = filter[i + 1];
    result[i + 1] = slide.output();
    if (slide.output() >= 1) continue;
    throw InputError("the window spans {}, and the padded image only {}; add padding",
                     slide.reach() + 1, slide.input + (2 * slide.padding));
  }
  check_shape(result);
  product.right_is_transposed = true;
  product.rows = element_count(slice(result, 0, 3));
  product.columns = filter[0];
  product.depth = element_count(slice(filter, 1, 4));
  return result;
}

void fit_groups(Product& product, int64_t groups) {
  const Dims& rows = product.group_rows;
  if (std::ssize(rows) != groups) {
    throw InputError("there are {} groups, and rows=[...] has {} numbers; give each group's rows",
                     groups, rows.size());
  }
  if (const int64_t total = std::reduce(rows.begin(), rows.end()); total != product.rows) {
    throw InputError("the groups have {} rows in all, and the first operand {}; make them equal",
                     total, product.rows);
  }
  product.parts = groups;
}

Dims fit_matrices(Product& product, Dims left, Dims right) {
  if (product.left_is_transposed) std::swap(left.end()[-1], left.end()[-2]);
  if (product.right_is_transposed) std::swap(right.end()[-1], right.end()[-2]);
  if (left.back() != right.end()[-2]) {
    throw InputError("{} cannot be multiplied by {}, since {} is not {}; {}", text_of(left),
                     text_of(right), left.back(), right.end()[-2],
                     left.back() != right.back()   ? "make them equal"
                     : product.right_is_transposed ? "leave transpose(...) off the second"
                                                   : "write transpose(...) around the second");
  }
  Dims result = left;
  result.back() = right.back();
  check_shape(result);
  product.depth = left.back();
  product.columns = right.back();
  if (product.operation == Operation::batched_gemm) product.parts = element_count(batch_of(left));
  product.rows = element_count(left) / product.depth / product.parts;
  if (product.operation == Operation::grouped_gemm) fit_groups(product, right[0]);
  return result;
}

}  // namespace

Dims fit_operands(Product& product, const Dims& left, const Dims& right) {
  expect_ranks(product, left, right);
  return product.operation == Operation::conv2d ? fit_convolution(product, left, right)
                                                : fit_matrices(product, left, right);
}

Extra broadcast_extra(const Product& product, const Dims& result, DType type, const Dims& dims) {
  const auto refusal = [&] {
    return InputError(
        "{} does not fit the result, which is {}; give it that shape, or {} for a "
        "number in each column",
        text_of(dims), text_of(result), text_of({result.back()}));
  };
  if (dims.size() > result.size()) throw refusal();
  Dims padded(result.size() - dims.size(), 1);
  padded.insert(padded.end(), dims.begin(), dims.end());
  // The dimensions that make up the parts, the rows or the columns must come all or not at all.
  const auto has = [&](size_t first, size_t last) {
    const Dims own = slice(padded, first, last);
    if (element_count(own) > 1 && own != slice(result, first, last)) throw refusal();
    return element_count(own) > 1;
  };
  const size_t last = result.size() - 1;
  const size_t first_row = product.operation == Operation::batched_gemm ? last - 1 : 0;
  return {type, has(0, first_row), has(first_row, last), has(last, last + 1)};
}

Extra per_group_extra(const Product& product, DType type, const Dims& dims) {
  if (product.operation != Operation::grouped_gemm)
    throw InputError("only grouped_gemm has groups; leave per_group(...) off");
  const Dims numbers{product.parts};
  const Dims rows{product.parts, product.columns};
  if (dims != numbers && dims != rows) {
    throw InputError("per_group was given {}; give it {} or {}", text_of(dims), text_of(numbers),
                     text_of(rows));
  }
  return {.type = type, .by_part = true, .by_column = dims == rows};
}

}  // namespace sunward::gemm
