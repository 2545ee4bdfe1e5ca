#include "sunward/compiler/target/rvv/assembly.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <utility>

#include "sunward/compiler/target/rvv/integer_instructions.h"
#include "sunward/error.h"

namespace sunward::rvv {
namespace {

using Words = std::vector<std::string>;

/// Splits at blanks and commas, and drops a comment.
Words words_of(std::string_view line) {
  constexpr std::string_view kSeparators = " \t,";
  line = line.substr(0, line.find('#'));
  Words words;
  for (size_t at = 0; (at = line.find_first_not_of(kSeparators, at)) != std::string_view::npos;) {
    at += words.emplace_back(line.substr(at, line.find_first_of(kSeparators, at) - at)).size();
  }
  return words;
}

std::optional<int> integer_register(std::string_view name) {
  constexpr std::array<std::string_view, 32> kNames{
      "zero", "ra", "sp", "gp", "tp",  "t0",  "t1", "t2", "s0", "s1", "a0",
      "a1",   "a2", "a3", "a4", "a5",  "a6",  "a7", "s2", "s3", "s4", "s5",
      "s6",   "s7", "s8", "s9", "s10", "s11", "t3", "t4", "t5", "t6"};
  const auto* found = std::ranges::find(kNames, name);
  return found == kNames.end() ? std::nullopt : std::optional<int>(found - kNames.begin());
}

int64_t number_in(const std::string& word) {
  return static_cast<int64_t>(std::strtoull(word.c_str(), nullptr, 0));
}

/// Turns `%pcrel_lo(.L1)(a0)` into `0(a0)`, and gives the symbol.
std::string take_relocation(std::string& word) {
  if (!word.starts_with('%')) return {};
  const size_t open = word.find('(');
  const size_t close = word.find(')');
  std::string symbol = word.substr(open + 1, close - open - 1);
  word.replace(0, close + 1, "0");
  return symbol;
}

class Decoder {
  using Kind = Instruction::Kind;

 public:
  Decoder(const Assembly& assembly, const std::map<std::string, int64_t>& addresses, Words words)
      : assembly_(assembly), addresses_(addresses), words_(std::move(words)), name_(words_[0]) {}

  Instruction decode() && {
    const std::string relocated = take_relocation(words_.back());
    if (!decode_control() && !decode_memory()) decode_result(relocated);
    result_.text =
        fmt::format("{} {}", words_[0], fmt::join(words_.begin() + 1, words_.end(), ", "));
    return std::move(result_);
  }

 private:
  std::optional<int> register_at(size_t place) const {
    return place < words_.size() ? integer_register(words_[place]) : std::nullopt;
  }

  bool decode_control() {
    if (name_ == "ret") {
      result_.kind = Kind::ret;
      words_ = {"j", "0"};
    } else if ((result_.function = find_comparison(name_)) != nullptr) {
      result_.kind = Kind::branch;
      result_.rs1 = register_at(1).value();
      result_.rs2 = register_at(2).value_or(0);
      take_target(words_.back());
    } else if (name_ == "j" || name_ == "jump" || name_ == "call" || name_ == "tail") {
      result_.kind = name_ == "call" ? Kind::call : name_ == "tail" ? Kind::tail_call : Kind::jump;
      // llvm-mca would charge a call a hundred cycles.
      words_ = {"j", words_.at(1).substr(0, words_[1].find('@'))};
      take_target(words_.back());
    } else {
      return false;
    }
    return true;
  }

  void take_target(std::string& label) {
    const auto found = assembly_.labels.find(label);
    if (found != assembly_.labels.end()) result_.target = found->second;
    result_.symbol = std::exchange(label, "0");
  }

  bool decode_memory() {
    constexpr std::string_view kWidths = "bhwd";
    const bool stores = name_.size() == 2 && name_[0] == 's';
    result_.function = find_extension(name_);
    if (!stores && result_.function == nullptr) return false;
    result_.kind = stores ? Kind::store : Kind::load;
    result_.bytes = 1 << kWidths.find(name_[1]);
    (stores ? result_.rs2 : result_.rd) = register_at(1).value();
    const std::string& address = words_.at(2);
    const size_t base = address.find('(') + 1;
    result_.rs1 = integer_register(address.substr(base, address.size() - base - 1)).value();
    result_.immediate = number_in(address);
    return true;
  }

