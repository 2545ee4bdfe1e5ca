#include "sunward/compiler/target/rvv/emit.h"

#include "sunward/compiler/lower/strip_mine.h"
#include "sunward/compiler/target/cpu/emit.h"
#include "sunward/compiler/target/cpu/statement_printer.h"
#include "sunward/compiler/target/rvv/strip_printer.h"

namespace sunward::rvv {
namespace {

/// Outside strips, a kernel is scalar code as on any CPU.
class KernelPrinter final : public cpu::StatementPrinter {
 public:
  explicit KernelPrinter(const tile::Kernel& kernel) : StatementPrinter(kernel, /*lanes=*/1) {}

 private:
  void print(const tile::Alloc& alloc) override {
    strip_ ? strip_->declare_registers(alloc.buffer) : StatementPrinter::print(alloc);
  }

  void print(const tile::Operation& operation) override {
    strip_ ? strip_->print(operation) : StatementPrinter::print(operation);
  }

  void print(const tile::Prefetch& hint) override {
    strip_ ? strip_->print(hint) : StatementPrinter::print(hint);
  }

  void forget() override { strip_ ? strip_->forget() : StatementPrinter::forget(); }

  void print(const tile::For& loop) override {
    if (!lmul_of(loop)) return StatementPrinter::print(loop);
    strip_.emplace(kernel_, loop, code_, operations_);
    StatementPrinter::print(loop.body);
    strip_->close();
    strip_.reset();
  }

  std::optional<StripPrinter> strip_;
};

}  // namespace

KernelSource emit(const tile::Kernel& lowered) {
  return cpu::make_source(lowered, "#include \"rvv.h\"", KernelPrinter(lowered).print_body());
}

std::string_view header_text() {
  return
#include "rvv.h.text"
      ;
}

}  // namespace sunward::rvv
