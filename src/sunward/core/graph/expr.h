#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "sunward/core/graph/index.h"
#include "sunward/core/graph/scalar_ops.h"
#include "sunward/dtype.h"

namespace sunward {

struct ExprNode;

/// An immutable, typed formula for one element. Graph nodes and tile kernels share it.
/// The functions that build one check types (InputError) and fold what is plainly constant.
class Expr {
 public:
  Expr();  ///< The f32 constant 0.
  explicit Expr(ExprNode node);

  const ExprNode* operator->() const { return node_.get(); }
  const ExprNode& operator*() const { return *node_; }
  DType type() const;
  /// Compares structure.
  friend bool operator==(const Expr& a, const Expr& b);

 private:
  std::shared_ptr<const ExprNode> node_;
};

/// What a load reads: a tensor of a graph, or a buffer of a kernel.
using SourceId = int;

struct ExprNode {
  enum class Kind : uint8_t {
    constant,  ///< `value`
    index,     ///< `indices[0]`, as an i64
    test,      ///< whether `guard` holds
    load,      ///< `source[indices]` where `guard` holds, else zero without touching memory
    cast,      ///< `operands[0]`, converted to `type`
    select,    ///< `operands[0] ? operands[1] : operands[2]`
    apply,     ///< `op(operands...)`
  };

  Kind kind = Kind::constant;
  DType type = DType::f32;
  Op op = Op::add;
  Scalar value = {};
  SourceId source = 0;
  Indices indices;
  Predicate guard;
  std::vector<Expr> operands;
  /// An indirect load takes its index in dimension `indirect_dims[i]` from the i64 `operands[i]`,
  /// and has 0 in `indices` there. A value outside the dimension is a run-time error.
  std::vector<size_t> indirect_dims;

  // Set by Expr's constructor.
  size_t hash = 0;
  int64_t tree_size = 1;      ///< Nodes, counting shared ones each time.
  bool reads_tables = false;  ///< Some index in it, at any depth, has a lookup.

  bool is_load() const { return kind == Kind::load; }
  bool is(Op operation) const { return kind == Kind::apply && op == operation; }
};

/// Expressions are walked as trees, so a larger one is refused.
constexpr int64_t kMaxExprSize = 20000;

struct ExprHash {
  size_t operator()(const Expr& expr) const { return expr->hash; }
};

Expr constant(DType type, Scalar value);
/// `value` in `type`. A float stays in fp64, so that the interpreter loses nothing.
Expr constant(DType type, double value);
Expr index_value(const Index& index);
Expr test(const Predicate& predicate);
Expr load(SourceId source, DType type, Indices indices, const Predicate& guard = {});
Expr indirect_load(SourceId source, DType type, Indices indices, std::vector<size_t> indirect_dims,
                   std::vector<Expr> positions, const Predicate& guard = {});
Expr cast(const Expr& value, DType type);
Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false);
Expr apply(Op op, const Expr& a);
Expr apply(Op op, const Expr& a, const Expr& b);

/// `value` where `guard` holds and `fill` elsewhere. The guard is put on every load in `value`.
Expr guarded(const Predicate& guard, const Expr& value, const Expr& fill);

inline Expr operator-(const Expr& a) { return apply(Op::neg, a); }
inline Expr operator+(const Expr& a, const Expr& b) { return apply(Op::add, a, b); }
inline Expr operator-(const Expr& a, const Expr& b) { return apply(Op::sub, a, b); }
inline Expr operator*(const Expr& a, const Expr& b) { return apply(Op::mul, a, b); }
inline Expr operator/(const Expr& a, const Expr& b) { return apply(Op::div, a, b); }

/// The distinct parts of `expr`, each after its operands.
std::vector<Expr> post_order(const Expr& expr);
/// The distinct loads.
std::vector<Expr> loads_in(const Expr& expr);
/// Every index of the loads, guards and tests.
Indices indices_in(const Expr& expr);
bool uses(const Expr& expr, const std::string& variable);

/// Rebuilds `expr` from the leaves up. `change` sees each distinct part with its new operands.
Expr transform(const Expr& expr, const std::function<Expr(const Expr&)>& change);
/// `transform` for the loads alone.
Expr replace_loads(const Expr& expr, const std::function<Expr(const Expr&)>& change);
Expr substitute(const Expr& expr, const Substitution& values);
/// Applies `change` to every index of the loads, guards and tests.
Expr map_indices(const Expr& expr, const std::function<Index(const Index&)>& change);
/// Builds `node` again through the functions above, after an edit of its fields.
Expr rebuild(ExprNode node);

}  // namespace sunward
