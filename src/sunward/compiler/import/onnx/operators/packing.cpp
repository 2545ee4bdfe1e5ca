// Operators on the bits of their inputs.

#include <bit>

#include "sunward/compiler/import/onnx/operators.h"
#include "sunward/core/graph/ops/bits.h"
#include "sunward/core/graph/ops/elementwise.h"
#include "sunward/core/graph/ops/views.h"

namespace sunward::onnx {
namespace {

/// Groups of digits are numbers of `width` bits, which follow one another from the lowest bit on.
struct Packing {
  int64_t radix = 2;
  int64_t group = 1;
  int64_t width = 1;
  TensorId powers = 0;  ///< What each digit of a group is worth.

  Size words(const Size& digits, DType word) const {
    return ceil_quotient(ceil_quotient(digits, group) * width, bits_of(word));
  }
};

Packing packing_of(Call& call, DType word) {
  if (word != DType::u8 && word != DType::u32)
    throw InputError("expected words of uint8 or uint32");
  Packing packing;
  if (const auto bits = call.find<int64_t>("bits")) {
    if (*bits < 1 || *bits > 8) Call::refuse_attribute("bits", "must be from 1 to 8");
    packing.radix = int64_t{1} << *bits;
  } else {
    packing = {call.get<int64_t>("radix"), call.get<int64_t>("group_size")};
  }
  if (packing.radix < 2 || packing.radix > 256)
    Call::refuse_attribute("radix", "must be from 2 to 256");
  Dims powers;
  int64_t values = 1;
  for (; std::ssize(powers) < packing.group && values <= INT64_MAX / packing.radix;
       values *= packing.radix)
    powers.push_back(values);
  if (powers.empty() || std::ssize(powers) != packing.group)
    Call::refuse_attribute("group_size", "must be positive, and a group must fit in 63 bits");
  packing.width = static_cast<int64_t>(std::bit_width<uint64_t>(values - 1));
  packing.powers = call.builder().constant(Array::of_integers(DType::u64, {packing.group}, powers));
  return packing;
}

/// Cuts the bits along a dimension, `from` in each element, into `count` u64 of `to` bits.
TensorId regrouped(Builder& b, TensorId x, size_t dim, int64_t from, int64_t to,
                   const Size& count) {
  const Shape shape = b.shape(x);
  return b.reduce(
      Reducer::sum, ops::replaced(shape, dim, count), {to},
      [&](const Indices& at, const Indices& over) {
        const Index place = (at[dim] * to) + over[0];
        const Expr word = cast(b.graph().at(x, ops::replaced(at, dim, place / from),
                                            Predicate::below(place / from, shape[dim])),
                               DType::u64);
        const Expr bit =
            apply(Op::bit_and, apply(Op::shift_right, word, ops::number(DType::u64, place % from)),
                  ops::like(word, 1));
        return Builder::Term{apply(Op::shift_left, bit, ops::number(DType::u64, over[0]))};
      });
}

TensorId pack(Call& call) {
  Builder& b = call.builder();
  const DType word = element_type(call.get_int("output_type", 2));
  const Packing packing = packing_of(call, word);
  const Shape shape = call.shape(0);
  const size_t dim = call.get_axis(-1, shape.size());
  const TensorId groups =
      b.reduce(Reducer::sum, ops::replaced(shape, dim, ceil_quotient(shape[dim], packing.group)),
               {packing.group}, [&](const Indices& at, const Indices& over) {
                 const Index place = (at[dim] * packing.group) + over[0];
                 const Expr digit = b.graph().at(call.input(0), ops::replaced(at, dim, place),
                                                 Predicate::below(place, shape[dim]));
                 return Builder::Term{cast(digit, DType::u64) * b.at(packing.powers, over)};
               });
  return ops::cast_to(
      b, regrouped(b, groups, dim, packing.width, bits_of(word), packing.words(shape[dim], word)),
      word);
}

TensorId unpack(Call& call) {
  Builder& b = call.builder();
  const Packing packing = packing_of(call, call.type(0));
  const Shape shape = call.shape(0);
  const size_t dim = call.get_axis(-1, shape.size());
  const Size count = call.size(1);
  ops::expect_shape(b, "Unpack", "words", shape,
                    ops::replaced(shape, dim, packing.words(count, call.type(0))));
  const TensorId groups = regrouped(b, call.input(0), dim, bits_of(call.type(0)), packing.width,
                                    ceil_quotient(count, packing.group));
  return b.map(ops::replaced(shape, dim, count), [&](const Indices& at) {
    const Expr group = b.at(groups, ops::replaced(at, dim, at[dim] / packing.group));
    const Expr rest = group / b.at(packing.powers, {at[dim] % packing.group});
    return cast(apply(Op::rem, rest, ops::number(DType::u64, packing.radix)), DType::u8);
  });
}

/// One of GGUF's blocks of 32 values: a scale, perhaps a minimum, perhaps a fifth bit for each
/// value, and then their bytes or low four bits.
struct GgufBlock {
  int64_t bits = 4;
  int64_t scale_bytes = 2;  ///< An f16, or in one byte a biased exponent.
  bool has_minimum = false;
  std::vector<double> levels;  ///< What the codes stand for, if not for evenly spaced numbers.

