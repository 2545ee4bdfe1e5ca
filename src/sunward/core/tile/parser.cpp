#include "sunward/core/tile/parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "sunward/array.h"
#include "sunward/core/tile/parse_invariants.h"
#include "sunward/core/tile/printer.h"
#include "sunward/core/tile/warpgroup.h"
#include "sunward/error.h"

namespace sunward::tile {
namespace {

using namespace syntax;

constexpr int kMaxDepth = 128;
constexpr size_t kMaxSizes = 256;
constexpr int64_t kMaxHelperBytes = int64_t{4} << 20;
constexpr int64_t kMaxThreads = 1024;

void check_form(std::string_view verb, const Operation& operation) {
  if (operation.value.type() != operation.target.type()) {
    throw InputError("the value is {}, but its target is {}; add a cast",
                     name_of(operation.value.type()), name_of(operation.target.type()));
  }
  if (verb == "copy" && !operation.value->is_load()) {
    throw InputError("copy takes a single load; write map");
  }
  if (verb == "mma" && !operation.value->is(Op::mul)) {
    throw InputError("mma takes a product; write reduce sum");
  }
  const auto vectors = [](const TileAxes& axes) {
    return std::ranges::count(axes, Mode::vector, &TileAxis::mode);
  };
  if (vectors(operation.axes) + vectors(operation.reduce_axes) > 1) {
    throw InputError("an operation has at most one vector axis; make the others unrolled");
  }
}

class Parser {
 public:
  Parser(std::string_view text, int64_t lanes) : tokens_(text), scope_(kernel_, lanes) {}

  Kernel parse() {
    tokens_.expect_header("tile", kTileTextVersion);
    for (int indent = begin_line(); !tokens_.accept("kernel"); indent = begin_line())
      setting(indent);
    tokens_.take_list("(", ")", [&] { parameter(); });
    tokens_.expect(":");
    int indent = begin_line();
    for (; !tokens_.accept("grid"); indent = begin_line()) preamble(indent);
    tokens_.take_list("(", ")", [&] { kernel_.grid.push_back(axis()); });
    check_extents(extents_of(kernel_.grid));
    kernel_.body = block(indent);
    if (begin_line() >= 0) misplaced("this line is outside the grid; indent it");
    return std::move(kernel_);
  }

  const char* place() const { return tokens_.place(); }

 private:
  [[noreturn]] void misplaced(std::string_view cause) const {
    throw PlacedError(std::to_address(tokens_.peek().text.begin()), "{}", cause);
  }

  /// A line before `kernel`.
  void setting(int indent) {
    if (tokens_.accept("size")) {
      size();
    } else if (scope_.definitions().find("thread") == nullptr && tokens_.accept("threads")) {
      kernel_.threads = number("the number of threads", {1, kMaxThreads});
      scope_.declare("thread", kernel_.threads);
    } else if (tokens_.accept("lmul")) {
      kernel_.lmul = power_of_two("lmul", 8);
    } else if (tokens_.accept("schedule")) {
      schedule();
    } else if (!definition(indent)) {
      tokens_.unexpected("const, def, size, threads, lmul or kernel");
    }
  }

  void schedule() {
    while (tokens_.peek().kind != syntax::Token::Kind::end) {
      const std::string knob = tokens_.take_name("a knob's name");
      tokens_.expect("=");
      kernel_.schedule[knob] = tokens_.take_literal(DType::i64).integer;
    }
  }

  /// A line between `kernel` and `grid`.
  void preamble(int indent) {
    if (definition(indent)) return;
    const NameScope::Mark mark = scope_.mark();
    if (tokens_.accept("tag")) {
      parse_tag(tokens_, scope_, kernel_);
    } else if (tokens_.accept("assert")) {
      parse_kernel_assertion(tokens_, scope_, kernel_);
    } else {
      tokens_.unexpected("tag, assert, def or grid");
    }
    scope_.restore(mark);
  }

  /// Reads a `const`, a `let` or a `def`, if the line is one. `body` is the block that it stands
  /// in.
  bool definition(int indent, Block* body = nullptr) {
    if (tokens_.accept("def")) {
      helper(indent);
    } else if (tokens_.accept("const") || tokens_.accept("let")) {
      tokens_.allow_continuation();
      const std::string name = scope_.take_new_name(tokens_, "a name");
      tokens_.expect("=");
      const TokenReader start = tokens_;
      Phrase meaning = names_.expand(read_phrase(tokens_));
      if (tokens_.at("in")) meaning = ranged(std::move(meaning), start, body);
      scope_.name_formula(name, std::move(meaning));
    } else {
      return false;
    }
    return true;
  }

