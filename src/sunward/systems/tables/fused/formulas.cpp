#include "sunward/systems/tables/fused/formulas.h"

#include "sunward/systems/tables/expressions/kernels.h"

// Each formula gives what the interpreter's kernel of that name does, or sends the batch back to
// it.

namespace sunward::tables {
namespace {

Expr integer(Wide value) {
  return sunward::constant(DType::i64, sunward::Scalar{.integer = static_cast<int64_t>(value)});
}
Expr real(double value) { return sunward::constant(DType::f64, value); }
Expr truth(bool value) { return sunward::constant(DType::boolean, value ? 1.0 : 0.0); }

// These fold what is known, so that rows with no nulls pay for no validity.
Expr operator!(const Expr& a) {
  return a->kind == ExprNode::Kind::constant ? truth(a == truth(false)) : apply(Op::bit_not, a);
}
Expr operator&(const Expr& a, const Expr& b) {
  if (a == truth(true) || b == truth(false) || a == b) return b;
  return b == truth(true) || a == truth(false) ? a : apply(Op::bit_and, a, b);
}
Expr operator|(const Expr& a, const Expr& b) {
  if (a == truth(false) || b == truth(true) || a == b) return b;
  return b == truth(false) || a == truth(true) ? a : apply(Op::bit_or, a, b);
}

/// GCC does not vectorise a choice between booleans.
Expr either(const Expr& first, const Expr& a, const Expr& b) {
  return a.type() != DType::boolean || a == b ? select(first, a, b) : (first & a) | ((!first) & b);
}

Expr equal(const Expr& a, const Expr& b) { return apply(Op::equal, a, b); }
Expr less(const Expr& a, const Expr& b) { return apply(Op::less, a, b); }
Expr within(const Expr& value, const Expr& low, const Expr& high) {
  return apply(Op::less_equal, low, value) & apply(Op::less_equal, value, high);
}
Expr as_real(const Expr& value) { return cast(value, DType::f64); }

/// NaN equals itself, and is above every number.
Expr comparison(std::string_view function, const Expr& a, const Expr& b) {
  const auto is_nan = [](const Expr& x) {
    return is_float(x.type()) ? !equal(x, x) : truth(false);
  };
  const auto is_below = [&](const Expr& x, const Expr& y) {
    return less(x, y) | (is_nan(y) & !is_nan(x));
  };
  if (function == "less") return is_below(a, b);
  if (function == "greater") return is_below(b, a);
  if (function == "less_equal") return !is_below(b, a);
  if (function == "greater_equal") return !is_below(a, b);
  const Expr same = equal(a, b) | (is_nan(a) & is_nan(b));
  return function == "equal" ? same : !same;
}

Expr division(std::string_view function, const Expr& a, const Expr& divisor) {
  const Expr quotient = a / divisor;
  const Expr rest = a - quotient * divisor;
  const Expr borrow = apply(Op::shift_right, rest, integer(63));  // -1 if the rest is negative.
  if (function == "floor_divide") return quotient + borrow;
  if (function == "modulo") return rest + apply(Op::bit_and, borrow, divisor);
  return function == "remainder" ? rest : quotient;
}

/// The compiler's operation for a function of numbers that means the same to both.
Op operation_of(std::string_view function) {
  constexpr std::pair<std::string_view, Op> kRenamed[] = {
      {"subtract", Op::sub}, {"multiply", Op::mul}, {"divide", Op::div}, {"negate", Op::neg}};
  for (const auto& [name, operation] : kRenamed)
    if (name == function) return operation;
  return parse_op(function).value();
}

DType element_of(const Type& type) {
  return type.is_float() ? DType::f64 : type.is_exact() ? DType::i64 : DType::boolean;
}

Expr rounded_to(const Type& type, const Expr& value) {
  return as_real(type.id == TypeId::float32 ? cast(value, DType::f32) : value);
}

class LoopWriter {
 public:
  LoopWriter(const Region& region, uint64_t inputs_with_nulls)
      : region_(region), parts_(region.parts.size()) {
    loop_.kernel.sizes = {{"n", kSizes}};
    for (size_t i = 0; i < region.inputs.size(); ++i) {
      const Type& type = region.parts[region.inputs[i]].expression->type;
      Formula& input = parts_[region.inputs[i]];
      input.value = add_vector(element_of(type), tile::Scope::input);
      input.valid =
          inputs_with_nulls >> i & 1 ? add_vector(DType::boolean, tile::Scope::input) : truth(true);
    }
    integers_ = add_buffer(DType::i64, std::ssize(region.integers) + 1, tile::Scope::input);
    reals_ = add_buffer(DType::f64, std::ssize(region.reals) + 1, tile::Scope::input);
  }

