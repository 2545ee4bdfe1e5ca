#include "sunward/compiler/gemm/read_product.h"

#include <fmt/format.h>

#include "sunward/compiler/gemm/choose_tiling.h"
#include "sunward/compiler/gemm/epilogue_steps.h"
#include "sunward/compiler/gemm/product_nodes.h"
#include "sunward/compiler/gemm/product_rules.h"
#include "sunward/compiler/gemm/product_shapes.h"
#include "sunward/compiler/gemm/tiling_rules.h"
#include "sunward/core/base/file_ending.h"

namespace sunward::gemm {
namespace {

std::string_view clause_behind(Fault fault) {
  switch (fault) {
    case Fault::style: return "schedule";
    case Fault::cluster:
    case Fault::multicast: return "cluster";
    case Fault::stages:
    case Fault::shared_memory: return "stages";
    default: return "tile";
  }
}

class ProductReader {
 public:
  ProductReader(Reader& reader, Builder& builder, Architecture architecture)
      : reader_(reader), builder_(builder), first_line_(reader.line()) {
    product_.architecture = architecture;
  }

  Call read(std::optional<DType> result_type) {
    read_operation();
    const DType type = product_.operand_type;
    product_.result_type = result_type.value_or(size_of(type) == 1 ? DType::bf16 : type);
    while (has_more_clauses()) clauses();
    if (const auto objection = objection_to(product_)) refuse(*objection);
    choose_tiling();
    call_.first_node = builder_.graph().nodes.size();
    add_product(builder_, call_, result_dims_);
    call_.node_count = builder_.graph().nodes.size() - call_.first_node;
    return call_;
  }

 private:
  Dims dims_of(TensorId id) const { return to_dims(builder_.shape(id)); }
  std::string name_of(TensorId id) const { return quote(reader_.name_of(id)); }

  /// Whether the tensor that follows is wrapped in `wrapper(...)`.
  std::pair<TensorId, bool> tensor_in(std::string_view wrapper) {
    const bool is_wrapped = reader_.peek_second().text == "(" && reader_.accept_word(wrapper);
    if (is_wrapped) reader_.expect("(");
    const TensorId id = reader_.take_tensor();
    if (is_wrapped) reader_.expect(")");
    return {id, is_wrapped};
  }

  void read_operation() {
    product_.operation = static_cast<Operation>(reader_.take_choice("a product", kOperationNames));
    reader_.expect("(");
    std::tie(call_.left, product_.left_is_transposed) = tensor_in("transpose");
    reader_.expect(",");
    std::tie(call_.right, product_.right_is_transposed) = tensor_in("transpose");
    while (reader_.accept(",") && !reader_.at(")")) option();
    reader_.expect(")");
    product_.operand_type = builder_.type(call_.left);
    if (const DType other = builder_.type(call_.right); other != product_.operand_type) {
      throw InputError("{} is {}, and {} is {}; cast(...) one of them on an earlier line",
                       name_of(call_.left), sunward::name_of(product_.operand_type),
                       name_of(call_.right), sunward::name_of(other));
    }
    result_dims_ = fit_operands(product_, dims_of(call_.left), dims_of(call_.right));
  }

  void note(std::string_view name) {
    if (!lines_.emplace(name, reader_.line()).second)
      throw InputError("this product already has `{}`; keep one", name);
  }

  void option() {
    std::vector<std::string_view> names;
    if (product_.operation == Operation::conv2d) names = {"stride", "padding", "dilation"};
    if (product_.operation == Operation::grouped_gemm) names = {"rows"};
    if (names.empty()) reader_.unexpected("')' after two operands");
    const std::string_view name = names[reader_.take_choice("an option", names)];
    note(name);
    reader_.expect("=");
    if (name == "rows") product_.group_rows = reader_.take_sizes();
    if (name == "stride") slide_option(&Slide::stride, 1);
    if (name == "padding") slide_option(&Slide::padding, 0);
    if (name == "dilation") slide_option(&Slide::dilation, 1);
  }

  void slide_option(int64_t Slide::* field, int64_t least) {
    constexpr int64_t kMost = 4096;
    const Dims values =
        reader_.at("[") ? reader_.take_sizes(least) : Dims(2, reader_.take_size(least));
    if (values.size() != 2 || std::ranges::max(values) > kMost) {
      throw InputError("{} is not a height and a width; give one number or two, up to {}",
                       text_of(values), kMost);
    }
    for (size_t i = 0; i < 2; ++i) product_.convolution.slides.at(i).*field = values[i];
  }