  /// `let n = lengths[b] in 0..4096`: the name stands for a lookup, and the kernel fails here if
  /// the value lies outside the range.
  Phrase ranged(Phrase written, const TokenReader& start, Block* body) {
    tokens_ = start;
    const Expr value = element();
    const Buffer& table = kernel_.buffers[value->source];
    if (body == nullptr || !table.can_be_table() || table.shape.empty() || !value->guard.always() ||
        !value->operands.empty()) {
      throw InputError(
          "a range goes inside the grid, after a plain element of an input of i32 or i64 that has "
          "dimensions");
    }
    tokens_.expect("in");
    const Range range = parse_range(tokens_, names_);
    append(*body, range_check(value, range));
    Phrase clamp{.kind = Phrase::Kind::call, .text = "clamp", .place = written.place};
    add_part(clamp, std::move(written));
    for (const int64_t end : {range.min, range.max})
      add_part(clamp, {Phrase::Kind::literal, std::to_string(end)});
    return clamp;
  }

  /// Reads the element again, at a position that is outside the buffer unless its value is inside.
  Block range_check(const Expr& element, Range range) {
    const Expr value = cast(element, DType::i64);
    const Expr inside = apply(Op::bit_and, apply(Op::less_equal, index_value(range.min), value),
                              apply(Op::less_equal, value, index_value(range.max)));
    const Expr position = select(inside, index_value(element->indices[0]), index_value(-1));
    const BufferId probe = scope_.declare(
        {fmt::format("in_range{}", kernel_.buffers.size()), element.type(), {1}, Scope::registers},
        true);
    Operation check =
        store(load(probe, element.type(), {0}),
              indirect_load(element->source, element.type(), element->indices, {0}, {position}));
    check.line = tokens_.line();
    return {Alloc{probe}, check};
  }

  void helper(int indent) {
    const std::string name = scope_.take_new_name(tokens_, "the helper's name");
    std::vector<std::string> parameters;
    tokens_.take_list("(", ")", [&] { parameters.push_back(tokens_.take_name("a parameter")); });
    if (tokens_.accept("=")) {
      tokens_.allow_continuation();
      scope_.definitions().define_formula(name, parameters, read_phrase(tokens_));
      return;
    }
    scope_.definitions().define_block(name, std::move(parameters), tokens_, indent);
    if (!tokens_.accept(":")) tokens_.unexpected("':' and a block, or '=' and a formula");
    while (tokens_.next_indent() > indent) {  // The body is read at each call.
      tokens_.begin_statement();
      while (tokens_.peek().kind != Token::Kind::end) tokens_.take();
    }
  }

  Block call(const Definitions::Definition& helper) {
    const Phrase written = read_phrase(tokens_, Binding::atom);
    if (written.kind != Phrase::Kind::call || written.parts.size() != helper.parameters->size()) {
      throw PlacedError(written.place, "call it as {}({})", helper.name,
                        fmt::join(*helper.parameters, ", "));
    }
    const Definitions caller = std::exchange(scope_.definitions(), helper.outer);
    for (size_t i = 0; i < written.parts.size(); ++i)
      scope_.name_formula(helper.parameters->at(i), caller.expand(written.parts[i]));
    const TokenReader after = std::exchange(tokens_, *helper.body);
    const bool was_in_helper = std::exchange(in_helper_, true);
    Block body = block(helper.indent);
    helper_bytes_ += tokens_.place() - helper.body->place();
    if (helper_bytes_ > kMaxHelperBytes)
      throw InputError("calls of helpers add up to more than {} MiB of text; use a loop",
                       kMaxHelperBytes >> 20);
    in_helper_ = was_in_helper;
    tokens_ = after;
    scope_.definitions() = caller;
    return body;
  }

  static Dims fixed_dims(const Shape& shape) {
    if (std::ranges::all_of(shape, &Size::is_constant)) return to_dims(shape);
    throw InputError("the sizes [{}] must be numbers", indices_text(shape));
  }

  /// They may use the kernel's sizes, but no other variable.
  void check_extents(const Shape& shape) const {
    Substitution most;
    for (const auto& [name, range] : kernel_.sizes) most[name] = range.max;
    element_count(fixed_dims(sunward::substitute(shape, most)));
  }