  RegionLoop write() {
    Expr lost = truth(false);
    for (size_t i = 0; i < parts_.size(); ++i) {
      if (region_.parts[i].is_input) continue;
      const Formula formula = formula_of(region_.parts[i]);
      parts_[i] = {kept(formula.value), kept(formula.valid)};
      lost = kept(lost | (parts_[i].valid & !std::exchange(is_exact_, truth(true))));
    }
    for (const int output : region_.outputs) {
      const auto& [value, valid] = parts_[output];
      body_.emplace_back(tile::store(add_vector(value.type(), tile::Scope::output), value));
      loop_.outputs_with_nulls.push_back(valid != truth(true));
      if (loop_.outputs_with_nulls.back())
        body_.emplace_back(tile::store(add_vector(DType::boolean, tile::Scope::output), valid));
    }
    loop_.has_checks = lost != truth(false);
    if (loop_.has_checks)
      body_.emplace_back(tile::store(add_vector(DType::boolean, tile::Scope::output), lost));
    loop_.kernel.body.emplace_back(tile::For{"row", 0, size_, false, std::move(body_)});
    return std::move(loop_);
  }

 private:
  static constexpr sunward::Range kSizes{1, kNoRow};

  struct Formula {
    Expr value;
    Expr valid;
  };

  tile::BufferId add_buffer(DType type, const Size& size, tile::Scope scope) {
    std::vector<tile::Buffer>& buffers = loop_.kernel.buffers;
    const auto id = static_cast<tile::BufferId>(buffers.size());
    buffers.push_back({fmt::format("b{}", id), type, {size}, scope});
    return id;
  }
  Expr add_vector(DType type, tile::Scope scope) {
    return load(add_buffer(type, size_, scope), type, {Index::axis("row", kSizes.max)});
  }
  /// Formulas are walked as trees, so each part goes in a register for those that read it.
  Expr kept(const Expr& value) {
    if (value->operands.empty()) return value;
    const tile::BufferId id = add_buffer(value.type(), 1, tile::Scope::registers);
    const Expr place = load(id, value.type(), {0});
    body_.emplace_back(tile::Alloc{id});
    body_.emplace_back(tile::store(place, value));
    return place;
  }

  Expr constant_of(const Region::Part& part, size_t index) const {
    return load(integers_, DType::i64, {part.constant + static_cast<int64_t>(index)});
  }
  /// Sends the batch to the interpreter unless this holds, or the row is null.
  void require(const Expr& condition) { is_exact_ = is_exact_ & condition; }

  Formula formula_of(const Region::Part& part) {
    const Expression& e = *part.expression;
    if (e.function == "literal") return literal_of(part);
    const Formula& a = parts_[part.arguments[0]];
    const Formula& b = parts_[part.arguments[e.arguments.size() > 1]];
    if (e.function == "is_null") return {!a.valid, truth(true)};
    if (e.function == "choose") {
      const Formula& c = parts_[part.arguments[2]];
      const Expr first = kept(a.value & a.valid);
      return {either(first, b.value, c.value), either(first, b.valid, c.valid)};
    }
    const Expr known = a.valid & b.valid;
    // Kleene's logic: one known argument may settle the result.
    if (e.function == "and")
      return {a.value & b.value, known | (a.valid & !a.value) | (b.valid & !b.value)};
    if (e.function == "or")
      return {a.value | b.value, known | (a.valid & a.value) | (b.valid & b.value)};
    return {e.type.id == TypeId::boolean ? test_of(part, a.value, b.value)
                                         : number_of(e, a.value, b.value),
            known};
  }

  Formula literal_of(const Region::Part& part) const {
    const Expression& e = *part.expression;
    const DType type = element_of(e.type);
    if (literal_value<std::monostate>(e)) return {sunward::constant(type, 0.0), truth(false)};
    return {is_float(type) ? load(reals_, type, {part.constant}) : cast(constant_of(part, 0), type),
            truth(true)};
  }

  Expr test_of(const Region::Part& part, const Expr& a, const Expr& b) const {
    const Expression& e = *part.expression;
    if (e.function == "not") return !a;
    if (e.function == "between") return within(a, constant_of(part, 0), constant_of(part, 1));
    if (e.function != "is_in") return comparison(e.function, a, b);
    Expr found = truth(false);
    for (size_t i = 0; i < e.constants.size(); ++i) found = found | equal(a, constant_of(part, i));
    return found;
  }

