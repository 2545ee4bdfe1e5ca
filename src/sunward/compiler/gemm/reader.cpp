#include "sunward/compiler/gemm/reader.h"

#include <fmt/format.h>

#include <charconv>

#include "sunward/core/base/file_ending.h"

namespace sunward::gemm {
namespace {

using TokenKind = syntax::Token::Kind;

std::optional<int64_t> whole_number(std::string_view text) {
  int64_t value = 0;
  const char* last = std::to_address(text.end());
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, value);
  if (error != std::errc() || end != last || value > kLargestSize) return std::nullopt;
  return value;
}

}  // namespace

std::string Reader::word() const { return lower_case(std::string(peek().text)); }

bool Reader::accept_word(std::string_view wanted) {
  if (word() != wanted) return false;
  take();
  return true;
}

size_t Reader::take_choice(std::string_view what, std::span<const std::string_view> choices) {
  const auto found = std::ranges::find(choices, word());
  if (found == choices.end()) unexpected(fmt::format("{} ({})", what, fmt::join(choices, ", ")));
  take();
  return found - choices.begin();
}

DType Reader::take_element_type() {
  std::string name = word();
  if (name.starts_with("fp")) name.erase(1, 1);
  const std::optional<DType> type = parse_dtype(name);
  if (!type) unexpected("a type (f16, bf16, f32, i8, f8e4m3, f8e5m2)");
  take();
  return *type;
}

int64_t Reader::take_factor() {
  if (peek().kind == TokenKind::name) {
    const std::string name(peek().text);
    if (!sizes_.contains(name))
      throw InputError("there is no size {}; define it first, as in `size {} = 1024`", quote(name),
                       name);
    take();
    return sizes_.at(name);
  }
  const std::optional<int64_t> value = whole_number(peek().text);
  if (!value) unexpected(fmt::format("a size's name, or a whole number up to {}", kLargestSize));
  take();
  return *value;
}

int64_t Reader::take_size(int64_t least) {
  int64_t value = take_factor();
  while (at("*") || at("/")) {
    const bool divides = take().text == "/";
    const int64_t other = take_factor();
    if (divides && (other == 0 || value % other != 0))
      throw InputError("{} / {} is not a whole number; change one of them", value, other);
    value = divides ? value / other : value * other;
    if (value > kLargestSize)
      throw InputError("the size {} is too large; keep it to {}", value, kLargestSize);
  }
  if (value < least) throw InputError("this number is {}; make it {} or more", value, least);
  return value;
}

Dims Reader::take_sizes(int64_t least) {
  Dims dims;
  take_list("[", "]", [&] { dims.push_back(take_size(least)); });
  return dims;
}

Dims Reader::take_extents(std::string_view example) {
  // Tokens break "128 x 64" and "128x64" differently.
  std::string text;
  while (peek().kind == TokenKind::number ? text.empty() || text.ends_with('x')
                                          : word().starts_with('x')) {
    text += word();
    take();
  }
  Dims extents;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find('x', start), text.size());
    extents.push_back(whole_number(text.substr(start, end - start)).value_or(0));
    start = end + 1;
  }
  const auto is_usable = [](int64_t extent) { return extent >= 1 && extent <= 1 << 16; };
  if (std::ssize(extents) != std::ranges::count(example, 'x') + 1 ||
      !std::ranges::all_of(extents, is_usable))
    throw InputError("{} is not a shape; write it as in {}", quote(text), example);
  return extents;
}

TensorId Reader::take_tensor() {
  const bool is_call = peek_second().text == "(";
  const std::string name = take_name("a tensor's name");
  if (tensors_.contains(name)) return tensors_.at(name);
  if (is_call)
    throw InputError("{}(...) cannot stand here; give its result a name on an earlier line", name);
  for (const auto& [other, id] : tensors_) {
    if (lower_case(other) == lower_case(name))
      throw InputError("there is no tensor {}; write it as {}", quote(name), quote(other));
  }
  throw InputError("there is no tensor {}; declare it first, as in `input {}: f16[64, 64]`",
                   quote(name), name);
}

std::string Reader::take_new_name() {
  std::string name = take_name("a name");
  if (sizes_.contains(name) || tensors_.contains(name))
    throw InputError("{} is already defined; choose another name", quote(name));
  return name;
}

std::string Reader::name_of(TensorId id) const {
  return std::ranges::find(tensors_, id, [](const auto& entry) { return entry.second; })->first;
}

void Reader::refuse(int line, const std::string& message) {
  blamed_ = line;
  throw InputError("{}", message);
}

void check_shape(const Dims& dims) {
  constexpr size_t kMostDims = 8;
  if (dims.size() > kMostDims)
    throw InputError("the shape has {} dimensions; keep it to {}", dims.size(), kMostDims);
  double elements = 1;
  for (const int64_t size : dims) elements *= static_cast<double>(size);
  if (elements > 0x1p40)
    throw InputError("the shape {} has over 2^40 elements; make it smaller", text_of(dims));
}

std::string text_of(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

}  // namespace sunward::gemm