  /// One that ends its line.
  int64_t number(std::string_view what, Range allowed) {
    const int64_t value = fixed_dims({parse_index(tokens_, names_)})[0];
    tokens_.expect_end();
    if (value >= allowed.min && value <= allowed.max) return value;
    throw InputError("{} goes from {} to {}", what, allowed.min, allowed.max);
  }

  int64_t power_of_two(std::string_view what, int64_t most) {
    const int64_t value = number(what, {1, most});
    if (std::has_single_bit(static_cast<uint64_t>(value))) return value;
    throw InputError("{} must be a power of two", what);
  }

  void size() {
    SizeParameter size{tokens_.take_name("the size's name")};
    tokens_.expect("in");
    size.range.min = fixed_dims({parse_index(tokens_, names_)})[0];
    tokens_.expect("..");
    size.range.max = fixed_dims({parse_index(tokens_, names_)})[0];
    tokens_.expect_end();
    if (size.range.min < -kMaxElements || size.range.min > size.range.max ||
        kernel_.sizes.size() == kMaxSizes) {
      throw InputError("a size goes from its least to its most, and there are at most {}",
                       kMaxSizes);
    }
    kernel_.sizes.push_back(std::move(size));
  }

  /// Gives its indentation.
  int begin_line() {
    const int indent = tokens_.next_indent();
    tokens_.begin_statement();
    return indent;
  }

  Axis axis() {
    const std::string name = scope_.take_new_name(tokens_, "an axis such as i < 8");
    tokens_.expect("<");
    return scope_.declare(name, parse_index(tokens_, names_));
  }

  Buffer declaration() {
    Buffer buffer{tokens_.take_name("a buffer's name")};
    tokens_.expect(":");
    buffer.type = tokens_.take_type();
    tokens_.take_list("[", "]", [&] { buffer.shape.push_back(parse_index(tokens_, names_)); });
    check_extents(buffer.shape);
    return buffer;
  }

  void parameter() {
    const bool has_word = tokens_.peek_second().text != ":";
    const bool is_preloaded = has_word && tokens_.accept("inout");
    const bool is_output = is_preloaded || (has_word && tokens_.accept("out"));
    Buffer buffer = declaration();
    buffer.scope = is_output ? Scope::output : Scope::input;
    buffer.is_preloaded = is_preloaded;
    scope_.declare(buffer, false);
  }

  /// A colon, and the statements that are indented further than `outer`.
  Block block(int outer) {
    tokens_.expect(":");
    const int indent = tokens_.next_indent();
    if (indent <= outer) throw InputError("an indented block must follow; write pass for none");
    if (++depth_ > kMaxDepth) throw InputError("blocks are nested more than {} deep", kMaxDepth);
    const NameScope::Mark mark = scope_.mark();
    Block body;
    while (tokens_.next_indent() > outer) {
      if (begin_line() != indent) misplaced("this line is indented unlike the rest of its block");
      if (!tokens_.accept("pass") && !definition(indent, &body)) append(body, statements(indent));
    }
    scope_.restore(mark);
    --depth_;
    return body;
  }

  Block statements(int indent) {
    const auto* helper = scope_.definitions().find(std::string(tokens_.peek().text));
    if (helper != nullptr && helper->body) return call(*helper);
    if (tokens_.accept("alloc")) return {alloc()};
    const NameScope::Mark mark = scope_.mark();
    Block block;
    block.push_back(statement(indent));
    scope_.restore(mark);
    return block;
  }

  Statement statement(int indent) {
    if (tokens_.at("for") || tokens_.at("unrolled")) return loop(indent);
    if (tokens_.accept("if")) return branch(indent);
    if (tokens_.accept("prefetch")) return Prefetch{element()};
    if (tokens_.accept("sort")) return sort();
    for (const std::string_view verb : {"map", "copy", "reduce", "mma"}) {
      if (tokens_.accept(verb)) return operation(verb);
    }
    if (tokens_.at("distinct") && tokens_.peek_second().text == "map") return distinct_map();
    if (tokens_.accept("async")) {
      tokens_.expect("copy");
      Operation copy = operation("copy");
      copy.asynchronous = true;
      return copy;
    }
    for (size_t kind = 0; kind < kCollectiveNames.size(); ++kind) {
      if (tokens_.accept(kCollectiveNames[kind]))
        return collective(static_cast<Collective::Kind>(kind));
    }
    if (tokens_.at("assert")) misplaced("an assert belongs to an operation; indent it under one");
    if (tokens_.at("tag")) misplaced("a tag stands before the grid; move it there");
    if (tokens_.peek_second().text == "[") misplaced("a store needs axes; write map (): before it");
    if (tokens_.peek_second().text == "=") misplaced("to name a formula, write let before it");
    tokens_.unexpected("alloc, for, if, let, map, copy, reduce, mma, prefetch, sort or a helper");
  }