  void decode_result(const std::string& relocated) {
    if (!register_at(1)) return;
    result_.rd = *register_at(1);
    if (name_ == "vsetvli" || name_ == "vsetivli") {
      decode_vector_type();
    } else if (words_.back() == "vlenb") {
      result_.kind = Kind::vector_bytes;
    } else if (name_ == "auipc" && addresses_.contains(relocated)) {
      compute("li", addresses_.at(relocated));
    } else if (name_ == "vcpop.m") {
      compute("li", 0);  // Compilers and rvv.h count lanes to look for a NaN, which is rare.
    } else if (name_.starts_with("feq.") && words_.at(2) == words_.at(3)) {
      compute("li", 1);
    } else if (name_ == "fsrm" || name_ == "fsflags") {
      result_.kind = words_.size() > 2 ? Kind::from_data : Kind::other;
    } else if (name_ == "auipc" || name_[0] == 'f' || name_[0] == 'v') {
      result_.kind = Kind::from_data;
    } else {
      result_.rs1 = register_at(2).value_or(0);
      result_.rs2 = register_at(3).value_or(0);
      compute(name_, integer_register(words_.back()) ? 0 : number_in(words_.back()));
    }
  }

  void compute(std::string_view mnemonic, int64_t immediate) {
    result_.kind = Kind::compute;
    result_.immediate = immediate;
    result_.function = find_arithmetic(mnemonic);
    if (result_.function == nullptr) {
      throw Error("the time model does not know the instruction {}", quote(mnemonic));
    }
  }

  void decode_vector_type() {
    result_.kind = Kind::set_length;
    result_.rs1 = words_.at(2) == "zero" ? -1 : register_at(2).value_or(0);
    result_.immediate = register_at(2) ? 0 : number_in(words_[2]);
    const std::string& lmul = words_.at(4);
    const int factor = lmul.back() - '0';
    result_.type = {std::stoi(words_[3].substr(1)), lmul[1] == 'f' ? 8 / factor : 8 * factor};
  }

  const Assembly& assembly_;
  const std::map<std::string, int64_t>& addresses_;
  Words words_;
  std::string name_;
  Instruction result_;
};

/// Follows, down the text, the register that says which lanes hold a NaN. It is taken to be 0.
class NanMask {
 public:
  bool is_read_by(const Words& words) {
    if (words.size() < 3) return false;
    if (words[1] == register_) register_.clear();
    if (words[0] == "vmfne.vv" && words[2] == words.at(3)) register_ = words[1];
    return words[0] == "vmv.x.s" && words[2] == register_;
  }

 private:
  std::string register_;
};

}  // namespace

Assembly parse_assembly(std::string_view text) {
  Assembly assembly;
  std::vector<Words> statements;
  std::map<std::string, int64_t> addresses;
  std::string label;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size());
    Words words = words_of(text.substr(start, end - start));
    start = end + 1;
    if (words.empty()) continue;
    if (words[0].ends_with(':')) {
      label = words[0].substr(0, words[0].size() - 1);
      assembly.labels[label] = static_cast<int>(statements.size());
    } else if (words[0] == ".quad") {
      addresses.try_emplace(label,
                            Assembly::kConstantsAddress + (8 * std::ssize(assembly.constants)));
      assembly.constants.push_back(number_in(words.at(1)));
    } else if (!words[0].starts_with('.')) {
      statements.push_back(std::move(words));
    }
  }
  NanMask nan_mask;
  for (Words& words : statements) {
    const bool reads_nan_mask = nan_mask.is_read_by(words);
    Instruction& own =
        assembly.instructions.emplace_back(Decoder(assembly, addresses, std::move(words)).decode());
    if (reads_nan_mask)
      std::tie(own.kind, own.function) =
          std::pair(Instruction::Kind::compute, find_arithmetic("li"));
  }
  return assembly;
}

}  // namespace sunward::rvv
