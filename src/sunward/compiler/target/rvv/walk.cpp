#include "sunward/compiler/target/rvv/walk.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <random>
#include <unordered_map>
#include <utility>

#include "sunward/error.h"

namespace sunward::rvv {
namespace {

/// Once this many instructions have run, no more tasks start.
constexpr double kEnoughInstructions = 5e7;
/// As many as an out-of-order core has under way.
constexpr size_t kShortestStretch = 160;
/// Branches on data can make every trace a new one.
constexpr size_t kMostKeptTraces = 5000;

// The made-up memory. Only what lies below the buffers is kept.
constexpr int64_t kArguments = int64_t{2} << 20;
constexpr int64_t kSizes = int64_t{3} << 20;
constexpr int64_t kStackTop = int64_t{1} << 32;
constexpr int64_t kBufferSpacing = int64_t{1} << 40;

constexpr int kStackPointer = 2;
constexpr int kFirstArgument = 10;
constexpr int kReturned = -1;

class Walker {
  using Kind = Instruction::Kind;
  using Known = std::optional<int64_t>;

 public:
  Walker(const Assembly& assembly, const Launch& launch, int64_t vector_bits,
         std::vector<int>* order)
      : assembly_(assembly), launch_(launch), vector_bits_(vector_bits), order_(order) {
    const auto fill = [&](int64_t address, const std::vector<int64_t>& values) {
      for (const int64_t value : values) memory_[std::exchange(address, address + 8)] = {value, 8};
    };
    std::vector<int64_t> arguments;
    for (int64_t i = 0; i < launch.buffers; ++i) arguments.push_back((i + 2) * kBufferSpacing);
    arguments.push_back(kSizes);
    fill(kArguments, arguments);
    fill(kSizes, launch.sizes);
    fill(Assembly::kConstantsAddress, assembly.constants);
  }

  Walk run() && {
    // Steps of the golden ratio spread any number of samples evenly.
    int64_t step = std::max<int64_t>(launch_.tasks * 618 / 1000, 1);
    while (std::gcd(step, launch_.tasks) > 1 && launch_.tasks > 0) ++step;
    int64_t done = 0;
    for (int64_t task = 0; done < launch_.tasks && walk_.instructions < kEnoughInstructions;
         ++done) {
      run_task(task);
      task = (task + step) % launch_.tasks;
    }
    if (!current_.instructions.empty()) end_stretch();
    const double scale = static_cast<double>(launch_.tasks) / std::max<double>(done, 1);
    for (Trace& trace : walk_.traces) trace.count *= scale;
    for (auto& [name, count] : walk_.library_calls) count *= scale;
    walk_.instructions *= scale;
    walk_.guessed_branches *= scale;
    return std::move(walk_);
  }

 private:
  void run_task(int64_t task) {
    const auto entry = assembly_.labels.find(launch_.symbol);
    if (entry == assembly_.labels.end()) {
      throw Error("the assembly has no function {}", quote(launch_.symbol));
    }
    registers_ = {0};
    registers_[kStackPointer] = kStackTop;
    registers_[kFirstArgument] = kArguments;
    registers_[kFirstArgument + 1] = kBufferSpacing;
    registers_[kFirstArgument + 2] = task;
    for (int place = entry->second; place != kReturned;) {
      current_.instructions.push_back(place);
      const int next = execute(assembly_.instructions.at(place), place);
      registers_[0] = 0;
      if (next != place + 1) signature_ = mixed(signature_, current_.instructions.size());
      if (next <= place && current_.instructions.size() >= kShortestStretch) end_stretch();
      place = next;
    }
  }

  static uint64_t mixed(uint64_t hash, uint64_t value) {
    hash = (hash ^ (value + 1)) * 0x9e3779b97f4a7c15;
    return hash ^ (hash >> 32);
  }