  Operation distinct_map() {
    tokens_.expect("distinct");
    tokens_.expect("map");
    Operation map = operation("map");
    if (map.target->operands.empty())
      misplaced("distinct is for a target with a position from the data; remove it");
    map.is_distinct = true;
    return map;
  }

  Collective collective(Collective::Kind kind) {
    using enum Collective::Kind;
    constexpr int64_t kMostBatches = 15;
    constexpr std::array<size_t, 7> kElements{0, 0, 0, 1, 2, 2, 4};
    Collective collective{.kind = kind, .line = tokens_.line()};
    if (kind == mma_warpgroup) return warpgroup_product(collective);
    if (kind == join) collective.reducer = reducer();
    for (size_t i = 0; i < kElements.at(static_cast<size_t>(kind)); ++i) {
      if (i > 0) tokens_.expect(",");
      const Buffer& buffer = kernel_.buffers[collective.elements.emplace_back(element())->source];
      const bool is_source = i == 1 && kind != mma_fragments;
      if (buffer.scope != (is_source ? Scope::shared : Scope::registers)) {
        throw InputError("{} must be in {} here", quote(buffer.name),
                         is_source ? "shared" : "registers");
      }
    }
    if (kind == wait) collective.count = number("the number of batches", {0, kMostBatches});
    if (kind == join) {
      tokens_.expect("among");
      collective.count = power_of_two("the number of threads", kernel_.threads);
    }
    return collective;
  }

  Collective warpgroup_product(Collective product) {
    constexpr int64_t kMostColumns = 256;
    tokens_.allow_continuation();
    for (size_t i = 0; i < 4; ++i) {
      if (i > 0) tokens_.expect(",");
      if (i >= 2 && tokens_.peek_second().text != "[")
        product.transposed.at(i - 2) = tokens_.accept("transposed");
      const Buffer& buffer = kernel_.buffers[product.elements.emplace_back(element())->source];
      if (i < 2 && buffer.scope != Scope::registers)
        throw InputError("{} must be in registers here", quote(buffer.name));
    }
    tokens_.expect("columns");
    product.count = number("the number of columns", {8, kMostColumns});
    check_warpgroup_product(kernel_, product);
    return product;
  }

  Alloc alloc() {
    Buffer buffer = declaration();
    tokens_.expect("in");
    if (tokens_.accept("local")) {
      buffer.scope = Scope::local;
    } else if (tokens_.accept("shared")) {
      buffer.is_swizzled = tokens_.accept("swizzled");
      if (buffer.is_swizzled) check_swizzled(buffer);
      buffer.scope = Scope::shared;
    } else if (tokens_.accept("registers")) {
      buffer.scope = Scope::registers;
    } else {
      tokens_.unexpected("shared, local or registers");
    }
    fixed_dims(buffer.shape);
    return {scope_.declare(buffer, in_helper_)};
  }

  For loop(int indent) {
    For loop{.unrolled = tokens_.accept("unrolled")};
    tokens_.expect("for");
    const std::string name = scope_.take_new_name(tokens_, "the loop's variable");
    tokens_.expect("in");
    if (tokens_.at("range") && tokens_.peek_second().text == "(")
      misplaced("a loop's range is written 0..n");
    loop.begin = parse_index(tokens_, names_);
    if (!loop.begin.never_negative()) {
      throw InputError("the loop may start below 0; write max({}, 0)", loop.begin.text());
    }
    tokens_.expect("..");
    loop.end = parse_index(tokens_, names_);
    loop.variable = scope_.declare(name, loop.end.range().max).name;
    loop.body = block(indent);
    return loop;
  }

  If branch(int indent) {
    If branch{parse_predicate(tokens_, names_)};
    branch.then = block(indent);
    TokenReader ahead = tokens_;
    ahead.begin_statement();
    if (tokens_.next_indent() == indent && ahead.at("else")) {
      begin_line();
      tokens_.take();
      branch.otherwise = block(indent);
    }
    return branch;
  }