  bool has_more_clauses() const {
    if (reader_.next_indent() < 0) return false;
    syntax::TokenReader ahead = reader_;
    ahead.begin_statement();
    const std::string first = lower_case(std::string(ahead.take().text));
    return std::ranges::count(kClauseNames, first) > 0 && !ahead.at("=") && !ahead.at(":");
  }

  void clauses() {
    reader_.begin_statement();
    do {
      const std::string_view name = kClauseNames[reader_.take_choice("a clause", kClauseNames)];
      name == "epilogue" ? steps() : wish(name);
    } while (reader_.accept(",") && !reader_.word().empty());
  }

  void wish(std::string_view name) {
    note(name);
    if (name == "tile") {
      const Dims tile = reader_.take_extents("128x128x64");
      wishes_.tile = {tile[0], tile[1], tile[2]};
    } else if (name == "cluster") {
      const Dims cluster = reader_.take_extents("2x1");
      wishes_.cluster = {cluster[0], cluster[1]};
    } else if (name == "stages") {
      wishes_.stages = std::min<int64_t>(reader_.take_size(), 1 << 16);
    } else {
      wishes_.style = static_cast<Style>(reader_.take_choice("a schedule", kStyleNames));
    }
  }

  void steps() {
    constexpr int kMostSteps = 32;
    do {
      if (++step_count_ > kMostSteps)
        throw InputError("the epilogue has over {} steps; combine some of them", kMostSteps);
      product_.epilogue = read_step(reader_, product_.epilogue, [&] { return read_extra(); });
    } while (reader_.accept(",") && !reader_.word().empty());
  }

  Expr read_extra() {
    const auto [id, is_per_group] = tensor_in("per_group");
    const DType type = builder_.type(id);
    const Extra found = is_per_group ? per_group_extra(product_, type, dims_of(id))
                                     : broadcast_extra(product_, result_dims_, type, dims_of(id));
    size_t place = 0;
    while (place < call_.extras.size() &&
           (call_.extras[place] != id || product_.extras[place] != found))
      ++place;
    if (place == call_.extras.size()) {
      call_.extras.push_back(id);
      product_.extras.push_back(found);
      extra_lines_.push_back(reader_.line());
    }
    return cast(load(static_cast<SourceId>(place) + 1, type, {}), DType::f32);
  }

  [[noreturn]] void refuse(const Objection& objection) {
    using enum Objection::Subject;
    const Objection::Subject subject = objection.subject;
    const std::string about = subject == left     ? name_of(call_.left) + ": "
                              : subject == right  ? name_of(call_.right) + ": "
                              : subject == extra  ? name_of(call_.extras[objection.extra]) + ": "
                              : subject == result ? "the result: "
                                                  : "";
    reader_.refuse(subject == extra ? extra_lines_[objection.extra] : first_line_,
                   fmt::format("{}{}; {}", about, objection.cause, objection.fix));
  }

  void choose_tiling() {
    const Tiling nearest = nearest_tiling(product_, wishes_);
    product_.tiling = wishes_.imposed_on(nearest);
    const std::optional<Fault> fault = fault_of(product_, product_.tiling);
    if (!fault) return;
    auto line = lines_.find(clause_behind(*fault));
    if (line == lines_.end()) line = lines_.find("tile");
    reader_.refuse(line == lines_.end() ? first_line_ : line->second,
                   fmt::format("{}; the nearest valid one is `{}`",
                               explain(*fault, product_, product_.tiling), nearest.text()));
  }

  Reader& reader_;
  Builder& builder_;
  Call call_;
  Product& product_ = call_.product;
  Dims result_dims_;
  Wishes wishes_;
  int first_line_;
  int step_count_ = 0;
  std::map<std::string_view, int> lines_;  ///< Of the options and clauses that were given.
  std::vector<int> extra_lines_;
};

}  // namespace

Call read_product(Reader& reader, Builder& builder, Architecture architecture,
                  std::optional<DType> result_type) {
  return ProductReader(reader, builder, architecture).read(result_type);
}

}  // namespace sunward::gemm
