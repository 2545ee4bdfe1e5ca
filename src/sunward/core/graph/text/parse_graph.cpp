#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "sunward/core/graph/flow.h"
#include "sunward/core/graph/syntax/formulas.h"
#include "sunward/core/graph/tables.h"
#include "sunward/core/graph/text.h"
#include "sunward/core/graph/text/constants.h"
#include "sunward/core/graph/text/identifiers.h"
#include "sunward/core/graph/validate.h"
#include "sunward/error.h"

namespace sunward {
namespace {

using namespace syntax;

constexpr size_t kMaxSymbols = 1024;

Node with_builder_names(Node node) {
  const Axes old = node.all_axes();
  node.axes = make_axes("i", extents_of(node.axes));
  if (auto* reduce = std::get_if<Reduce>(&node.kind)) {
    reduce->axes = make_axes("r", extents_of(reduce->axes));
  }
  const Axes renamed = node.all_axes();
  return renamed == old ? node : substitute(node, assign(old, indices_of(renamed)));
}

class GraphParser {
 public:
  GraphParser(std::string_view text, const Path& origin)
      : tokens_(text), constants_(origin.parent_path()), validator_(graph_) {
    names_.variable = [this](const std::string& name) { return variable(name); };
    names_.source = [this](const std::string& name) { return source(name); };
  }
  GraphParser(const GraphParser&) = delete;
  GraphParser& operator=(const GraphParser&) = delete;
  ~GraphParser() = default;

  Graph parse() {
    tokens_.expect_header("graph", kGraphTextVersion);
    while (tokens_.next_indent() >= 0) {
      tokens_.begin_statement();
      axes_.clear();
      statement();
    }
    if (graph_.outputs.empty()) throw InputError("the graph has no output; add 'output NAME'");
    finish_flow();
    return std::move(graph_);
  }

  int line() const { return tokens_.line(); }

 private:
  struct Declaration {
    std::string identifier;
    Tensor tensor;
  };

  std::optional<Index> variable(const std::string& name) const {
    const auto axis = std::ranges::find(axes_, name, &Axis::name);
    if (axis != axes_.end()) return axis->index();
    const auto size = sizes_.find(name);
    return size == sizes_.end() ? std::nullopt : std::optional(size->second);
  }

  std::optional<Source> source(const std::string& name) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) return std::nullopt;
    const Tensor& tensor = graph_.tensor(found->second);
    if (!tensor.values) return Source{found->second, tensor.type, tensor.shape};
    return Source{found->second, tensor.type, tensor.shape, table_of(found->second),
                  tensor.values->range};
  }

  bool keyword(std::string_view word) {
    return tokens_.at(word) && tokens_.peek_second().text != ":" && tokens_.accept(word);
  }

  void statement() {
    if (keyword("size")) {
      size(false);
    } else if (flow_keyword("count")) {
      size(true);
    } else if (flow_keyword("variable")) {
      declared_variables_.push_back(define(declaration()));
    } else if (keyword("input")) {
      graph_.inputs.push_back(define(declaration()));
    } else if (keyword("const")) {
      constant_tensor();
    } else if (keyword("layer")) {
      layer();
    } else if (keyword("layers")) {
      earlier_layers();
    } else if (keyword("output")) {
      output();
    } else if (keyword("require")) {
      requirement();
    } else if (!control()) {
      node();
    }
  }

  /// A tensor with a name in quotes may have such a word for its identifier.
  bool flow_keyword(std::string_view word) {
    return tokens_.peek_second().kind != Token::Kind::string && keyword(word);
  }

