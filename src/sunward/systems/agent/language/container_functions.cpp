// Lists and dicts, and text as a sequence.

#include <algorithm>
#include <array>
#include <numeric>

#include "sunward/systems/agent/language/fault.h"
#include "sunward/systems/agent/language/functions.h"
#include "sunward/systems/agent/language/text.h"

namespace sunward::agent {
namespace {

int64_t size_of(const Value& value) {
  if (value.is(Kind::text)) return static_cast<int64_t>(length_of(value.text()));
  if (value.is(Kind::dict)) return std::ssize(value.entries());
  if (!value.is(Kind::list)) throw TypeFault("{} has no length", name_of(value.kind()));
  return std::ssize(value.items());
}

size_t place_in(const Value& sequence, const Value& index) {
  if (!sequence.is(Kind::list) && !sequence.is(Kind::text))
    throw TypeFault("{} cannot be indexed", name_of(sequence.kind()));
  if (!index.is_whole())
    throw TypeFault("a {} is indexed by an int, and not by a {}", name_of(sequence.kind()),
                    name_of(index.kind()));
  const int64_t size = size_of(sequence);
  const int64_t place = index.integer() < 0 ? index.integer() + size : index.integer();
  if (place < 0 || place >= size)
    throw PlanFault("a {} of length {} has no item {}", name_of(sequence.kind()), size,
                    index.integer());
  return place;
}

Value item_at(Arguments in) {
  if (in[0].is(Kind::dict)) {
    const Value* found = in[0].find(in[1]);
    if (found == nullptr) throw PlanFault("the dict has no key {}", shown(in[1]));
    return *found;
  }
  const size_t place = place_in(in[0], in[1]);
  return in[0].is(Kind::list) ? in[0].items()[place]
                              : encoded(decoded(in[0].text()).substr(place, 1));
}

Value with_item(Arguments in) {
  if (in[0].is(Kind::text)) throw TypeFault("a str cannot be changed");
  if (in[0].is(Kind::dict)) {
    in[0].set(in[1], in[2]);
  } else {
    in[0].set_item(place_in(in[0], in[1]), in[2]);
  }
  return std::move(in[0]);
}

template <class Sequence>
Sequence slice_of(const Sequence& whole, Arguments in) {
  const int64_t size = std::ssize(whole);
  const int64_t step = in[3].is(Kind::none) ? 1 : std::clamp(in[3].integer(), -size - 1, size + 1);
  if (step == 0) throw PlanFault("a slice cannot have a step of zero");
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = low + size;
  const auto end = [&](const Value& given, int64_t usual) {
    if (given.is(Kind::none)) return usual;
    return std::clamp(given.integer() < 0 ? given.integer() + size : given.integer(), low, high);
  };
  const int64_t last = end(in[2], step > 0 ? high : low);
  Sequence part;
  for (int64_t at = end(in[1], step > 0 ? low : high); step > 0 ? at < last : at > last; at += step)
    part.push_back(whole[at]);
  return part;
}

Value sliced(Arguments in) {
  if (in[0].is(Kind::text)) return encoded(slice_of(decoded(in[0].text()), in));
  return Value::list(slice_of(in[0].items(), in));
}

Value is_member(Arguments in) {
  if (in[1].is(Kind::dict)) return in[1].find(in[0]) != nullptr;
  if (in[1].is(Kind::text)) return find_text(in[1].text(), in[0].text()) != std::string::npos;
  return std::ranges::find(in[1].items(), in[0]) != in[1].items().end();
}

Value dict_of_pairs(Arguments in) {
  if (!in.empty() && in[0].is(Kind::dict)) return in[0];
  Value made = Value::dict();
  if (in.empty()) return made;
  for (const Value& pair : in[0].items()) {
    if (pair.items().size() != 2) throw PlanFault("dict needs pairs");
    made.set(pair.items()[0], pair.items()[1]);
  }
  return made;
}

Value dict_display(Arguments in) {
  Value made = Value::dict();
  for (size_t i = 0; i + 1 < in.size(); i += 2) made.set(in[i], in[i + 1]);
  return made;
}

template <class Part>
Value over_entries(const Value& dict, Part part) {
  Value all = Value::list();
  for (const auto& [key, item] : dict.entries()) all.append(part(key, item));
  return all;
}

Value keys_of(const Value& dict) {
  return over_entries(dict, [](const Value& key, const Value&) { return key; });
}

Value value_or(Arguments in) {
  if (!in[0].is(Kind::dict)) throw TypeFault("{} has no get", name_of(in[0].kind()));
  const Value* found = in[0].find(in[1]);
  return found != nullptr ? *found : in.size() > 2 ? in[2] : Value();
}

Value range_list(Arguments in) {
  const __int128 first = in.size() > 1 ? in[0].integer() : 0;
  const __int128 last = in[in.size() > 1 ? 1 : 0].integer();
  const __int128 step = in.size() > 2 ? in[2].integer() : 1;
  if (step == 0) throw PlanFault("a range cannot have a step of zero");
  check_weight(static_cast<double>(last - first) / static_cast<double>(step) * kItemWeight);
  Value::List all;
  for (__int128 at = first; step > 0 ? at < last : at > last; at += step)
    all.emplace_back(static_cast<int64_t>(at));
  return Value::list(std::move(all));
}

Value zipped(Arguments in) {
  size_t count = SIZE_MAX;
  for (Value& column : in) {
    column = sequence_of(column);
    count = std::min(count, column.items().size());
  }
  Value rows = Value::list();
  for (size_t i = 0; i < count; ++i) {
    Value::List row;
    for (const Value& column : in) row.push_back(column.items()[i]);
    rows.append(Value::list(std::move(row)));
  }
  return rows;
}

Value enumerated(Arguments in) {
  const Value first = in.size() > 1 ? in[1].integer() : 0;
  std::array<Value, 2> ends{first, size_of(in[0])};
  ends = {first, find_function("+")->run(ends)};
  std::array columns{range_list(ends), in[0]};
  return zipped(columns);
}

/// The lengths differ only where the checker tries samples.
const Value::List& keys_among(Arguments in) {
  if (in[0].items().size() != in[1].items().size()) throw PlanFault("each item needs one key");
  return in[1].items();
}

/// The arguments are the items, a key for each, and whether the largest comes first.
Value sorted_by_keys(Arguments in) {
  const Value::List& keys = keys_among(in);
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  const bool is_reversed = in[2].integer() != 0;
  std::ranges::stable_sort(order, [&](size_t left, size_t right) {
    return is_reversed ? is_less(keys[right], keys[left]) : is_less(keys[left], keys[right]);
  });
  Value all = Value::list();
  for (const size_t place : order) all.append(in[0].items()[place]);
  return all;
}

/// The same, and then perhaps a default.
Value first_by_keys(Arguments in) {
  const Value::List& keys = keys_among(in);
  if (keys.empty() && in.size() > 3) return in[3];
  if (keys.empty()) throw PlanFault("an empty list has no least or greatest item");
  const auto best = in[2].is_true() ? std::ranges::max_element(keys, is_less)
                                    : std::ranges::min_element(keys, is_less);
  return in[0].items()[best - keys.begin()];
}

Value distinct_items(Arguments in) {
  Value seen = Value::dict();
  const Value all = sequence_of(in[0]);
  for (const Value& item : all.items()) seen.set(item, {});
  return keys_of(seen);
}

Value count_of(Arguments in) {
  if (!in[0].is(Kind::text)) return static_cast<int64_t>(std::ranges::count(in[0].items(), in[1]));
  if (in[1] == "") return size_of(in[0]) + 1;
  return size_of(find_function(".split")->run(in)) - 1;
}

Value index_of(Arguments in) {
  const auto found = std::ranges::find(in[0].items(), in[1]);
  if (found == in[0].items().end()) throw PlanFault("{} is not in the list", shown(in[1]));
  return static_cast<int64_t>(found - in[0].items().begin());
}

Value unpacked(Arguments in) {
  Value parts = sequence_of(in[0]);
  if (size_of(parts) != in[1].integer())
    throw PlanFault("{} names cannot take {} values", in[1].integer(), size_of(parts));
  return parts;
}

Value first_found(Arguments in) {
  if (in[0].items().empty() && in.size() == 1) throw PlanFault("next found nothing");
  return in[0].items().empty() ? in[1] : in[0].items()[0];
}

Value appended(Arguments in) {
  in[0].append(in[1]);
  return std::move(in[0]);
}

Value extended(Arguments in) {
  if (!in[0].is(Kind::list)) throw TypeFault("{} has no extend", name_of(in[0].kind()));
  in[1] = sequence_of(in[1]);
  return find_function("+")->run(in);
}

constexpr auto kContainerFunctions = std::to_array<Function>({
    {"[...]", 0, SIZE_MAX, [](Arguments in) { return Value::list({in.begin(), in.end()}); }},
    {"{...}", 0, SIZE_MAX, dict_display},
    {"[]", 2, 2, item_at},
    {"[]=", 3, 3, with_item},
    {"[:]", 4, 4, sliced},
    {"in", 2, 2, is_member},
    {"a, b =", 2, 2, unpacked},
    {"sorted()", 3, 3, sorted_by_keys},
    {"min()", 3, 4, first_by_keys},
    {"next()", 1, 2, first_found},
    {"set()", 1, 1, distinct_items},
    {"len", 1, 1, [](Arguments in) -> Value { return size_of(in[0]); }},
    {"list", 0, 1, [](Arguments in) { return in.empty() ? Value::list() : sequence_of(in[0]); }},
    {"dict", 0, 1, dict_of_pairs},
    {"range", 1, 3, range_list},
    {"zip", 1, SIZE_MAX, zipped},
    {"enumerate", 1, 2, enumerated},
    {"reversed", 1, 1,
     [](Arguments in) {
       const Value all = sequence_of(in[0]);
       return Value::list({all.items().rbegin(), all.items().rend()});
     }},
    {"any", 1, 1,
     [](Arguments in) -> Value {
       return std::ranges::any_of(sequence_of(in[0]).items(), &Value::is_true);
     }},
    {"all", 1, 1,
     [](Arguments in) -> Value {
       return std::ranges::all_of(sequence_of(in[0]).items(), &Value::is_true);
     }},
    {".append", 2, 2, appended},
    {".extend", 2, 2, extended},
    {".count", 2, 2, count_of},
    {".index", 2, 2, index_of},
    {".get", 2, 3, value_or},
    {".keys", 1, 1, [](Arguments in) { return keys_of(in[0]); }},
    {".values", 1, 1,
     [](Arguments in) {
       return over_entries(in[0], [](const Value&, const Value& item) { return item; });
     }},
    {".items", 1, 1,
     [](Arguments in) {
       return over_entries(
           in[0], [](const Value& key, const Value& item) { return Value::list({key, item}); });
     }},
});

}  // namespace

Value sequence_of(const Value& value) {
  if (value.is(Kind::list)) return value;
  if (value.is(Kind::dict)) return keys_of(value);
  if (!value.is(Kind::text)) throw TypeFault("{} has no items to go over", name_of(value.kind()));
  Value all = Value::list();
  for (const char32_t point : decoded(value.text())) all.append(encoded({&point, 1}));
  return all;
}

std::span<const Function> container_functions() { return kContainerFunctions; }

}  // namespace sunward::agent
