#include <cmath>

#include "sunward/systems/tables/data/hashing.h"
#include "sunward/systems/tables/expressions/kernels.h"

namespace sunward::tables {
namespace {

/// Which orders of two values make a comparison true.
struct Outcomes {
  explicit Outcomes(std::string_view function)
      : less(function.starts_with("less") || function == "not_equal"),
        equal(function.ends_with("equal") && function != "not_equal"),
        greater(function.starts_with("greater") || function == "not_equal") {}

  uint8_t less;
  uint8_t equal;
  uint8_t greater;
};

Vector compare_integers(const Call& call, const int64_t* a, const int64_t* b) {
  const Outcomes wanted(call.expression.function);
  const uint8_t negate = wanted.less + wanted.equal + wanted.greater == 2;
  if (wanted.less == wanted.greater)
    return call.map<uint8_t>([=](int64_t i) { return (a[i] == b[i]) ^ negate; });
  if (wanted.less == negate) std::swap(a, b);
  return call.map<uint8_t>([=](int64_t i) { return (a[i] < b[i]) ^ negate; });
}

/// A product that is out of range still compares rightly with any decimal.
Wide saturated_product(Wide value, Wide factor) {
  Wide product = 0;
  if (!__builtin_mul_overflow(value, factor, &product)) return product;
  return value < 0 ? -power_of_ten(kMostDigits) : power_of_ten(kMostDigits);
}

Vector compare(const Call& call) {
  const Vector& a = call.arguments[0];
  const Vector& b = call.arguments[1];
  const Outcomes wanted(call.expression.function);
  const auto verdict = [=](const auto& x, const auto& y) {
    return x == y ? wanted.equal : x < y ? wanted.less : wanted.greater;
  };
  if (a.lane == Lane::real)
    return compare_integers(call, ordered_integers(a.as<double>(), call.n, call.arena),
                            ordered_integers(b.as<double>(), call.n, call.arena));
  if (a.lane == Lane::boolean)
    return call.each<uint8_t>(
        [&](int64_t i) { return verdict(a.as<uint8_t>()[i], b.as<uint8_t>()[i]); });
  if (a.lane == Lane::text)
    return call.each<uint8_t>([=, x = a.as<Text>(), y = b.as<Text>()](int64_t i) {
      return wanted.less == wanted.greater ? (x[i] == y[i]) == wanted.equal : verdict(x[i], y[i]);
    });
  const int finer = call.type_of(1).scale - call.type_of(0).scale;
  if (finer == 0 && a.lane == Lane::integer && b.lane == Lane::integer)
    return compare_integers(call, a.as<int64_t>(), b.as<int64_t>());
  return call.each<uint8_t>([=, x = call.wide(0), y = call.wide(1),
                             left = power_of_ten(std::max(finer, 0)),
                             right = power_of_ten(std::max(-finer, 0))](int64_t i) {
    return verdict(saturated_product(x[i], left), saturated_product(y[i], right));
  });
}

Vector between(const Call& call) {
  const Wide low = constant<Wide>(call.expression, 0);
  const Wide high = constant<Wide>(call.expression, 1);
  if (call.arguments[0].lane == Lane::wide)
    return call.each<uint8_t>(
        [=, a = call.wide(0)](int64_t i) { return low <= a[i] && a[i] <= high; });
  const Wide first = std::max<Wide>(low, std::numeric_limits<int64_t>::min());
  const Wide last = std::min<Wide>(high, std::numeric_limits<int64_t>::max());
  if (first > last) return call.result(filled_mask(false, call.n, call.arena));
  return call.map<uint8_t>(
      [a = call.arguments[0].as<uint64_t>(), start = static_cast<uint64_t>(first),
       span = static_cast<uint64_t>(last - first)](int64_t i) { return a[i] - start <= span; });
}

bool bind_between(Expression& e) {
  constant<Wide>(e, 0);
  constant<Wide>(e, 1);
  return use(e, between, 0.1, e.arguments[0]->type.is_exact() && e.type.id == TypeId::boolean);
}

/// Turns a comparison with an exact literal into a range, which needs no vector of the literal.
bool bind_as_range(Expression& e, Wide value) {
  const Outcomes wanted(e.function);
  const int finer = e.arguments[1]->type.scale - e.arguments[0]->type.scale;
  const Wide divisor = power_of_ten(std::max(finer, 0));
  value = saturated_product(value, power_of_ten(std::max(-finer, 0)));
  const Wide floor = value / divisor - (value % divisor < 0);
  const Wide ceiling = value / divisor + (value % divisor > 0);
  const Wide endless = power_of_ten(kMostDigits);
  e.function = "between";
  e.arguments.pop_back();
  e.constants = {wanted.less    ? -endless
                 : wanted.equal ? ceiling
                                : floor + 1,
                 wanted.greater ? endless
                 : wanted.equal ? floor
                                : ceiling - 1};
  return bind_between(e);
}

/// The members of a set, sorted, in their lane.
struct Members {
  std::vector<Wide> numbers;
  std::vector<Text> texts;
};

/// So few are compared one by one, in vectors.
constexpr size_t kFewMembers = 12;

Vector is_among_texts(const Call& call) {
  const std::vector<Text>& members = call.prepared<Members>().texts;
  const auto* a = call.arguments[0].as<Text>();
  if (members.size() > kFewMembers)
    return call.each<uint8_t>(
        [&](int64_t i) { return std::binary_search(members.begin(), members.end(), a[i]); });
  uint8_t* found = filled_mask(false, call.n, call.arena);
  const auto* words = call.arguments[0].as<uint64_t>();
  for (const Text& member : members) {
    if (member.is_inline()) {
      fill_with(found, call.n, [=](int64_t i) {
        return found[i] | (((words[2 * i] ^ member.head) | (words[2 * i + 1] ^ member.tail)) == 0);
      });
      continue;
    }
    const Arena::Scope scope(call.arena);
    Row* alike = call.arena.make<Row>(call.n + 8);
    const Vector same_head =
        call.map<uint8_t>([=, head = member.head](int64_t i) { return words[2 * i] == head; });
    const int64_t count = rows_of(same_head.as<uint8_t>(), call.n, alike);
    for (int64_t i = 0; i < count; ++i) found[alike[i]] |= a[alike[i]] == member;
  }
  return call.result(found);
}

Vector is_among_numbers(const Call& call) {
  const std::vector<Wide>& members = call.prepared<Members>().numbers;
  Vector input = call.arguments[0];
  if (input.lane == Lane::real)
    input = {Lane::integer, ordered_integers(input.as<double>(), call.n, call.arena)};
  if (input.lane == Lane::wide || members.size() > 4 * kFewMembers)
    return call.each<uint8_t>([&, a = widened(input, call.n, call.arena).as<Wide>()](int64_t i) {
      return std::binary_search(members.begin(), members.end(), a[i]);
    });
  uint8_t* found = filled_mask(false, call.n, call.arena);
  for (const Wide member : members)
    if (const auto narrow = static_cast<int64_t>(member); narrow == member)
      fill_with(found, call.n,
                [=, a = input.as<int64_t>()](int64_t i) { return found[i] | (a[i] == narrow); });
  return call.result(found);
}

Vector passes_filter(const Call& call) {
  if (call.arguments[0].lane == Lane::wide)
    return call.result(filled_mask(true, call.n, call.arena));
  return call.result(
      call.prepared<KeyFilter>().test(call.arguments[0].as<int64_t>(), call.n, call.arena));
}

bool bind_is_in(Expression& e) {
  const Type& type = e.arguments[0]->type;
  const auto budget = std::make_shared<Budget>(std::numeric_limits<int64_t>::max(), "");
  Arena arena(*budget);
  const auto members = std::make_shared<Members>();
  for (size_t i = 0; i < e.constants.size(); ++i) {
    const Arena::Scope scope(arena);
    if (type.id == TypeId::text) {
      members->texts.push_back(Text::of(constant<std::string>(e, i)));
    } else {
      members->numbers.push_back(type.is_float()
                                     ? *ordered_integers(&constant<double>(e, i), 1, arena)
                                     : constant<Wide>(e, i));
    }
  }
  std::sort(members->numbers.begin(), members->numbers.end());
  std::sort(members->texts.begin(), members->texts.end());
  e.prepared = members;
  if (e.type.id != TypeId::boolean || type.id == TypeId::boolean) return false;
  if (type.is_integer() && !type.may_be_wide() && members->numbers.size() > kFewMembers &&
      members->numbers.front() >= type.lowest() && members->numbers.back() <= type.highest()) {
    const std::vector<int64_t> narrow(members->numbers.begin(), members->numbers.end());
    const auto bitmap =
        std::make_shared<KeyFilter>(narrow.data(), nullptr, std::ssize(narrow), *budget);
    if (bitmap->is_exact()) return e.prepared = bitmap, use(e, passes_filter, 0.4);
  }
  return use(e, type.id == TypeId::text ? is_among_texts : is_among_numbers,
             0.15 * static_cast<double>(std::min<size_t>(e.constants.size(), 50)));
}

bool bind_comparison(Expression& e) {
  const Type& left = e.arguments[0]->type;
  const Expression& right = *e.arguments[1];
  if (e.type.id != TypeId::boolean || lane_of(left) != lane_of(right.type)) return false;
  if (const Wide* value = literal_value<Wide>(right);
      value && left.is_exact() && e.function != "not_equal")
    return bind_as_range(e, *value);
  if (const auto* text = literal_value<std::string>(right); text && e.function == "equal") {
    e.constants = {*text};
    e.arguments.pop_back();
    e.function = "is_in";
    return bind_is_in(e);
  }
  return use(e, compare, left.id == TypeId::text ? 1.5 : 0.15);
}

/// Kleene's logic: one known argument may settle the result.
Vector connect(const Call& call) {
  const Vector& left = call.arguments[0];
  const Vector& right = call.arguments[1];
  const auto* a = left.as<uint8_t>();
  const auto* b = right.as<uint8_t>();
  const uint8_t settles = call.expression.function == "or";
  Vector result = settles ? call.map<uint8_t>([=](int64_t i) { return a[i] | b[i]; })
                          : call.result(both(a, b, call.n, call.arena));
  if (!call.valid) return result;
  const Mask knows_a = left.valid ? left.valid : filled_mask(true, call.n, call.arena);
  const Mask knows_b = right.valid ? right.valid : filled_mask(true, call.n, call.arena);
  result.valid = fill_with(call.arena.make<uint8_t>(call.n), call.n, [=](int64_t i) {
    return (knows_a[i] & knows_b[i]) | (knows_a[i] & (a[i] ^ settles ^ 1)) |
           (knows_b[i] & (b[i] ^ settles ^ 1));
  });
  return result;
}

Vector negate(const Call& call) {
  return call.result(inverse(call.arguments[0].as<uint8_t>(), call.n, call.arena));
}

bool bind_logic(Expression& e) {
  const bool are_booleans = e.type.id == TypeId::boolean &&
                            e.arguments.front()->type.id == TypeId::boolean &&
                            e.arguments.back()->type.id == TypeId::boolean;
  return use(e, e.function == "not" ? negate : connect, 0.02, are_booleans);
}

Vector is_null(const Call& call) {
  return {Lane::boolean, inverse(call.valid, call.n, call.arena)};
}
bool bind_is_null(Expression& e) { return use(e, is_null, 0.02, e.type.id == TypeId::boolean); }

template <class T>
const T* blend(const Call& call, Mask first, const T* a, const T* b) {
  T* out = call.arena.make<T>(call.n);
  if constexpr (sizeof(T) > 8) {
    return look_up(out, call.n, [=](int64_t i) {
      const uint64_t keep = -uint64_t{first[i]};
      return Text{(a[i].head & keep) | (b[i].head & ~keep),
                  (a[i].tail & keep) | (b[i].tail & ~keep)};
    });
  } else {
    return fill_with(out, call.n, [=](int64_t i) {
      const T keep = -T{first[i]};
      return (a[i] & keep) | (b[i] & ~keep);
    });
  }
}

Vector choose(const Call& call) {
  const int64_t n = call.n;
  const Mask first = both(call.arguments[0].as<uint8_t>(), call.arguments[0].valid, n, call.arena);
  Vector a = call.arguments[1];
  Vector b = call.arguments[2];
  if (a.lane != b.lane) {
    a = widened(a, n, call.arena);
    b = widened(b, n, call.arena);
  }
  Vector result{a.lane};
  switch (width_of(a.lane)) {
    case 1: result.data = blend(call, first, a.as<uint8_t>(), b.as<uint8_t>()); break;
    case 8: result.data = blend(call, first, a.as<uint64_t>(), b.as<uint64_t>()); break;
    default: result.data = blend(call, first, a.as<Text>(), b.as<Text>());
  }
  if (a.valid || b.valid) {
    const Mask all = filled_mask(true, n, call.arena);
    result.valid = blend(call, first, a.valid ? a.valid : all, b.valid ? b.valid : all);
  }
  return result;
}

bool bind_choose(Expression& e) {
  const auto is_result = [&](const ExpressionPtr& branch) {
    return branch->type.id == e.type.id && branch->type.scale == e.type.scale;
  };
  return use(e, choose, 0.2,
             e.arguments[0]->type.id == TypeId::boolean && is_result(e.arguments[1]) &&
                 is_result(e.arguments[2]));
}

Vector positions(const Call& call) {
  return call.map<int64_t>([first = call.position](int64_t i) { return first + i; });
}
bool bind_position(Expression& e) { return use(e, positions, 0.05, e.type.id == TypeId::int64); }

}  // namespace

ExpressionPtr may_contain(ExpressionPtr key, std::shared_ptr<const KeyFilter> filter) {
  const double cost = key->cost + (filter->is_exact() ? 0.4 : 1);
  return std::make_shared<Expression>(Expression{.function = "may_contain",
                                                 .type = Type("b"),
                                                 .arguments = {std::move(key)},
                                                 .kernel = passes_filter,
                                                 .prepared = std::move(filter),
                                                 .cost = cost});
}

std::span<const Function> logic_functions() {
  static constexpr Function kAll[] = {
      {"equal", 2, bind_comparison},   {"not_equal", 2, bind_comparison},
      {"less", 2, bind_comparison},    {"less_equal", 2, bind_comparison},
      {"greater", 2, bind_comparison}, {"greater_equal", 2, bind_comparison},
      {"between", 1, bind_between},    {"is_in", 1, bind_is_in},
      {"and", 2, bind_logic},          {"or", 2, bind_logic},
      {"not", 1, bind_logic},          {"is_null", 1, bind_is_null},
      {"choose", 3, bind_choose},      {"position", 0, bind_position}};
  return kAll;
}

}  // namespace sunward::tables
