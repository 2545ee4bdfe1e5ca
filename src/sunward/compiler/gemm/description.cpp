#include "sunward/compiler/gemm/description.h"

#include <fmt/format.h>

#include "sunward/compiler/gemm/read_product.h"
#include "sunward/compiler/gemm/transforms.h"

namespace sunward::gemm {
namespace {

using Sizes = std::map<std::string, int64_t>;

constexpr size_t kMostBytes = 1 << 20;
constexpr size_t kMostDefinitions = 256;

class DescriptionParser {
 public:
  DescriptionParser(Reader& reader, const Sizes& sizes) : reader_(reader), given_(sizes) {}

  Description parse() && {
    header();
    while (reader_.next_indent() >= 0) {
      reader_.begin_statement();
      statement();
    }
    check_whole();
    return {architecture_.value(), std::move(builder_).finish(), std::move(calls_)};
  }

 private:
  void header() {
    reader_.begin_statement();
    if (!reader_.accept_word("sunward") || !reader_.accept_word("gemm") || reader_.word().empty()) {
      throw InputError(
          "this is not a .gemm file: it must be UTF-8 text whose first line is 'sunward gemm 1'");
    }
    if (!reader_.accept("1")) {
      throw InputError(
          "the file has version {}, but this Sunward reads only 'sunward gemm 1'; "
          "upgrade Sunward",
          quote(reader_.word()));
    }
  }

  void statement() {
    const std::string_view second = reader_.peek_second().text;
    const bool defines = second == "=" || second == ":";
    if (defines) return definition();
    if (reader_.accept_word("arch")) return architecture();
    if (reader_.accept_word("size")) return for_each_item(&DescriptionParser::size);
    if (reader_.accept_word("input")) return for_each_item(&DescriptionParser::input);
    if (reader_.accept_word("output")) return for_each_item(&DescriptionParser::output);
    if (std::ranges::count(kClauseNames, reader_.word()) > 0)
      throw InputError("`{}` belongs to a product; move it below one", reader_.word());
    reader_.unexpected(fmt::format("arch, size, input, output, `NAME = ...` or a clause ({})",
                                   fmt::join(kClauseNames, ", ")));
  }

  void for_each_item(void (DescriptionParser::*item)()) {
    do {
      (this->*item)();
    } while (reader_.accept(",") && !reader_.word().empty());
  }

  void architecture() {
    if (architecture_) throw InputError("the file already has an `arch` line; keep one");
    architecture_ =
        reader_.accept_word("sm_90")
            ? Architecture::sm_90a
            : static_cast<Architecture>(reader_.take_choice("an architecture", kArchitectureNames));
  }

  void size() {
    const std::string name = reader_.take_new_name();
    reader_.expect("=");
    const int64_t written = reader_.take_size(0);
    const int64_t value = given_.contains(name) ? given_.at(name) : written;
    if (value < 0 || value > kLargestSize)
      throw InputError("the size {} cannot be {}; keep it to {}", quote(name), value, kLargestSize);
    reader_.define_size(name, value);
  }

  void input() {
    const std::string name = reader_.take_new_name();
    reader_.expect(":");
    const DType type = reader_.take_element_type();
    const Dims dims = reader_.take_sizes();
    check_shape(dims);
    reader_.define_tensor(name, builder_.input(name, type, to_shape(dims)));
  }

  void output() {
    const TensorId id = reader_.take_tensor();
    const std::string name = reader_.name_of(id);
    if (!builder_.is_fresh_result(id))
      throw InputError("{} is an input, or an output already; leave it out", quote(name));
    builder_.output(id, name);
  }

  void definition() {
    if (lines_.size() == kMostDefinitions)
      throw InputError("the file has over {} products and transforms; split it", kMostDefinitions);
    const int line = reader_.line();
    const std::string name = reader_.take_new_name();
    std::optional<DType> type;
    if (reader_.accept(":")) type = reader_.take_element_type();
    reader_.expect("=");
    builder_.begin_layer(name, reader_.word());
    if (std::ranges::count(kOperationNames, reader_.word()) > 0) {
      product(type);
    } else {
      transform(type);
    }
    const TensorId id = builder_.graph().nodes.back().output;
    reader_.define_tensor(name, id);
    lines_[id] = line;
  }

  void product(std::optional<DType> type) {
    if (!architecture_)
      throw InputError(
          "the architecture is not known yet; add `arch sm_80` or `arch sm_90a` above");
    calls_.push_back(read_product(reader_, builder_, *architecture_, type));
  }

  void transform(std::optional<DType> type) {
    if (std::ranges::count(kTransformNames, reader_.word()) == 0 ||
        reader_.peek_second().text != "(") {
      reader_.unexpected(fmt::format("a call of a product ({}) or a transform ({})",
                                     fmt::join(kOperationNames, ", "),
                                     fmt::join(kTransformNames, ", ")));
    }
    const DType found = builder_.type(read_transform(reader_, builder_));
    if (found != type.value_or(found)) {
      throw InputError("this transform gives {}; write cast(..., {}) around it",
                       sunward::name_of(found), sunward::name_of(*type));
    }
  }

  void check_whole() {
    if (calls_.empty())
      throw InputError("the file has no product; add one, as in `y = gemm(x, w)`");
    const Graph& graph = builder_.graph();
    const std::vector<std::vector<int>> readers = consumers_of(graph);
    for (const auto& [id, line] : lines_) {
      if (!readers[id].empty() || graph.is_output(id)) continue;
      const std::string name = reader_.name_of(id);
      reader_.refuse(
          line, fmt::format("nothing uses {}; add `output {}`, or remove it", quote(name), name));
    }
  }

  Reader& reader_;
  const Sizes& given_;
  Builder builder_;
  std::optional<Architecture> architecture_;
  std::vector<Call> calls_;
  std::map<TensorId, int> lines_;  ///< Of the definitions.
};

/// Otherwise a comment that ends in a lone carriage return would swallow the next line.
std::string with_line_feeds(std::string_view text) {
  std::string lines(text);
  for (size_t i = 0; i < lines.size(); ++i) {
    if (lines[i] == '\r' && lines[i + 1] != '\n') lines[i] = '\n';
  }
  return lines;
}

void check_given(const Sizes& given, const Sizes& defined, const Path& file) {
  std::vector<std::string> names;
  for (const auto& [name, value] : defined) names.push_back(quote(name));
  for (const auto& [name, value] : given) {
    if (defined.contains(name)) continue;
    throw InputError("{} has no size {}; {}", quote(file.string()), quote(name),
                     names.empty() ? "name one with a `size` line"
                                   : fmt::format("it has {}", fmt::join(names, ", ")));
  }
}

}  // namespace

bool Description::uses_tf32() const {
  return std::ranges::any_of(
      calls, [](const Call& call) { return call.product.operand_type == DType::f32; });
}

Description parse_description(std::string_view text, const Path& name, const Sizes& sizes) {
  if (text.size() > kMostBytes) {
    throw InputError("{} is past the limit of {} MiB for a .gemm file; split it",
                     quote(name.string()), kMostBytes >> 20);
  }
  const std::string lines = with_line_feeds(text);
  Reader reader(lines);
  Description description;
  try {
    description = DescriptionParser(reader, sizes).parse();
  } catch (const InputError& error) {
    throw InputError("{}:{}: {}", printable(name.string()), reader.faulty_line(), error.what());
  }
  check_given(sizes, reader.sizes(), name);
  return description;
}

Description read_description(const Path& file, const Sizes& sizes) {
  return parse_description(map_file(file).text(), file, sizes);
}

}  // namespace sunward::gemm
