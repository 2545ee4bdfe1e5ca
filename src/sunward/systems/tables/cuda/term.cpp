#include "sunward/systems/tables/cuda/term.h"

#include <algorithm>
#include <array>

namespace sunward::tables::gpu {

int bytes_of(TypeId id) {
  return id == TypeId::boolean ? 1 : id == TypeId::decimal ? 8 : bits_of(id) / 8;
}

std::string_view spelling_of(TypeId id) {
  static constexpr std::array kNames{"bool", "i8",  "i16", "i32", "i64", "u8",  "u16",
                                     "u32",  "u64", "i64", "f32", "f64", "Text"};
  return kNames[static_cast<size_t>(id)];
}

const Stored& Term::stored() const {
  if (!column) column = send();
  return *column;
}

TermPtr term(Term draft) {
  constexpr int kLargest = 1 << 20;
  const auto says = [&](const char* sign) { return draft.value.find(sign) != std::string::npos; };
  draft.is_nullable |= says("$n") || (!draft.valid.empty() && draft.valid != "true");
  draft.may_fail = says("$s");
  for (const TermPtr& argument : draft.arguments) {
    draft.is_nullable |= draft.valid.empty() && argument->is_nullable;
    draft.may_fail |= argument->may_fail;
    draft.size = std::min(draft.size + argument->size, kLargest);
  }
  return std::make_shared<Term>(std::move(draft));
}

TermPtr column_term(TypeId id, Stored stored) {
  return term({.id = id,
               .kind = Term::Kind::column,
               .is_nullable = stored.valid != nullptr,
               .column = std::move(stored)});
}

TermPtr null_term(TypeId id) {
  return term(id, id == TypeId::text ? "Text{}" : "0", {}, {}, "false");
}

TermPtr row_number() { return term(TypeId::int64, "$r"); }

TermPtr is_valid(const TermPtr& value) { return term(TypeId::boolean, "?0", {value}, {}, "true"); }

TermPtr converted(const TermPtr& value, TypeId id) {
  return value->id == id ? value : term(id, "$0", {value});
}

TypeId row_type(int64_t extent) { return extent >> 32 == 0 ? TypeId::uint32 : TypeId::int64; }

Terms gathered(const Terms& terms, int64_t extent, const TermPtr& row) {
  Terms all;
  for (const TermPtr& one : terms)
    all.push_back(extent == 0
                      ? null_term(one->id)
                      : term({.id = one->id, .arguments = {one, row}, .kind = Term::Kind::at}));
  return all;
}

}  // namespace sunward::tables::gpu
