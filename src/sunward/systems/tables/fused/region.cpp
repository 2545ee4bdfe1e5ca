#include "sunward/systems/tables/fused/region.h"

#include <fmt/format.h>

#include <unordered_map>
#include <unordered_set>

#include "sunward/systems/tables/expressions/kernels.h"

namespace sunward::tables {
namespace {

constexpr size_t kMostParts = 256;
constexpr size_t kMostMembers = 8;

bool is_one_of(std::string_view function, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, function) != names.end();
}

bool fits_64_bits(Wide value) { return value == static_cast<int64_t>(value); }

bool has_fused_cast(const Type& from, const Type& to) {
  if (to.is_float() || from.id == TypeId::boolean || from.is_float()) return true;
  return to.scale >= from.scale && to.scale - from.scale <= 18;
}

/// Whether fused/formulas.cpp has it. What calls a library, such as `exp`, would gain nothing.
bool has_fused_form(const Expression& e) {
  const auto is_text = [](const ExpressionPtr& one) { return one->type.id == TypeId::text; };
  if (e.type.id == TypeId::text || std::ranges::any_of(e.arguments, is_text)) return false;
  const std::string_view function = e.function;
  if (function == "literal")
    return !literal_value<Wide>(e) || fits_64_bits(*literal_value<Wide>(e));
  if (e.arguments.empty() || tests_column_for_null(e)) return false;
  const Type& first = e.arguments.front()->type;
  const Type& last = e.arguments.back()->type;
  if (is_one_of(function, {"cast", "try_cast"})) return has_fused_cast(first, e.type);
  if (is_one_of(function, {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}))
    return first.id != TypeId::boolean && first.scale == last.scale;
  if (function == "is_in")
    return first.is_exact() && e.constants.size() <= kMostMembers &&
           std::ranges::all_of(e.constants,
                               [](const Scalar& one) { return fits_64_bits(std::get<Wide>(one)); });
  if (function == "divide") return e.type.is_float();
  if (e.type.id == TypeId::decimal && function == "multiply")
    return first.scale + last.scale - e.type.scale <= 15;
  if (e.type.id == TypeId::decimal && is_one_of(function, {"add", "subtract"}))
    return e.type.scale - std::min(first.scale, last.scale) <= 15;
  return fixed_divisor(e) ||
         is_one_of(function, {"add", "subtract", "multiply", "negate", "abs", "sqrt", "floor",
                              "ceil", "round", "bit_and", "bit_or", "bit_xor", "wrap", "between",
                              "and", "or", "not", "is_null", "choose"});
}

class RegionFinder {
 public:
  /// Makes outputs of the outermost parts of the expression that can be fused.
  void search(const Expression& e) {
    if (!searched_.insert(&e).second || e.arguments.empty()) return;
    if (can_fuse(e)) return region_.outputs.push_back(add(e));
    // Only the interpreter knows which rows of these branches may fail.
    if (e.function == "choose" && e.may_fail) return;
    for (const ExpressionPtr& argument : e.arguments) search(*argument);
  }

  Region finish() {
    // One step alone is one loop in the interpreter too.
    if (steps_ <= std::ssize(region_.outputs) || region_.inputs.empty() ||
        region_.inputs.size() > Region::kMostInputs || region_.parts.size() > kMostParts)
      return {};
    region_.shape += fmt::to_string(fmt::join(region_.outputs, " "));
    return std::move(region_);
  }

 private:
  /// An input is computed for all rows, so it must be one that cannot fail.
  bool can_fuse(const Expression& e) {
    if (const auto known = can_fuse_.find(&e); known != can_fuse_.end()) return known->second;
    const bool can = has_fused_form(e) && std::ranges::all_of(e.arguments, [&](const auto& one) {
                       return !one->may_fail || can_fuse(*one);
                     });
    return can_fuse_[&e] = can;
  }

  int add(const Expression& e) {
    const Expression* same = e.is_column() ? columns_.emplace(e.column, &e).first->second : &e;
    if (const auto known = places_.find(same); known != places_.end()) return known->second;
    Region::Part part{&e, !can_fuse(e), {-1, -1, -1}};
    if (part.is_input) {
      region_.inputs.push_back(static_cast<int>(region_.parts.size()));
      region_.shape += fmt::format("input {};", e.type.format);
    } else {
      for (size_t i = 0; i < e.arguments.size(); ++i) part.arguments[i] = add(*e.arguments[i]);
      part.constant =
          static_cast<int>(e.type.is_float() ? region_.reals.size() : region_.integers.size());
      const size_t constants = add_constants(e);
      const Wide* divisor = fixed_divisor(e);
      region_.shape +=
          fmt::format("{} {} {} {} {};", e.function, e.type.format, fmt::join(part.arguments, " "),
                      constants, divisor ? *divisor : 0);
      steps_ += divisor ? 2 : e.arguments.empty() ? 0 : 1;
    }
    region_.parts.push_back(part);
    return places_[same] = static_cast<int>(region_.parts.size()) - 1;
  }

  size_t add_constants(const Expression& e) {
    std::vector<int64_t>& integers = region_.integers;
    if (e.function == "between") {
      const Wide low = std::max<Wide>(constant<Wide>(e, 0), Range{}.high);
      const Wide high = std::min<Wide>(constant<Wide>(e, 1), Range{}.low);
      integers.push_back(low <= high ? static_cast<int64_t>(low) : 1);
      integers.push_back(low <= high ? static_cast<int64_t>(high) : 0);
      return 2;
    }
    if (!is_one_of(e.function, {"literal", "is_in"})) return 0;
    for (const Scalar& value : e.constants) {
      if (std::holds_alternative<std::monostate>(value)) return 0;
      if (const auto* real = std::get_if<double>(&value)) region_.reals.push_back(*real);
      if (const auto* exact = std::get_if<Wide>(&value))
        integers.push_back(static_cast<int64_t>(*exact));
    }
    return e.constants.size();
  }

  Region region_;
  int64_t steps_ = 0;
  std::unordered_set<const Expression*> searched_;
  std::unordered_map<const Expression*, bool> can_fuse_;
  std::unordered_map<const Expression*, int> places_;
  std::unordered_map<int, const Expression*> columns_;
};

}  // namespace

const Wide* fixed_divisor(const Expression& e) {
  if (!e.type.is_integer() ||
      !is_one_of(e.function, {"floor_divide", "modulo", "truncate_divide", "remainder"}))
    return nullptr;
  const Wide* divisor = literal_value<Wide>(*e.arguments[1]);
  return divisor && *divisor > 0 && fits_64_bits(*divisor) ? divisor : nullptr;
}

Region Region::of(std::span<const ExpressionPtr> roots) {
  RegionFinder finder;
  for (const ExpressionPtr& root : roots)
    if (root) finder.search(*root);
  return finder.finish();
}

std::string Region::label() const {
  std::vector<std::string_view> names;
  for (const Part& part : parts)
    if (!part.is_input && !part.expression->arguments.empty() &&
        std::ranges::count(names, part.expression->function) == 0)
      names.push_back(part.expression->function);
  return fmt::to_string(fmt::join(names, ", "));
}

}  // namespace sunward::tables
