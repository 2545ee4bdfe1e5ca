#pragma once

#include <map>
#include <unordered_map>

#include "sunward/compiler/lower/idioms.h"
#include "sunward/compiler/target/simt/registers.h"

namespace sunward::simt {

/// Prints lowered operations for one thread. A vector's loads and stores are single accesses where
/// they can be; its arithmetic goes lane by lane, unless the language has vectors of f32.
class OperationPrinter {
 public:
  OperationPrinter(const tile::Kernel& kernel, const Dialect& dialect, const Registers& registers,
                   CodeWriter& code)
      : kernel_(kernel), dialect_(dialect), registers_(registers), code_(code) {}

  void print(const tile::Operation& operation);
  /// Prints what an expression without lanes needs, and gives the name that holds it.
  std::string scalar_value(const Expr& expr);
  /// Of an element that has no indirect index.
  std::string address(const Expr& element);
  /// Values computed so far are out of scope, or may be out of date.
  void forget();
  /// Results that go to tensor cores are too coarse to show the error of the hardware's `exp`.
  void allow_fast_exp() { fast_exp_ = true; }

 private:
  using Names = std::vector<std::string>;
  /// What is known of one expression. Lanes are by number, and the others by their count.
  struct Known {
    std::map<int64_t, std::string> lanes;
    std::map<int64_t, std::string> vectors;
    std::map<int64_t, std::optional<Loaded>> runs;
  };

  Known& known(const Expr& expr);
  std::string scalar(const Expr& expr, int64_t lane);
  std::string compute(const Expr& expr, int64_t lane);
  /// The formula of a sum that ends in a dot product of four i8, each four in one word of memory.
  std::optional<std::string> byte_dot(const Expr& sum, int64_t lane);
  std::string vector(const Expr& expr);
  std::string compute_vector(const Expr& expr);
  bool has_vector_form(const Expr& expr);
  /// The formula of a cast, select or operation, whose operands `name` gives.
  std::string applied(const Expr& expr, const std::function<std::string(const Expr&)>& name);

  /// An element as memory has it.
  std::string stored(const Expr& read, int64_t lane);
  std::optional<Run> run_of(const Expr& element);
  std::optional<Loaded> loaded(const Expr& read);
  std::string address(const Expr& element, int64_t lane);
  /// What must hold for an access, or nothing. It also checks indirect positions.
  std::string permission(const Expr& element, int64_t lane);

  bool copy_asynchronously(const tile::Operation& operation);
  void write_registers(const Expr& target, const Expr& value);
  void write_memory(const Expr& target, const Expr& value);

  bool varies(const Expr& expr) const { return count_ > 1 && uses(expr, lane_); }
  bool makes_vectors(const Expr& expr) const;
  bool in_registers(const Expr& element) const;
  Index offset_of(const Expr& element) const;
  Substitution in_lane(int64_t lane) const { return {{lane_, lane}}; }
  std::string vector_type() const { return "float" + std::to_string(count_); }

  const tile::Kernel& kernel_;
  const Dialect& dialect_;
  const Registers& registers_;
  CodeWriter& code_;
  bool fast_exp_ = false;
  std::string lane_;  ///< The current operation's vector axis, and its extent.
  int64_t count_ = 1;
  std::optional<Expr> fused_;  ///< The sum in the current operation that may fuse its product.
  std::unordered_map<Expr, Known, ExprHash> known_;
  std::map<SourceId, std::vector<Expr>> readers_;  ///< What a write to each buffer outdates.
};

}  // namespace sunward::simt
