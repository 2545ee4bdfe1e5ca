#pragma once

#include <optional>

#include "sunward/core/graph/graph.h"

// Weights that change from call to call, as in training, cannot be packed when compiling.

namespace sunward {

/// Where the rows have a range, tasks are planned for this many times the fewest.
constexpr int64_t kUsualBatch = 8;

/// Whether it is a product whose rows all meet one large matrix that is not constant. Each task
/// copies what it reads of that, so a task needs many rows.
bool has_variable_weights(const Graph& graph, const Node& node);

/// If the node has the form that ops::convolution gives it: its load of the weights.
std::optional<Expr> convolution_weights(const Node& node);

/// Whether it is such a sum that counts only under a flag, as `isolate_hidden_terms` leaves beside
/// a padded convolution. It seldom runs, but always stores, and so should be laid out as that is.
bool is_flagged_convolution(const Node& node);

/// The dimension of those weights that the convolution's vectors run along.
size_t output_channel_dim(const Node& convolution);

/// Gives each convolution a copy of weights that are an input, unless its output channels lie side
/// by side there. The copy's layout puts them so, once in a call instead of once in each task.
Graph copy_variable_weights(Graph graph);

}  // namespace sunward