  bool control() {
    using enum Control::Kind;
    Control control;
    if (flow_keyword("measure")) {
      control = {.kind = measure, .count = parse_index(tokens_, names_)};
      tokens_.expect("=");
      control.source = known_tensor();
    } else if (const bool copies = flow_keyword("copy"); copies || flow_keyword("rename")) {
      control = {copies ? copy : rename, known_tensor()};
      tokens_.expect("to");
      variable_names_[graph_.flow.size()] = tokens_.take_name("a variable's name");
    } else if (flow_keyword("if")) {
      control = {branch, known_tensor()};
    } else if (flow_keyword("else")) {
      control = {otherwise};
    } else if (flow_keyword("loop")) {
      control = {.kind = loop, .count = parse_index(tokens_, names_)};
      if (tokens_.accept("<")) control.turns = parse_index(tokens_, names_);
      if (tokens_.accept("while"))
        variable_names_[graph_.flow.size()] = tokens_.take_name("a variable's name");
    } else if (!flow_keyword("end")) {
      return false;
    }
    graph_.flow.push_back(std::move(control));
    return true;
  }

  /// Controls name a variable before the place where nodes may start to read it.
  void finish_flow() {
    for (const auto& [place, name] : variable_names_) {
      const auto found = tensors_.find(name);
      if (found == tensors_.end() || std::ranges::count(declared_variables_, found->second) == 0)
        throw InputError("{} is not declared as a variable; add 'variable {}: ...'", quote(name),
                         name);
      Control& control = graph_.flow[place];
      (control.kind == Control::Kind::loop ? control.source : control.variable) = found->second;
    }
    if (variables_of(graph_).size() != declared_variables_.size())
      throw InputError("a variable is never copied to; remove it");
    check_flow(graph_);
  }

  std::string name_or(std::string otherwise) {
    if (tokens_.peek().kind != Token::Kind::string) return otherwise;
    return tokens_.take_string("a name in quotes");
  }

  void size(bool is_count) {
    const std::string identifier = tokens_.take_name("the size's name");
    SizeSymbol symbol{name_or(identifier), "size" + std::to_string(graph_.symbols.size())};
    if (sizes_.contains(identifier) ||
        std::ranges::count(graph_.symbols, symbol.name, &SizeSymbol::name) > 0) {
      throw InputError("the size {} is declared twice; remove one", quote(symbol.name));
    }
    symbol.is_count = is_count;
    if (!is_count && given_sizes(graph_) < graph_.symbols.size())
      throw InputError("a size follows a count; declare the sizes first");
    if (sizes_.size() == kMaxSymbols) throw InputError("there are over {} sizes", kMaxSymbols);
    tokens_.expect(":");
    symbol.range.min = tokens_.take_literal(DType::i64).integer;
    tokens_.expect("to");
    symbol.range.max = tokens_.take_literal(DType::i64).integer;
    if (symbol.range.min < 0 || symbol.range.min > symbol.range.max) {
      throw InputError("a size's range must be 'low to high', with 0 <= low <= high");
    }
    sizes_[identifier] = Index::symbol(symbol.variable, symbol.range);
    graph_.symbols.push_back(std::move(symbol));
  }

  void add_axis() {
    if (axes_.size() == 2 * kMaxRank) throw InputError("a node has over {} axes", 2 * kMaxRank);
    axes_.push_back(parse_axis(tokens_, names_));
  }

  /// `(i < 4, j < 8)`, which come into scope.
  Axes add_axes() {
    const auto first = std::ssize(axes_);
    tokens_.take_list("(", ")", [&] { add_axis(); });
    return {axes_.begin() + first, axes_.end()};
  }

  /// `name: type[sizes]`. Where a size is written as an axis, that comes into scope.
  Declaration declaration() {
    Declaration declared{tokens_.take_name("a tensor's name")};
    if (tensors_.contains(declared.identifier)) {
      throw InputError("{} is defined twice; rename one", quote(declared.identifier));
    }
    Tensor& tensor = declared.tensor;
    tensor.name = name_or(is_numbered_identifier(declared.identifier) ? "" : declared.identifier);
    tokens_.expect(":");
    tensor.type = tokens_.take_type();
    tokens_.take_list("[", "]", [&] {
      const bool is_axis = tokens_.peek_second().text == "<";
      if (is_axis) add_axis();
      tensor.shape.push_back(is_axis ? axes_.back().extent : parse_index(tokens_, names_));
    });
    if (tokens_.accept("in")) tensor.values = value_range();
    validator_.check_tensor(tensor);
    return declared;
  }

