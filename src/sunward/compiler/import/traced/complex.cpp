// What is particular to complex numbers, in both dialects.

#include <cmath>

#include "sunward/compiler/import/traced/pairs.h"
#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/fourier.h"

namespace sunward::traced {
namespace {

using ops::Complex;
using Numbers = const std::vector<Complex>&;

/// The type that a call computes its parts in.
DType part_type(const Call& call) {
  if (is_float(call.type())) return call.type();
  const auto is_wide = [&](Key key) {
    return call.is_tensor(key) && call.builder().type(call.tensor(key)) == DType::f64;
  };
  return is_wide(0) || is_wide(1) ? DType::f64 : DType::f32;
}

/// A function of the first `count` arguments. If the result is real, it is the real part.
PairOperator of_complex(int count, const std::function<Complex(Numbers)>& formula) {
  return on_pairs([=](Call& call) {
    std::vector<TensorId> parts;
    for (int i = 0; i < count; ++i) {
      const auto [real, imaginary] = pair_of(call, i, part_type(call));
      parts.insert(parts.end(), {real, imaginary});
    }
    const auto part = [&](Expr Complex::* which) {
      return ops::elementwise(call.builder(), parts, [&](const std::vector<Expr>& e) {
        std::vector<Complex> numbers;
        for (size_t i = 0; i < e.size(); i += 2) numbers.push_back({e[i], e[i + 1]});
        return formula(numbers).*which;
      });
    };
    Results results{part(&Complex::real)};
    if (call.gives_pair()) results.push_back(part(&Complex::imaginary));
    return results;
  });
}

PairOperator of_complex(Complex (*formula)(const Complex&)) {
  return of_complex(1, [formula](Numbers z) { return formula(z[0]); });
}

Complex one_like(const Complex& z) { return {ops::like(z.real, 1), ops::like(z.real, 0)}; }
Complex conjugate(const Complex& z) { return {z.real, -z.imaginary}; }
Complex modulus(const Complex& z) { return {ops::hypotenuse(z.real, z.imaginary)}; }
Complex inverse(const Complex& z) { return one_like(z) / z; }

Complex are_equal(Numbers z) {
  return {apply(Op::bit_and, apply(Op::equal, z[0].real, z[1].real),
                apply(Op::equal, z[0].imaginary, z[1].imaginary))};
}

Complex are_unequal(Numbers z) { return {apply(Op::bit_not, are_equal(z).real)}; }

Complex raised_to(const Complex& base, const Complex& exponent) {
  const Expr zero = ops::like(base.real, 0);
  if (exponent.imaginary == zero) {
    Complex power = one_like(base);
    for (int n = 0; n <= 4; ++n, power = n == 1 ? base : power * base) {
      if (exponent.real == ops::like(zero, n)) return power;
      if (exponent.real == ops::like(zero, -n)) return inverse(power);
    }
    if (exponent.real == ops::like(zero, 0.5)) return ops::complex_sqrt(base);
  }
  const Complex power = ops::complex_exp(exponent * ops::complex_log(base));
  const Expr vanishes = apply(Op::bit_and, are_equal({base, {zero, zero}}).real,
                              apply(Op::less, zero, exponent.real));
  return {select(vanishes, zero, power.real), select(vanishes, zero, power.imaginary)};
}

Results integer_power_of_complex(Call& call, const Operator& on_reals) {
  return of_complex(1, [&](Numbers z) {
    return raised_to(z[0], {ops::like(z[0].real, call.real("y")), ops::like(z[0].real, 0)});
  })(call, on_reals);
}

/// A real divisor divides each part.
Results quotient(Call& call, const Operator& on_reals) {
  return of_complex(2, [&](Numbers z) {
    return call.second(1) ? z[0] / z[1]
                          : Complex{z[0].real / z[1].real, z[0].imaginary / z[1].real};
  })(call, on_reals);
}

/// A real number's is pi if it is negative, and otherwise 0 or NaN.
Results phase(Call& call, const Operator& on_reals) {
  return of_complex(1, [&](Numbers z) {
    const Expr x = call.second(0) ? z[0].real : z[0].real + ops::like(z[0].real, 0);
    return Complex{ops::angle_of(z[0].imaginary, x)};
  })(call, on_reals);
}

/// Which side of a transform is a real signal. Its last dimension then has half a spectrum.
enum class RealSide : uint8_t { neither, input, output };

struct Transforms {
  ops::DimList dims;
  Dims lengths;
  RealSide real_side = RealSide::neither;
  bool inverse = false;
  double power = 0;  ///< Of the number of elements, which divides the result.
};

Results along_each(Call& call, const Transforms& all) {
  Builder& b = call.builder();
  const auto options = [&](size_t i) {
    return ops::FourierOptions{all.dims.at(i), all.lengths.at(i), all.inverse,
                               std::pow(static_cast<double>(all.lengths[i]), -all.power),
                               call.require().only_counted()};
  };
  const size_t count = all.dims.size() - (all.real_side == RealSide::neither ? 0 : 1);
  ops::Pair x = pair_of(call, 0, call.type());
  if (all.real_side == RealSide::input) {
    const bool one_sided = call.shape()[all.dims.at(count)] != all.lengths[count];
    x = ops::fourier_of_real(b, x.first, one_sided, options(count));
  }
  for (size_t i = 0; i < count; ++i) x = ops::fourier(b, x, options(i));
  if (all.real_side == RealSide::output) return ops::fourier_to_real(b, x, options(count));
  return {x.first, x.second};
}

PairOperator aten_fourier(RealSide real_side) {
  return on_pairs([real_side](Call& call) {
    const ops::DimList dims = call.dims("dim");
    const bool to_real = real_side == RealSide::output;
    const bool inverse = to_real || (call.has("forward") && !call.flag("forward"));
    const Dims lengths = to_dims(ops::pick(to_real ? call.shape() : call.shape_of(0), dims));
    return along_each(call, {dims, lengths, real_side, inverse, call.real("normalization") / 2});
  });
}

Results jaxpr_fourier(Call& call) {
  const std::string kind = call.text("fft_type");
  const Dims lengths = call.integers("fft_lengths");
  const bool inverse = kind.starts_with('I');
  const RealSide side = inverse ? RealSide::output : RealSide::input;
  return along_each(
      call, {ops::dims_between(call.rank_of(0) - lengths.size(), call.rank_of(0)), lengths,
             kind.ends_with("RFFT") ? side : RealSide::neither, inverse, inverse ? 1.0 : 0.0});
}

/// The functions that have one name in both dialects, each with `ending`.
PairRows with_common_functions(PairRows rows, const std::string& ending) {
  const PairRows common{
      {"abs", of_complex(modulus)},
      {"exp", of_complex(ops::complex_exp)},
      {"log", of_complex(ops::complex_log)},
      {"sqrt", of_complex(ops::complex_sqrt)},
      {"sin", of_complex(ops::complex_sin)},
      {"cos", of_complex(ops::complex_cos)},
      {"complex", of_complex(2, [](Numbers z) { return Complex{z[0].real, z[1].real}; })}};
  for (const auto& [name, build] : common) rows.emplace_back(name + ending, build);
  return rows;
}

}  // namespace

PairRows aten_complex_operators() {
  return with_common_functions(
      {{"view_as_complex.default", on_pairs(taken_apart)},
       {"view_as_real.default", on_pairs(put_together)},
       {"polar.default",
        of_complex(2, [](Numbers z) { return ops::from_polar(z[0].real, z[1].real); })},
       {"_conj.default _conj_physical.default conj_physical.default", of_complex(conjugate)},
       {"angle.default", phase},
       {"reciprocal.default", of_complex(inverse)},
       {"div.Tensor div.Scalar", quotient},
       {"pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar",
        of_complex(2, [](Numbers z) { return raised_to(z[0], z[1]); })},
       {"eq.Tensor eq.Scalar", of_complex(2, are_equal)},
       {"ne.Tensor ne.Scalar", of_complex(2, are_unequal)},
       {"isnan.default", of_complex(1, [](Numbers z) { return are_unequal({z[0], z[0]}); })},
       {"_fft_c2c.default", aten_fourier(RealSide::neither)},
       {"_fft_r2c.default", aten_fourier(RealSide::input)},
       {"_fft_c2r.default", aten_fourier(RealSide::output)}},
      ".default");
}

PairRows jaxpr_complex_operators() {
  return with_common_functions(
      {{"convert_element_type real", of_complex(1, [](Numbers z) { return z[0]; })},
       {"imag", of_complex(1, [](Numbers z) { return Complex{z[0].imaginary}; })},
       {"conj", of_complex(conjugate)},
       {"div", quotient},
       {"pow", of_complex(2, [](Numbers z) { return raised_to(z[0], z[1]); })},
       {"integer_pow", integer_power_of_complex},
       {"square", of_complex(1, [](Numbers z) { return z[0] * z[0]; })},
       {"eq", of_complex(2, are_equal)},
       {"ne", of_complex(2, are_unequal)},
       {"fft", on_pairs(jaxpr_fourier)}},
      "");
}

}  // namespace sunward::traced
