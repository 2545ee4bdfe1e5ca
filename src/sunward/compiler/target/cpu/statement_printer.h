#pragma once

#include <span>

#include "sunward/compiler/target/cpu/operation_printer.h"

namespace sunward::cpu {

/// Defines the variable `name` as entry `position` of the array `sizes`.
void declare_size(CodeWriter& code, const std::string& name, size_t position);

/// Prints the statements of a kernel that was lowered to `lanes`.
class StatementPrinter {
 public:
  StatementPrinter(const tile::Kernel& kernel, int64_t lanes)
      : kernel_(kernel), operations_(kernel, lanes, code_) {}
  virtual ~StatementPrinter() = default;

  std::string print_body();

 protected:
  virtual void print(const tile::Alloc& alloc);
  virtual void print(const tile::For& loop);
  virtual void print(const tile::Operation& operation) { operations_.print(operation); }
  virtual void print(const tile::Prefetch& hint) { operations_.print(hint); }
  void print(const tile::If& branch);
  void print(const tile::Sort& sort);
  static void print(const tile::Collective& collective);
  void print(const tile::Block& block);
  /// At the edge of a block.
  virtual void forget() { operations_.forget(); }

  const tile::Kernel& kernel_;
  CodeWriter code_;
  OperationPrinter operations_;

 private:
  /// Computes the slow steps of the first few maps side by side, and says how many maps that took.
  int64_t overlap(std::span<const tile::Statement> statements);
  void print_block(const std::string& header, const std::string& variable, const tile::Block& body);
};

}  // namespace sunward::cpu