  ValueRange value_range() {
    ValueRange values{parse_range(tokens_, names_)};
    if (tokens_.accept("example")) values.example = find_example(tokens_.take().text);
    if (values.example == ValueRange::Example::total)
      values.total = tokens_.take_literal(DType::i64).integer;
    return values;
  }

  TensorId define(Declaration declared) {
    declared.tensor.stage = graph_.flow.size();
    return tensors_[declared.identifier] = graph_.add_tensor(std::move(declared.tensor));
  }

  void constant_tensor() {
    tokens_.allow_continuation();
    Declaration declared = declaration();
    tokens_.expect("=");
    Tensor& tensor = declared.tensor;
    tensor.data = constants_.read(tokens_, tensor.type, to_dims(tensor.shape));
    define(std::move(declared));
  }

  void layer() {
    std::string name = tokens_.take_string("the layer's name in quotes");
    std::string operation = tokens_.peek().kind == Token::Kind::name
                                ? std::string(tokens_.take().text)
                                : tokens_.take_string("the layer's operation, such as Conv");
    layers_ = {static_cast<LayerId>(graph_.layers.size())};
    graph_.layers.push_back({std::move(name), std::move(operation)});
  }

  void earlier_layers() {
    layers_.clear();
    while (tokens_.peek().kind != Token::Kind::end) {
      if (!layers_.empty()) tokens_.expect(",");
      const int64_t number = tokens_.take_literal(DType::i32).integer;
      if (number < 0 || number >= std::ssize(graph_.layers)) {
        throw InputError("there is no layer {} yet; layers are numbered from 0", number);
      }
      layers_.push_back(static_cast<LayerId>(number));
    }
  }

  TensorId known_tensor() {
    const std::string name = tokens_.take_name("a tensor's name");
    const auto found = tensors_.find(name);
    if (found == tensors_.end())
      throw InputError("{} is not defined; define it above", quote(name));
    return found->second;
  }

  void output() {
    const TensorId id = known_tensor();
    if (!std::ranges::binary_search(graph_.nodes, id, {}, &Node::output) || graph_.is_output(id)) {
      throw InputError("an output must be computed, and listed once; copy it with a node first");
    }
    graph_.outputs.push_back(id);
    if (!tokens_.accept("updates")) return;
    graph_.states.push_back({known_tensor(), id});
    check_states(graph_);
  }

  void requirement() {
    const TensorId id = known_tensor();
    if (!std::ranges::binary_search(graph_.nodes, id, {}, &Node::output))
      throw InputError("what is required must be computed by a node");
    graph_.requirements.push_back({id, tokens_.take_string("a message in quotes")});
  }

  Reducer reducer() {
    const std::optional<Reducer> found = parse_reducer(tokens_.peek().text);
    if (!found) tokens_.unexpected("sum, product, min or max");
    tokens_.take();
    return *found;
  }

  /// Tells `max(k < 8) ...` from `max(a, b)`.
  bool at_reduction() const {
    TokenReader ahead = tokens_;
    const std::string_view word = ahead.take().text;
    if (!parse_reducer(word) || !ahead.accept("(")) return false;
    if (!parse_op(word) || ahead.at(")")) return true;
    const Token first = ahead.take();
    return first.kind == Token::Kind::name && ahead.at("<") && !variable(std::string(first.text));
  }

  bool accept_kind(std::string_view word) {
    return tokens_.peek_second().text != "[" && tokens_.accept(word);
  }

  /// The place of the result's axis whose name comes next.
  size_t named_dim() {
    const auto found = std::ranges::find(axes_, tokens_.peek().text, &Axis::name);
    if (found == axes_.end()) tokens_.unexpected("one of the result's axes");
    tokens_.take();
    return found - axes_.begin();
  }

