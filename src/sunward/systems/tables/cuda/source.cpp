#include "sunward/systems/tables/cuda/source.h"

#include <fmt/format.h>

#include <charconv>
#include <map>
#include <set>

#include "sunward/systems/tables/cuda/context.h"

namespace sunward::tables::gpu {
namespace {

/// A launch has 4 KiB for its arguments.
constexpr size_t kMostConstants = 480;
/// NVRTC's time grows faster than a kernel's length.
constexpr int kMostTerms = 4000;

/// The variables that hold a term, or constants in their place.
struct Names {
  std::string value;
  std::string valid = "true";
  std::string status = "0";
};

/// Writes straight-line code, with no branch around a load.
class Writer {
 public:
  Source write(const RowWork& work) {
    line("row = keeps ? row : 0;");
    // A dropped row reads the first, which is in the cache.
    if (work.mask)
      line("keeps &= load<u32>({}, row >> 5) >> (row & 31) & 1;\n  row = keeps ? row : 0;",
           constant(work.mask));
    for (const TermPtr& predicate : work.predicates) {
      const Names names = reported(predicate);
      line("keeps = keeps && {} && {};", names.valid, names.value);
    }
    std::string stores;
    for (size_t i = 0; i < work.outputs.size(); ++i) {
      if (i < work.targets.size()) stores += store(work.outputs[i]->id, work.targets[i]);
      give(work.outputs[i]);
    }
    if (source_.constants.empty()) constant(0);
    source_.unroll = words_ <= 6 && terms_ <= 60 ? 4 : words_ <= 12 && terms_ <= 120 ? 2 : 1;
    source_.text = fmt::format(
        "#include \"lookups.h\"\n"
        "constexpr int kConstants = {}, kWords = {}, kUnroll = {};\n"
        "struct Values {{ bool keeps; u32 status; u64 words[kWords]; bool valid[kWords]; }};\n"
        "FUNCTION Values evaluate(const u64* c, i64 row, bool keeps) {{\n"
        "  Values out;\n  out.status = 0;\n{}  out.keeps = keeps;\n  return out;\n}}\n"
        "FUNCTION void store(const u64* c, i64 place, const Values& values) {{\n{}}}\n",
        source_.constants.size(), std::max(words_, 1), source_.unroll, body_, stores);
    return std::move(source_);
  }

 private:
  template <class... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    body_ += "  " + fmt::format(format, std::forward<Arguments>(arguments)...) + "\n";
  }

  std::string constant(const Constant& one) {
    if (source_.constants.size() == kMostConstants)
      throw Lack("an operator of over {} columns and constants", kMostConstants);
    source_.constants.push_back(one.word);
    return fmt::format("c[{}]", source_.constants.size() - 1);
  }

  Names reported(const TermPtr& one) {
    Names names = emit(*one, "row");
    if (one->may_fail) line("out.status |= keeps ? {} : 0;", names.status);
    return names;
  }

  void give(const TermPtr& output) {
    const Names names = reported(output);
    line("out.valid[{}] = {};", words_, names.valid);
    if (output->id != TypeId::text)
      return line("out.words[{}] = bits_of({});", words_++, names.value);
    line("out.words[{}] = {}.head;", words_++, names.value);
    line("out.words[{}] = {}.tail;", words_++, names.value);
  }

  /// For the output that is given next.
  std::string store(TypeId id, const Stored& target) {
    source_.bytes_in_row += bytes_of(id) + (target.valid != nullptr);
    std::string text =
        id == TypeId::text
            ? fmt::format("  ((Text*){})[place] = {{values.words[{}], values.words[{}]}};\n",
                          constant(target.values), words_, words_ + 1)
            : fmt::format("  ((u{}*){})[place] = values.words[{}];\n", 8 * bytes_of(id),
                          constant(target.values), words_);
    if (target.valid)
      text +=
          fmt::format("  ((u8*){})[place] = values.valid[{}];\n", constant(target.valid), words_);
    return text;
  }

