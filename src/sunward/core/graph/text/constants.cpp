#include "sunward/core/graph/text/constants.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "sunward/core/base/npy.h"
#include "sunward/error.h"

namespace sunward::syntax {
namespace {

constexpr int64_t kMaxRandomBytes = int64_t{4} << 30;

/// The SplitMix64 generator's output number `i`, as a fraction of one.
double random_fraction(uint64_t seed, uint64_t i) {
  uint64_t z = seed + ((i + 1) * 0x9e3779b97f4a7c15U);
  z = (z ^ (z >> 30U)) * 0xbf58476d1ce4e5b9U;
  z = (z ^ (z >> 27U)) * 0x94d049bb133111ebU;
  return static_cast<double>((z ^ (z >> 31U)) >> 11U) * 0x1p-53;
}

Array read_values(TokenReader& tokens, DType type, const Dims& dims) {
  std::vector<Scalar> values;
  tokens.take_list("[", "]", [&] { values.push_back(tokens.take_literal(type)); });
  if (std::ssize(values) != element_count(dims)) {
    throw InputError("{} takes {} values, but {} are listed", describe(type, dims),
                     element_count(dims), values.size());
  }
  const Array array(type, dims);
  for (int64_t i = 0; i < array.size(); ++i) array.set(i, values[i]);
  return array;
}

/// With no more digits than a float needs, where those read back as the same value.
std::string element_text(Scalar value, DType type) {
  if (!is_float(type) || type == DType::f64) return literal_text(value, type);
  const Scalar shortest = parse_literal(fmt::format("{}", static_cast<float>(value.real)), type);
  return literal_text(convert(shortest, type, type).real == value.real ? shortest : value, type);
}

}  // namespace

Array ConstantReader::read(TokenReader& tokens, DType type, const Dims& dims) {
  if (tokens.accept("random")) return read_random(tokens, type, dims);
  if (tokens.accept("npy")) return read_file(tokens, type, dims);
  if (tokens.at("elided")) {
    throw InputError("this dump left the constant's values out; use random(...) or npy(...)");
  }
  if (!tokens.at("[")) tokens.unexpected("[values], random(seed, low, high) or npy(\"file\")");
  return read_values(tokens, type, dims);
}

Array ConstantReader::read_random(TokenReader& tokens, DType type, const Dims& dims) {
  tokens.expect("(");
  const auto seed = static_cast<uint64_t>(tokens.take_literal(DType::u64).integer);
  tokens.expect(",");
  const double low = tokens.take_literal(DType::f64).real;
  tokens.expect(",");
  const double width = tokens.take_literal(DType::f64).real - low;
  tokens.expect(")");
  if (!std::isfinite(width) || width < 0) {
    throw InputError("random(seed, low, high) needs finite limits with low <= high");
  }
  random_bytes_ += element_count(dims) * size_of(type);
  if (random_bytes_ > kMaxRandomBytes) {
    throw InputError("the random constants are past the limit of {} GiB; use npy(\"file\")",
                     kMaxRandomBytes >> 30);
  }
  const Array array(type, dims);
  for (int64_t i = 0; i < array.size(); ++i) {
    // Written as a * b + c, it would be fused on some platforms and not on others.
    const double value = std::fma(random_fraction(seed, i), width, low);
    array.set(i, is_float(type) ? Scalar{.real = value}
                                : convert({.real = std::floor(value)}, DType::f64, type));
  }
  return array;
}

Array ConstantReader::read_file(TokenReader& tokens, DType type, const Dims& dims) const {
  tokens.expect("(");
  const std::string name = tokens.take_string("a file name in quotes");
  tokens.expect(")");
  std::error_code folder_error;
  std::error_code file_error;
  const Path folder = std::filesystem::canonical(folder_.empty() ? "." : folder_, folder_error);
  const Path file = std::filesystem::weakly_canonical(folder / name, file_error);
  if (folder_error || file_error || name.find('\0') != std::string::npos ||
      std::ranges::mismatch(folder, file).in1 != folder.end()) {
    throw InputError("{} is not inside the graph file's folder; move it there", quote(name));
  }
  Array array = read_npy(file);
  if (array.type() != type || array.dims() != dims) {
    throw InputError("{} holds {}, but the constant is declared as {}", quote(name),
                     describe(array.type(), array.dims()), describe(type, dims));
  }
  return array;
}

std::string values_text(const Array& array) {
  constexpr int64_t kValuesPerLine = 8;
  const bool one_line = array.size() <= kValuesPerLine;
  std::string text = "[";
  for (int64_t i = 0; i < array.size(); ++i) {
    if (i > 0) text += ',';
    if (!one_line && i % kValuesPerLine == 0) {
      text += "\n      ";
    } else if (i > 0) {
      text += ' ';
    }
    text += element_text(array.at(i), array.type());
  }
  return text + "]";
}

}  // namespace sunward::syntax