  void reduction(Node& node, DType type) {
    Reduce reduce{reducer()};
    reduce.axes = add_axes();
    // An extent from data is its capacity, and a condition.
    for (Axis& axis : reduce.axes) {
      if (!axis.extent.reads_tables()) continue;
      const Index count = std::exchange(axis.extent, std::max<int64_t>(largest(axis.extent), 0));
      *std::ranges::find(axes_, axis.name, &Axis::name) = axis;
      reduce.domain = reduce.domain & Predicate::below(axis.index(), count);
    }
    node.body = parse_expr(tokens_, names_,
                           finds_position(reduce.reducer) ? std::nullopt : std::optional(type));
    if (tokens_.accept("where")) reduce.domain = reduce.domain & parse_predicate(tokens_, names_);
    node.kind = std::move(reduce);
  }

  void scan(Node& node, DType type) {
    const Reducer joining = reducer();
    tokens_.expect("(");
    node.kind = Scan{joining, named_dim()};
    tokens_.expect(")");
    node.body = parse_expr(tokens_, names_, type);
  }

  void sort(Node& node) {
    tokens_.expect("(");
    const size_t dim = named_dim();
    if (tokens_.accept("<")) axes_[dim].extent = parse_index(tokens_, names_);
    node.axes = axes_;
    node.kind = Sort{dim, tokens_.accept("descending")};
    tokens_.expect(")");
    node.body = parse_expr(tokens_, names_);
  }

  void scatter(Node& node, DType type) {
    Scatter scatter;
    scatter.is_distinct = tokens_.accept("distinct");
    if (!scatter.is_distinct && !tokens_.at("(")) scatter.combine = reducer();
    axes_.clear();
    node.axes = add_axes();
    scatter.base = known_tensor();
    tokens_.take_list("[", "]", [&] {
      const Expr position = parse_expr(tokens_, names_, DType::i64);
      scatter.position.push_back(position.type() == DType::i32 ? cast(position, DType::i64)
                                                               : position);
    });
    if (!tokens_.accept("<") || !tokens_.accept("-")) tokens_.unexpected("'<-'");
    node.body = parse_expr(tokens_, names_, type);
    node.kind = std::move(scatter);
  }

  void node() {
    tokens_.allow_continuation();
    Declaration declared = declaration();
    const DType type = declared.tensor.type;
    tokens_.expect("=");
    Node node{.axes = axes_, .layers = layers_};
    if (accept_kind("scatter")) {
      scatter(node, type);
    } else if (axes_.size() != declared.tensor.shape.size()) {
      throw InputError("each dimension of a computed tensor needs an axis, as in f32[i < 8]");
    } else if (accept_kind("scan")) {
      scan(node, type);
    } else if (accept_kind("argsort")) {
      sort(node);
    } else if (at_reduction()) {
      reduction(node, type);
    } else {
      node.body = parse_expr(tokens_, names_, type);
    }
    tokens_.expect_end();
    node.output = define(std::move(declared));
    validator_.check_node(node);
    graph_.nodes.push_back(with_builder_names(std::move(node)));
  }

  TokenReader tokens_;
  ConstantReader constants_;
  Graph graph_;
  Validator validator_;
  Names names_;
  std::unordered_map<std::string, TensorId> tensors_;
  std::map<std::string, Index> sizes_;
  std::vector<LayerId> layers_;
  std::vector<TensorId> declared_variables_;
  std::map<size_t, std::string> variable_names_;  ///< By the control that names each.
  Axes axes_;                                     ///< Those in scope.
};

}  // namespace

Graph parse_graph(std::string_view text, const Path& origin) {
  GraphParser parser(text, origin);
  try {
    return parser.parse();
  } catch (const InputError& error) {
    throw InputError("{}:{}: {}", printable(origin.string()), parser.line(), error.what());
  }
}

Graph read_graph(const Path& path) { return parse_graph(map_file(path).text(), path); }

}  // namespace sunward