  Names emit(const Term& one, const std::string& row) {
    const std::pair key(&one, row);
    if (const auto known = names_.find(key); known != names_.end()) return known->second;
    if (++terms_ > kMostTerms) throw Lack("an operator of over {} terms", kMostTerms);
    const std::string number = std::to_string(terms_);
    return names_[key] = one.is_column()              ? emit_column(one, row, number)
                         : one.kind == Term::Kind::at ? emit_at(one, row, number)
                                                      : emit_plain(one, row, number);
  }

  Names emit_column(const Term& one, const std::string& row, const std::string& number) {
    const Stored& stored = one.stored();
    const std::string load =
        one.id == TypeId::text
            ? "load_text"
            : fmt::format("load<{}>", one.id == TypeId::boolean ? "u8" : spelling_of(one.id));
    line("const {} v{} = {}({}, {});", spelling_of(one.id), number, load, constant(stored.values),
         row);
    source_.bytes_in_row += bytes_of(one.id) + one.is_nullable;
    if (!one.is_nullable) return {"v" + number};
    line("const bool n{} = load<u8>({}, {});", number, constant(stored.valid), row);
    return {"v" + number, "n" + number};
  }

  Names emit_at(const Term& one, const std::string& row, const std::string& number) {
    const Names other = emit(*one.arguments[1], row);
    const std::string other_row = "r" + other.value;
    if (rows_.insert(other_row).second)
      line("const i64 {} = keeps && {} ? (i64){} : 0;", other_row, other.valid, other.value);
    Names names = emit(*one.arguments[0], other_row);
    if (one.is_nullable) {
      line("const bool n{} = {} && {};", number, other.valid, names.valid);
      names.valid = "n" + number;
    }
    if (one.may_fail) {
      line("const u32 s{} = {} | ({} ? {} : 0);", number, other.status, other.valid, names.status);
      names.status = "s" + number;
    }
    return names;
  }

  Names emit_plain(const Term& one, const std::string& row, const std::string& number) {
    Signs signs{.own = {"v" + number}, .row = row};
    std::string valid = "true", inherited = "0";
    for (const TermPtr& argument : one.arguments) {
      const Names& names = signs.arguments.emplace_back(emit(*argument, row));
      if (argument->is_nullable) valid += " && " + names.valid;
      if (argument->may_fail) inherited += " | " + names.status;
    }
    for (const Constant& value : one.constants) signs.constants.push_back(constant(value));
    if (one.kind == Term::Kind::choice)
      inherited =
          fmt::format("{} | ({} ? {} : {})", signs.arguments[0].status, signs.filled("?0 && $0"),
                      signs.arguments[1].status, signs.arguments[2].status);
    if (!one.valid.empty()) valid = signs.filled(one.valid);
    if (one.is_nullable) line("bool {} = {};", signs.own.valid = "n" + number, valid);
    if (one.may_fail) line("u32 {} = 0;", signs.own.status = "s" + number);
    line("const {0} v{1} = ({0})({2});", spelling_of(one.id), number, signs.filled(one.value));
    if (one.may_fail) line("s{0} = (({1}) ? s{0} : 0) | {2};", number, valid, inherited);
    return signs.own;
  }

  /// What the signs in a term's texts stand for.
  struct Signs {
    std::string filled(std::string_view text) const {
      std::string result;
      for (size_t at = 0; at < text.size();) {
        const char sign = text[at++];
        size_t index = 0;
        const char* end = std::from_chars(text.data() + at, text.data() + text.size(), index).ptr;
        if (end != text.data() + at && (sign == '$' || sign == '?' || sign == '#')) {
          at = end - text.data();
          result += sign == '#'   ? constants.at(index)
                    : sign == '$' ? arguments.at(index).value
                                  : arguments.at(index).valid;
        } else if (sign == '$') {
          const char letter = text[at++];
          result += letter == 'r' ? row : letter == 'n' ? own.valid : own.status;
        } else {
          result += sign;
        }
      }
      return result;
    }

    Names own;
    std::string row;
    std::vector<Names> arguments;
    std::vector<std::string> constants;
  };

  Source source_;
  std::string body_;
  int terms_ = 0;
  int words_ = 0;
  std::map<std::pair<const Term*, std::string>, Names> names_;
  std::set<std::string> rows_;
};

}  // namespace

Source source_of(const RowWork& work) { return Writer().write(work); }

}  // namespace sunward::tables::gpu