  int64_t first_code() const { return scale_bytes + (has_minimum ? 2 : 0) + (bits == 5 ? 4 : 0); }
  int64_t bytes() const { return first_code() + (bits == 8 ? 32 : 16); }
};

GgufBlock gguf_block(Call& call) {
  call.get<std::string>("format");  // It has no default.
  return call.choose<GgufBlock>(
      "format",
      {{"gguf:q4_0", {4}},
       {"gguf:q4_1", {4, 2, true}},
       {"gguf:q5_0", {5}},
       {"gguf:q5_1", {5, 2, true}},
       {"gguf:q8_0", {8}},
       {"gguf:iq4_nl",
        {.levels = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}}},
       {"gguf:mxfp4", {4, 1, false, {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}}}});
}

/// [blocks, 32], as f32 before their scale.
TensorId block_levels(Builder& b, TensorId blocks, const GgufBlock& block) {
  const TensorId table =
      b.constant(Array::of_reals(DType::f32, {std::ssize(block.levels)}, block.levels));
  return b.map({b.shape(blocks)[0], 32}, [&](const Indices& at) {
    const auto field = [&](const Index& byte, const Index& shift, double mask) {
      const Expr all = cast(b.at(blocks, {at[0], block.first_code() + byte}), DType::i32);
      return apply(Op::bit_and, apply(Op::shift_right, all, ops::number(DType::i32, shift)),
                   ops::like(all, mask));
    };
    if (block.bits == 8) return cast(cast(field(at[1], 0, 255), DType::i8), DType::f32);
    Expr code = field(at[1] % 16, at[1] / 16 * 4, 15);
    if (!block.levels.empty())
      return indirect_load(table, DType::f32, {0}, {0}, {cast(code, DType::i64)});
    if (block.bits == 5) code = code + (field((at[1] / 8) - 4, at[1] % 8, 1) * ops::like(code, 16));
    return cast(code - ops::like(code, block.has_minimum ? 0 : 1 << (block.bits - 1)), DType::f32);
  });
}

/// [blocks, 1]: the f16 that starts at this byte of each.
TensorId half_at(Builder& b, TensorId blocks, int64_t byte) {
  const TensorId bits = b.map({b.shape(blocks)[0], 1}, [&](const Indices& at) {
    const auto own = [&](int64_t place) { return cast(b.at(blocks, {at[0], place}), DType::u16); };
    return own(byte) + (own(byte + 1) * constant(DType::u16, 256.0));
  });
  return ops::widened(b, ops::bit_cast(b, bits, DType::f16));
}

TensorId block_scales(Builder& b, TensorId blocks, const GgufBlock& block) {
  if (block.scale_bytes == 2) return half_at(b, blocks, 0);
  return b.map({b.shape(blocks)[0], 1}, [&](const Indices& at) {
    const Expr exponent = cast(b.at(blocks, at), DType::f64);
    return cast(apply(Op::pow, ops::like(exponent, 2), exponent - ops::like(exponent, 128)),
                DType::f32);
  });
}

TensorId dequantize_packed(Call& call) {
  Builder& b = call.builder();
  const GgufBlock block = gguf_block(call);
  const Dims dims = call.get<Dims>("shape");
  if (dims.empty() || dims.back() % 32 != 0 || call.type(0) != DType::u8)
    throw InputError("expected bytes, and a shape whose rows are whole blocks of 32");
  const int64_t count = element_count(dims) / 32;
  ops::expect_shape(b, "DequantizePacked", "bytes", call.shape(0), {count * block.bytes()});
  const TensorId blocks = ops::reshape(b, call.input(0), {count, block.bytes()});
  TensorId values =
      ops::binary(b, block_levels(b, blocks, block), block_scales(b, blocks, block), Op::mul);
  if (block.has_minimum) values = ops::binary(b, values, half_at(b, blocks, 2), Op::add);
  return ops::cast_to(b, ops::reshape(b, values, to_shape(dims)),
                      element_type(call.get_int("output_dtype", 1)));
}

TensorId bit_cast(Call& call) {
  return ops::bit_cast(call.builder(), call.input(0), element_type(call.get<int64_t>("to")));
}

}  // namespace

OperatorTable packing_operators() {
  return {{"BitCast", bit_cast},
          {"DequantizePacked", dequantize_packed},
          {"Pack", pack},
          {"Unpack", unpack}};
}

}  // namespace sunward::onnx
