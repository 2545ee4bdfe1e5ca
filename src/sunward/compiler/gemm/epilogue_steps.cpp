#include "sunward/compiler/gemm/epilogue_steps.h"

#include "sunward/core/graph/ops/formulas.h"

namespace sunward::gemm {
namespace {

using Arguments = std::vector<Expr>;

struct Step {
  std::string_view name;
  size_t arity;
  Expr (*formula)(const Expr& x, const Arguments& arguments);
};

template <Op Kind>
Expr with_argument(const Expr& x, const Arguments& arguments) {
  return apply(Kind, x, arguments[0]);
}

template <Op Kind>
Expr operation(const Expr& x, const Arguments& /*arguments*/) {
  return apply(Kind, x);
}

template <Expr (*Formula)(const Expr&)>
Expr function(const Expr& x, const Arguments& /*arguments*/) {
  return Formula(x);
}

constexpr auto kSteps = std::to_array<Step>({
    {"add", 1, with_argument<Op::add>},
    {"sub", 1, with_argument<Op::sub>},
    {"mul", 1, with_argument<Op::mul>},
    {"div", 1, with_argument<Op::div>},
    {"min", 1, with_argument<Op::min>},
    {"max", 1, with_argument<Op::max>},
    {"clamp", 2,
     [](const Expr& x, const Arguments& a) {
       return apply(Op::min, apply(Op::max, x, a[0]), a[1]);
     }},
    {"relu", 0, function<ops::relu>},
    {"leaky_relu", 1, [](const Expr& x, const Arguments& a) { return ops::leaky_relu(x, a[0]); }},
    {"gelu", 0, function<ops::gelu>},
    {"tanh_gelu", 0, function<ops::tanh_gelu>},
    {"silu", 0, [](const Expr& x, const Arguments&) { return ops::swish(x, 1); }},
    {"sigmoid", 0, function<ops::sigmoid>},
    {"tanh", 0, operation<Op::tanh>},
    {"hard_swish", 0, function<ops::hard_swish>},
    {"softplus", 0, function<ops::softplus>},
    {"exp", 0, operation<Op::exp>},
    {"abs", 0, operation<Op::abs>},
    {"square", 0, [](const Expr& x, const Arguments&) { return x * x; }},
});

const Step& take_step(Reader& reader) {
  std::vector<std::string_view> names;
  for (const Step& step : kSteps) names.push_back(step.name);
  return kSteps[reader.take_choice("a step", names)];
}

Expr read_argument(Reader& reader, const std::function<Expr()>& read_tensor) {
  if (reader.peek().kind != syntax::Token::Kind::name)
    return constant(DType::f32, reader.take_literal(DType::f32));
  if (!reader.sizes().contains(std::string(reader.peek().text))) return read_tensor();
  return constant(DType::f32, static_cast<double>(reader.take_size(0)));
}

}  // namespace

Expr read_step(Reader& reader, const Expr& value, const std::function<Expr()>& read_tensor) {
  const Step& step = take_step(reader);
  Arguments arguments;
  const auto argument = [&] { arguments.push_back(read_argument(reader, read_tensor)); };
  if (reader.at("(")) reader.take_list("(", ")", argument);
  if (arguments.size() != step.arity) {
    constexpr std::array<std::string_view, 3> kForms{"", "(x)", "(low, high)"};
    throw InputError("{} was given {} arguments; write it as {}{}", step.name, arguments.size(),
                     step.name, kForms.at(step.arity));
  }
  return step.formula(value, arguments);
}

}  // namespace sunward::gemm