  Expr number_of(const Expression& e, const Expr& a, const Expr& b) {
    if (e.function.ends_with("cast")) return cast_of(e.arguments[0]->type, e.type, a);
    if (e.function == "wrap") return wrapped_to(e.type, a);
    if (const Wide* divisor = fixed_divisor(e)) return division(e.function, a, integer(*divisor));
    const Op operation = operation_of(e.function);
    const bool is_unary = e.arguments.size() == 1;
    if (e.type.id == TypeId::decimal && !is_unary) return decimal_of(e, a, b);
    const Expr value = is_unary ? apply(operation, a) : apply(operation, a, b);
    if (e.type.is_float()) return rounded_to(e.type, value);
    if (e.type.id != TypeId::decimal) return wrapped_to(e.type, value);
    require(!equal(a, integer(Range{}.high)));  // The least integer has no opposite.
    return value;
  }

  Expr wrapped_to(const Type& type, const Expr& value) {
    if (type.id == TypeId::uint64) require(!less(value, integer(0)));
    if (type.bits() == 64) return value;
    const Expr lowest = integer(type.lowest());
    return apply(Op::bit_and, value - lowest, integer(type.highest() - type.lowest())) + lowest;
  }

  /// The product, which must lie from `low` to `high`.
  Expr scaled(const Expr& value, Wide factor, Wide low, Wide high) {
    low = std::max<Wide>(low, Range{}.high) / factor;
    high = std::min<Wide>(high, Range{}.low) / factor;
    if (low > Range{}.high || high < Range{}.low)
      require(within(value, integer(low), integer(high)));
    return value * integer(factor);
  }

  Expr decimal_of(const Expression& e, const Expr& a, const Expr& b) {
    const int left = e.arguments[0]->type.scale;
    const int right = e.arguments[1]->type.scale;
    if (e.function != "multiply") {
      constexpr Wide kMost = Wide{1} << 61;
      return apply(operation_of(e.function),
                   scaled(a, power_of_ten(e.type.scale - left), -kMost, kMost),
                   scaled(b, power_of_ten(e.type.scale - right), -kMost, kMost));
    }
    const auto divisor = static_cast<double>(power_of_ten(left + right - e.type.scale));
    const Expr product = kept(as_real(a) * as_real(b));
    // Floats are exact up to 51 bits, and then their quotient rounds as the integers' does.
    require(less(apply(Op::abs, product), real(divisor > 1 ? 0x1p51 : 0x1p62)));
    return divisor > 1 ? cast(apply(Op::round, product / real(divisor)), DType::i64) : a * b;
  }

  Expr cast_of(const Type& from, const Type& to, const Expr& value) {
    if (from.id == TypeId::boolean) return cast(cast(value, DType::i64), element_of(to));
    if (to.is_float() && from.id != TypeId::decimal) return rounded_to(to, value);
    if (to.is_float())
      return rounded_to(to, as_real(value) / real(static_cast<double>(power_of_ten(from.scale))));
    if (from.is_float()) require(less(apply(Op::abs, value), real(0x1p63)));
    return scaled(kept(cast(value, DType::i64)), power_of_ten(to.scale - from.scale), to.lowest(),
                  to.highest());
  }

  const Region& region_;
  const Size size_ = Index::symbol("n", kSizes);
  RegionLoop loop_;
  std::vector<Formula> parts_;
  tile::BufferId integers_ = 0;
  tile::BufferId reals_ = 0;
  tile::Block body_;
  Expr is_exact_ = truth(true);
};

/// The IR wants that, but which outputs have nulls is known only after the registers are.
void put_parameters_first(tile::Kernel& kernel) {
  std::map<std::string, tile::BufferId> places;
  const std::vector<tile::Buffer> before = kernel.buffers;
  std::ranges::stable_partition(kernel.buffers, &tile::Buffer::is_parameter);
  for (const tile::Buffer& buffer : kernel.buffers) places.emplace(buffer.name, places.size());
  tile::map_expressions(kernel.body, [&](const Expr& expr) {
    return replace_loads(expr, [&](const Expr& read) {
      return load(places[before[read->source].name], read.type(), read->indices);
    });
  });
  tile::for_each_statement(kernel.body, [&](tile::Statement& statement) {
    if (auto* alloc = std::get_if<tile::Alloc>(&statement))
      alloc->buffer = places[before[alloc->buffer].name];
  });
}

}  // namespace

RegionLoop loop_of(const Region& region, uint64_t inputs_with_nulls) {
  RegionLoop loop = LoopWriter(region, inputs_with_nulls).write();
  put_parameters_first(loop.kernel);
  return loop;
}

}  // namespace sunward::tables
