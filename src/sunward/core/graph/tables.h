#pragma once

#include <map>

#include "sunward/core/graph/graph.h"

// Integers from data, as indices. A table is a tensor of i32 or i64 with a declared range. Any
// index may read it, in an address, a guard or a reduction's domain:
//
//     input lengths: i32[8] in 0..4096
//     y: f32[b < 8] = sum(k < 4096) x[b, k] where k < lengths[b]

namespace sunward {

IndexTable table_of(TensorId id);
TensorId tensor_of(const IndexTable& table);

/// tensor[indices], as an index. Throws InputError unless the tensor has a range.
Index lookup(const Graph& graph, TensorId id, const Indices& indices);
/// The distinct lookups at any depth, inner ones first.
Indices lookups_in(const Indices& indices);

/// What a call that gives the table a value outside its range fails with.
std::string range_message(const Graph& graph, TensorId id);
/// An entry that gives lookups these values of the table. Throws InputError for one outside.
Substitution::value_type known_table(const Graph& graph, TensorId id, Dims values);

bool has_unknown_tables(const Graph& graph);
/// A graph without size symbols, whose lookups know their values: for counting its work. A table
/// that `inputs`, by name, do not decide has its declared example.
Graph with_known_tables(Graph graph, const std::map<std::string, Array>& inputs = {});

/// The values of an axis that a predicate allows, from `begin` to below `end`.
struct LiveSpan {
  Index begin;
  Index end;
};

/// Nothing unless each condition is a plain limit of the axis, or free of it.
std::optional<LiveSpan> span_of(const Axis& axis, const Predicate& predicate);

}  // namespace sunward