  void check_writable(BufferId id) const {
    if (kernel_.buffers[id].scope != Scope::input) return;
    throw InputError("{} is only read; declare it with out", quote(kernel_.buffers[id].name));
  }

  Sort sort() {
    Sort sort{.line = tokens_.line()};
    sort.order = scope_.take_buffer(tokens_);
    tokens_.expect("by");
    sort.keys = scope_.take_buffer(tokens_);
    sort.descending = tokens_.accept("descending");
    const Buffer& order = kernel_.buffers[sort.order];
    const Buffer& keys = kernel_.buffers[sort.keys];
    check_writable(sort.order);
    if (order.type != DType::i64 || order.shape.size() != 1 || sort.order == sort.keys ||
        keys.shape.size() != 1 || !(keys.shape[0] - order.shape[0]).never_negative()) {
      throw InputError(
          "sort takes two one-dimensional buffers, the first of i64 and no longer than the second");
    }
    return sort;
  }

  Expr element() {
    Expr element = parse_element(tokens_, names_);
    if (!element->is_load()) throw InputError("this element's guard never holds; remove it");
    return element;
  }

  TileAxes tile_axes() {
    TileAxes axes;
    tokens_.take_list("(", ")", [&] {
      TileAxis& own = axes.emplace_back(TileAxis{axis()});
      if (tokens_.accept("unrolled")) {
        own.mode = Mode::unrolled;
      } else if (tokens_.accept("vector")) {
        own.mode = Mode::vector;
      } else if (tokens_.accept("spread")) {
        own.mode = Mode::spread;
      } else if (tokens_.accept("dot")) {
        own.mode = Mode::dot;
      }
      if (own.mode == Mode::unrolled || own.mode == Mode::dot) fixed_dims({own.axis.extent});
    });
    return axes;
  }

  Reducer reducer() {
    const std::optional<Reducer> found = parse_reducer(tokens_.peek().text);
    if (!found || finds_position(*found)) tokens_.unexpected("sum, product, min or max");
    tokens_.take();
    return *found;
  }

  Operation operation(std::string_view verb) {
    tokens_.allow_continuation();
    Operation operation{.line = tokens_.line()};
    if (verb == "reduce") operation.reducer = reducer();
    if (verb == "mma") operation.reducer = Reducer::sum;
    operation.axes = tile_axes();
    if (operation.reducer) {
      tokens_.expect("over");
      operation.reduce_axes = tile_axes();
    }
    if (tokens_.accept("where")) operation.domain = parse_predicate(tokens_, names_);
    tokens_.expect(":");
    operation.target = element();
    check_writable(operation.target->source);
    if (!operation.target->guard.always()) {
      throw InputError("a target has no guard; move the condition to 'where'");
    }
    if (!operation.reducer) {
      tokens_.expect("=");
    } else if (!tokens_.accept("<") || !tokens_.accept("-")) {
      tokens_.unexpected("'<-'");
    }
    operation.value = parse_expr(tokens_, names_, operation.target.type());
    while (tokens_.accept("prefetch")) operation.prefetches.push_back(element());
    check_form(verb, operation);
    while (tokens_.accept("assert")) parse_assertions(tokens_, scope_, kernel_, operation);
    return operation;
  }

  TokenReader tokens_;
  Kernel kernel_;
  NameScope scope_;
  const Names& names_ = scope_.names();
  bool in_helper_ = false;
  int64_t helper_bytes_ = 0;
  int depth_ = 0;
};

}  // namespace

Kernel parse_kernel(std::string_view text, const Path& origin, int64_t lanes) {
  Parser parser(text, lanes);
  try {
    return parser.parse();
  } catch (const InputError& error) {
    const auto* placed = dynamic_cast<const PlacedError*>(&error);
    const char* place =
        placed != nullptr && placed->place() != nullptr ? placed->place() : parser.place();
    throw InputError("{}", message_with_caret(origin.string(), text, place, error.what()));
  }
}

std::string read_kernel_text(const Path& file) {
  const MappedFile mapped = map_file(file);
  if (mapped.size > syntax::kMaxTextBytes) {
    throw InputError("{} is over {} MiB, which is the limit for a kernel", quote(file.string()),
                     syntax::kMaxTextBytes >> 20);
  }
  return std::string(mapped.text());
}

}  // namespace sunward::tile