  void end_stretch() {
    const std::vector<int>& places = current_.instructions;
    const VectorType& type = current_.type;
    for (const int part : {places.front(), places.back(), type.element_bits, type.lmul_eighths}) {
      signature_ = mixed(signature_, part);
    }
    const uint64_t pair = mixed(mixed(0, previous_signature_), signature_);
    if (const auto known = by_signature_.find(pair); known != by_signature_.end()) {
      ++walk_.traces[known->second].count;
    } else if (walk_.traces.size() < kMostKeptTraces) {
      by_signature_[pair] = walk_.traces.size();
      walk_.traces.push_back({previous_, current_, 1});
    }
    if (order_ != nullptr) order_->insert(order_->end(), places.begin(), places.end());
    walk_.instructions += static_cast<double>(places.size());
    std::swap(previous_, current_);
    current_.instructions.clear();
    current_.type = type_;
    previous_signature_ = std::exchange(signature_, 0);
  }

  /// Gives the place of the next instruction.
  int execute(const Instruction& own, int place) {
    Known& result = registers_[own.rd];
    switch (own.kind) {
      case Kind::other: break;
      case Kind::compute: result = computed(own); break;
      case Kind::from_data: result.reset(); break;
      case Kind::load: result = loaded(own); break;
      case Kind::store: store(own); break;
      case Kind::branch: return is_taken(own) ? own.target : place + 1;
      case Kind::jump: return own.target;
      case Kind::call: returns_.push_back(place + 1); [[fallthrough]];
      case Kind::tail_call: return own.target >= 0 ? own.target : call_library(own.symbol);
      case Kind::ret: return leave();
      case Kind::set_length: result = set_length(own); break;
      case Kind::vector_bytes: result = vector_bits_ / 8; break;
    }
    return place + 1;
  }

  Known computed(const Instruction& own) const {
    const Known& a = registers_[own.rs1];
    const Known& b = registers_[own.rs2];
    return a && b ? Known(own.function(*a, *b + own.immediate)) : std::nullopt;
  }

  bool is_taken(const Instruction& branch) {
    if (const Known outcome = computed(branch)) return *outcome != 0;
    ++walk_.guessed_branches;
    return coin_() % 2 == 0;
  }

  Known kept_address(const Instruction& own) const {
    const Known& base = registers_[own.rs1];
    return base && *base < kBufferSpacing / 2 ? Known(*base + own.immediate) : std::nullopt;
  }

  Known loaded(const Instruction& own) const {
    const Known address = kept_address(own);
    // A byte of data is a flag, and kernels keep their slow paths behind flags that are rarely set.
    if (!address && own.bytes == 1) return 0;
    const auto found = address ? memory_.find(*address) : memory_.end();
    if (found == memory_.end()) return std::nullopt;
    const auto& [value, bytes] = found->second;
    return value && own.bytes <= bytes ? Known(own.function(*value, 0)) : std::nullopt;
  }

  void store(const Instruction& own) {
    if (const Known address = kept_address(own))
      memory_[*address] = {registers_[own.rs2], own.bytes};
  }

  int64_t set_length(const Instruction& own) {
    type_ = own.type;
    const int64_t most = vector_bits_ * type_.lmul_eighths / (int64_t{8} * type_.element_bits);
    if (own.rs1 < 0 || !registers_[own.rs1]) return most;
    return static_cast<int64_t>(std::min<uint64_t>(*registers_[own.rs1] + own.immediate, most));
  }

  int call_library(const std::string& function) {
    ++walk_.library_calls[function];
    registers_[kFirstArgument].reset();
    return leave();
  }

  int leave() {
    if (returns_.empty()) return kReturned;
    const int place = returns_.back();
    returns_.pop_back();
    return place;
  }

  struct Cell {
    Known value;
    int bytes = 0;
  };

  const Assembly& assembly_;
  const Launch& launch_;
  int64_t vector_bits_;
  std::vector<int>* order_;

  std::array<Known, 32> registers_;
  std::unordered_map<int64_t, Cell> memory_;
  std::vector<int> returns_;
  VectorType type_;
  std::mt19937 coin_;

  Walk walk_;
  std::unordered_map<uint64_t, size_t> by_signature_;
  Stretch previous_;
  Stretch current_;
  uint64_t previous_signature_ = 0;
  uint64_t signature_ = 0;  ///< Of where in the current stretch there were jumps.
};

}  // namespace

Walk walk(const Assembly& assembly, const Launch& launch, int64_t vector_bits,
          std::vector<int>* order) {
  return Walker(assembly, launch, vector_bits, order).run();
}

}  // namespace sunward::rvv
