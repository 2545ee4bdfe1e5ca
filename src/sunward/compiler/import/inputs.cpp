#include "sunward/compiler/import/inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <set>
#include <sstream>

#include "sunward/compiler/import/capacities.h"
#include "sunward/error.h"

namespace sunward {
namespace {

using Names = std::vector<std::string>;
using Sizes = std::map<std::string, Size>;
using RealShapes = std::map<std::string, Dims>;

constexpr size_t kLongestFormula = 128;

std::string quoted_list(const Names& names) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : ", ") + quote(name);
  return text.empty() ? "none" : text;
}

std::string declared_text(const std::vector<DeclaredDim>& shape) {
  Names parts;
  for (const DeclaredDim& dim : shape) {
    const auto* name = std::get_if<std::string>(&dim);
    parts.push_back(name != nullptr ? printable(*name) : std::to_string(std::get<int64_t>(dim)));
  }
  return fmt::format("[{}]", fmt::join(parts, ", "));
}

/// A flag that can be pasted into a shell.
std::string dim_flag(const std::string& name) {
  const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; };
  if (std::ranges::all_of(name, plain)) return fmt::format("--dim {}=N", name);
  std::string escaped;
  for (const char c : printable(name)) escaped += c == '\'' ? "'\\''" : std::string(1, c);
  return fmt::format("--dim '{}=N'", escaped);
}

/// In order of first appearance.
Names open_dimensions(const std::vector<DeclaredInput>& inputs) {
  Names names;
  std::set<std::string> seen;
  for (const DeclaredInput& input : inputs) {
    if (!input.shape) continue;
    for (const DeclaredDim& dim : *input.shape) {
      const auto* name = std::get_if<std::string>(&dim);
      if (name != nullptr && seen.insert(*name).second) names.push_back(*name);
    }
  }
  return names;
}

RealShapes real_shapes(const std::vector<DeclaredInput>& inputs, const ImportOptions& options) {
  Names names;
  for (const DeclaredInput& input : inputs) names.push_back(input.name);
  if (options.positional_input_dims.size() > names.size()) {
    throw InputError("{} inputs were given, but the model takes {}: {}",
                     options.positional_input_dims.size(), names.size(), quoted_list(names));
  }
  RealShapes shapes = options.input_dims;
  for (const auto& [name, dims] : shapes) {
    if (std::ranges::count(names, name) > 0) continue;
    throw InputError("the model has no input {}; it has {}", quote(name), quoted_list(names));
  }
  for (size_t i = 0; i < options.positional_input_dims.size(); ++i) {
    const Dims& dims = options.positional_input_dims[i];
    if (shapes.try_emplace(names[i], dims).first->second == dims) continue;
    throw InputError("the input {} was given twice, with different shapes; give it once",
                     quote(names[i]));
  }
  return shapes;
}

Sizes requested_sizes(Builder& b, const Names& open, const ImportOptions& options) {
  Sizes sizes;
  for (const auto& [name, range] : options.dims) {
    if (std::ranges::count(open, name) == 0) {
      if (names_a_count(name)) continue;
      throw InputError("the model has no open dimension {}; it has {}", quote(name),
                       quoted_list(open));
    }
    if (range.min < 0 || range.min > range.max || range.max > kMaxElements) {
      throw InputError(
          "the dimension {} cannot be {}:{}; give MIN:MAX with 0 <= MIN <= MAX <= 2^44",
          quote(name), range.min, range.max);
    }
    sizes[name] = range.min == range.max ? Size(range.min) : b.symbol(name, range);
  }
  return sizes;
}

void fix_by_real_input(const DeclaredInput& input, const Dims& dims, Sizes& sizes) {
  if (!input.shape) return;
  const std::vector<DeclaredDim>& declared = *input.shape;
  const auto mismatch = [&](const std::string& detail) {
    return InputError("the input {} has the shape [{}], but the model takes {}{}",
                      quote(input.name), fmt::join(dims, ", "), declared_text(declared), detail);
  };
  if (dims.size() != declared.size()) throw mismatch("");
  for (size_t i = 0; i < dims.size(); ++i) {
    const auto* name = std::get_if<std::string>(&declared[i]);
    if (name == nullptr) {
      if (std::get<int64_t>(declared[i]) != dims[i]) throw mismatch("");
      continue;
    }
    const Range range = sizes.try_emplace(*name, dims[i]).first->second.range();
    if (dims[i] >= range.min && dims[i] <= range.max) continue;
    const std::string top = range.min == range.max ? "" : fmt::format(" to {}", range.max);
    throw mismatch(fmt::format(", where {} is {}{} by --dim or an earlier input; make them agree",
                               quote(*name), range.min, top));
  }
}

Names split_text(const std::string& text, char separator) {
  Names parts;
  std::istringstream stream(text + separator);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

std::optional<Size> factor_value(const std::string& text, const Sizes& sizes) {
  if (const auto found = sizes.find(text); found != sizes.end()) return found->second;
  uint32_t number = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (failure != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

/// A name read as a sum of products of known dimensions and numbers.
std::optional<Size> formula_value(std::string name, const Sizes& sizes) {
  if (name.size() > kLongestFormula) return std::nullopt;
  std::erase(name, ' ');
  Size sum = 0;
  for (const std::string& term : split_text(name, '+')) {
    Size value = 1;
    for (const std::string& factor : split_text(term, '*')) {
      const std::optional<Size> known = factor_value(factor, sizes);
      if (!known) return std::nullopt;
      value = value * *known;
    }
    sum = sum + value;
  }
  return sum;
}

void derive_the_rest(const Names& open, Sizes& sizes) {
  Names missing;
  Names flags;
  for (const std::string& name : open) {
    if (sizes.contains(name)) continue;
    if (const auto value = formula_value(name, sizes)) {
      sizes[name] = *value;
    } else {
      missing.push_back(name);
      flags.push_back(dim_flag(name));
    }
  }
  if (missing.empty()) return;
  throw InputError(
      "the model leaves {} open; add {} with a size or a range MIN:MAX for each N, or give real "
      "inputs (a dimension without a name is called INPUT.POSITION)",
      quoted_list(missing), fmt::join(flags, " "));
}

Shape shape_of(const DeclaredInput& input, const Sizes& sizes, const RealShapes& real) {
  if (!input.shape) {
    if (real.contains(input.name)) return to_shape(real.at(input.name));
    throw InputError(
        "the model declares no shape for the input {}; give one with --input {}=FILE.npy",
        quote(input.name), printable(input.name));
  }
  Shape shape;
  for (const DeclaredDim& dim : *input.shape) {
    const auto* name = std::get_if<std::string>(&dim);
    shape.push_back(name != nullptr ? sizes.at(*name) : Size(std::get<int64_t>(dim)));
  }
  return shape;
}

}  // namespace

std::vector<TensorId> add_inputs(Builder& b, const std::vector<DeclaredInput>& inputs,
                                 const ImportOptions& options) {
  const Names open = open_dimensions(inputs);
  const RealShapes real = real_shapes(inputs, options);
  Sizes sizes = requested_sizes(b, open, options);
  for (const DeclaredInput& input : inputs) {
    if (real.contains(input.name)) fix_by_real_input(input, real.at(input.name), sizes);
  }
  derive_the_rest(open, sizes);
  std::vector<TensorId> ids;
  ids.reserve(inputs.size());
  for (const DeclaredInput& input : inputs) {
    ids.push_back(b.input(input.name, input.type, shape_of(input, sizes, real)));
  }
  return ids;
}

}  // namespace sunward
