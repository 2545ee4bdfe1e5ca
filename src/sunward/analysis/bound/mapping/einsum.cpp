// Reads a statement such as "O[k,p] += I[c,2*p+r] * W[k,c,r]".

#include <algorithm>
#include <cctype>
#include <charconv>

#include "sunward/analysis/bound/mapping/workload.h"
#include "sunward/error.h"

namespace sunward::mapping {
namespace {

constexpr int64_t kMaxStride = 1 << 10;

class EinsumReader {
 public:
  EinsumReader(Workload& workload, std::string_view text) : workload_(workload), rest_(text) {}

  /// The written operand comes first.
  std::vector<Operand> read(Statement& statement) {
    std::vector<Operand> operands{operand()};
    operands[0].is_written = true;
    const bool accumulates = take("+=");
    if (!accumulates && !take("=")) expected("+= or =");
    operands.push_back(operand());
    while (take("*") || take("+") || take("-") || take("/")) operands.push_back(operand());
    if (skip_spaces(); !rest_.empty()) expected("*, +, - or /");
    for (const Operand& each : operands) statement.axes |= each.axes;
    const bool sums = accumulates || statement.axes != operands[0].axes;
    statement.flops_per_point = static_cast<int>(operands.size()) - (sums ? 1 : 2);
    return operands;
  }

 private:
  [[noreturn]] void expected(std::string_view what) const {
    throw InputError("the einsum needs {} {}, as in \"C[m,n] += A[m,k] * B[k,n]\"", what,
                     rest_.empty() ? "at its end" : "before " + quote(rest_));
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool take(std::string_view token) {
    skip_spaces();
    const bool is_next = rest_.starts_with(token);
    if (is_next) rest_.remove_prefix(token.size());
    return is_next;
  }

  std::string name() {
    skip_spaces();
    const auto end = std::ranges::find_if_not(
        rest_, [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; });
    std::string word(rest_.begin(), end);
    rest_.remove_prefix(word.size());
    return word;
  }

  std::optional<int64_t> number() {
    skip_spaces();
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), value);
    if (end == rest_.begin()) return std::nullopt;
    if (error != std::errc()) expected("a smaller number");
    rest_ = {end, rest_.end()};
    return value;
  }

  int axis(const std::string& word) {
    if (std::ranges::count(workload_.axes, word) == 0) {
      if (workload_.axis_count() == kMaxAxes)
        throw InputError("the einsum has more than {} axes", kMaxAxes);
      workload_.axes.push_back(word);
    }
    return workload_.axis(word);
  }

  /// `2*p`, `2p`, `p*2`, `p`, or a constant, which adds nothing.
  void add_term(Subscript& subscript) {
    std::optional<int64_t> stride = number();
    const bool is_product = stride && take("*");
    const std::string word = name();
    if (word.empty() && stride && !is_product) return;
    if (word.empty()) expected("an axis");
    if (!stride && take("*")) {
      if (stride = number(); !stride) expected("a number");
    }
    if (stride.value_or(1) < 1 || stride.value_or(1) > kMaxStride)
      throw InputError("the stride of {} must be from 1 to {}", quote(word), kMaxStride);
    subscript.terms.push_back({axis(word), stride.value_or(1)});
  }

  /// A sign mirrors a window, which keeps its size.
  Subscript subscript() {
    Subscript result;
    take("-");
    add_term(result);
    while (take("+") || take("-")) add_term(result);
    return result;
  }

  void add_subscript(Operand& operand, const Subscript& added) const {
    if (std::ranges::count(operand.subscripts, added) > 0 && !added.terms.empty())
      return;  // A diagonal.
    for (const Subscript::Term& term : added.terms) {
      if (operand.axes[term.axis]) {
        throw InputError("{} uses {} in two different places; only a diagonal such as A[i,i] may",
                         quote(operand.tensor), quote(workload_.axes[term.axis]));
      }
      operand.axes.set(term.axis);
    }
    operand.subscripts.push_back(added);
  }

  Operand operand() {
    skip_spaces();
    const char* start = rest_.begin();
    Operand result{name()};
    if (result.tensor.empty()) expected("a tensor");
    if (!take("[")) expected("[");
    for (bool is_first = true; !take("]"); is_first = false) {
      if (!is_first && !take(",")) expected("a comma or ]");
      add_subscript(result, subscript());
    }
    std::copy_if(start, rest_.begin(), std::back_inserter(result.text),
                 [](unsigned char letter) { return std::isspace(letter) == 0; });
    return result;
  }

  Workload& workload_;
  std::string_view rest_;
};

void check_result(const Workload& workload, const std::vector<Operand>& operands) {
  const Operand& result = operands[0];
  const auto is_window = [](const Subscript& subscript) { return subscript.terms.size() > 1; };
  if (std::ranges::any_of(result.subscripts, is_window))
    throw InputError("the result {} has a window; only what is read may", quote(result.text));
  if (std::ranges::count(operands, result.tensor, &Operand::tensor) > 1 ||
      std::ranges::count(workload.operands, result.tensor, &Operand::tensor) > 0) {
    throw InputError(
        "{} is used before this statement has written it; give the result its own name",
        quote(result.tensor));
  }
}

}  // namespace

void add_statement(Workload& workload, std::string_view einsum) {
  Statement statement;
  const std::vector<Operand> operands = EinsumReader(workload, einsum).read(statement);
  check_result(workload, operands);
  const int number = static_cast<int>(workload.statements.size());
  workload.statements.push_back(statement);
  for (Operand operand : operands) {
    operand.statement = number;
    bool is_repeat = false;
    for (Operand& earlier : workload.operands) {
      if (earlier.tensor != operand.tensor) continue;
      if (earlier.is_written) earlier.is_intermediate = operand.is_intermediate = true;
      is_repeat |= earlier.statement == number && earlier.text == operand.text;
    }
    if (!is_repeat) workload.operands.push_back(std::move(operand));
    if (workload.operands.size() > kMaxOperands)
      throw InputError("the einsum uses tensors more than {} times", kMaxOperands);
  }
}

}  // namespace sunward::mapping
