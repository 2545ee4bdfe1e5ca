#include "sunward/core/graph/ops/ragged.h"

#include <cfloat>
#include <cmath>

#include "sunward/core/graph/ops/formulas.h"
#include "sunward/core/graph/ops/indexing.h"
#include "sunward/core/graph/ops/reductions.h"
#include "sunward/core/graph/ops/views.h"
#include "sunward/error.h"

namespace sunward::ops {
namespace {

Expr as_f32(const Builder& b, TensorId x, const Indices& at) {
  return cast(b.at(x, at), DType::f32);
}

Expr finite_top(const Expr& top) { return apply(Op::max, top, like(top, -FLT_MAX)); }

class PagedBuilder {
 public:
  PagedBuilder(Builder& b, TensorId query, const PagedCache& cache, const RaggedBatch& batch,
               const PagedOptions& options)
      : b_(b),
        query_(query),
        cache_(cache),
        batch_(batch),
        options_(options),
        queries_(expect_rank(b, kName, query, 3)),
        keys_(expect_rank(b, kName, cache.keys, 4)),
        values_(expect_rank(b, kName, cache.values, 4)),
        pages_(expect_rank(b, kName, batch.pages, 2)[1].value()) {
    expect_shape(b, kName, "keys", keys_, replaced(keys_, 2, queries_[2]));
    expect_shape(b, kName, "values", values_, {keys_[0], keys_[1], keys_[3], values_[3]});
    for (const auto& table : {batch.sequences, std::optional(batch.positions), batch.starts}) {
      if (table) expect_shape(b, kName, "a number for each token", b.shape(*table), {queries_[0]});
    }
    if (!batch.sequences && b.shape(batch.pages)[0] != 1)
      expect_shape(b, kName, "pages for each token", b.shape(batch.pages), {queries_[0], pages_});
    if (keys_[1] == 0 || queries_[1] % keys_[1] != 0) {
      throw InputError(
          "paged attention expects key heads that divide the query heads, found {} for {}",
          text_of(b, keys_), text_of(b, queries_));
    }
    if (options.parts < 1 || pages_ % options.parts != 0 || options.window.value_or(1) < 1) {
      throw InputError(
          "paged attention expects parts that divide its {} pages, and a window of 1 or more",
          pages_);
    }
    const Range positions = b.lookup(batch.positions, {0}).range();
    // A window may look back into pages that lie before the token's own.
    if (positions.min < 0 ||
        positions.max >= (pages_ * keys_[3]).value() + options.window.value_or(0)) {
      throw InputError(
          "paged attention expects positions from 0 to below the {} that its pages hold",
          (pages_ * keys_[3]).value());
    }
  }

  /// Its third dimension goes by the part.
  PartialAttention attend_to_parts() {
    if (batch_.sequences)
      require_below(*batch_.sequences, b_.shape(batch_.pages)[0], "a sequence has no row of pages");
    require_below(batch_.pages, keys_[0], "a page lies outside the pool");
    const TensorId scores = all_scores();
    const Shape rows{queries_[0], queries_[1], options_.parts};
    const auto over_keys = [&](Reducer reducer, const Shape& shape, const auto& term) {
      return b_.reduce(
          reducer, shape, {part_length()}, [&](const Indices& at, const Indices& over) {
            const Index key = (at[2] * part_length()) + over[0];
            return Builder::Term{term(at, key, logit(b_.at(scores, {at[0], at[1], key}))),
                                 in_reach(at[0], key)};
          });
    };
    PartialAttention partial;
    partial.top = over_keys(Reducer::max, rows, [](auto&, auto&, const Expr& own) { return own; });
    const auto weight = [&](const Indices& at, const Index& /*key*/, const Expr& own) {
      return apply(Op::exp, own - finite_top(b_.at(partial.top, part(at, 0, 3))));
    };
    partial.total = over_keys(Reducer::sum, rows, weight);
    partial.mixed =
        over_keys(Reducer::sum, joined(rows, {values_[3]}),
                  [&](const Indices& at, const Index& key, const Expr& own) {
                    return weight(at, key, own) *
                           as_f32(b_, cache_.values,
                                  {page_of(at[0], key), key_head(at[1]), key % keys_[3], at[3]});
                  });
    return partial;
  }

 private:
  static constexpr std::string_view kName = "paged attention";

  Size part_length() const { return pages_ / options_.parts * keys_[3]; }
  Index key_head(const Index& head) const { return head / (queries_[1] / keys_[1]); }
  Index page_of(const Index& token, const Index& key) const {
    const Size rows = b_.shape(batch_.pages)[0];
    Index sequence = rows == 1 ? Index(0) : token;
    if (batch_.sequences) sequence = min(b_.lookup(*batch_.sequences, {token}), rows - 1);
    return min(b_.lookup(batch_.pages, {sequence, key / keys_[3]}), keys_[0] - 1);
  }

  /// A table's range is fixed, and the size of what it selects from need not be.
  void require_below(TensorId table, const Size& count, const std::string& message) {
    const Shape shape = b_.shape(table);
    if (b_.lookup(table, Indices(shape.size())).range().max < count.range().min) return;
    b_.require(b_.map(shape,
                      [&](const Indices& at) {
                        return apply(Op::less, b_.at(table, at), number(b_.type(table), count));
                      }),
               message);
  }

  Predicate in_reach(const Index& token, const Index& key) const {
    const Index behind = b_.lookup(batch_.positions, {token}) - key;
    Predicate sees = Predicate::at_least(behind, 0);
    if (batch_.starts) sees = sees & Predicate::at_least(key, b_.lookup(*batch_.starts, {token}));
    return options_.window ? sees & Predicate::below(behind, *options_.window) : sees;
  }

  TensorId all_scores() {
    return b_.reduce(
        Reducer::sum, replaced(queries_, 2, pages_ * keys_[3]), {queries_[2]},
        [&](const Indices& at, const Indices& over) {
          const Indices key{page_of(at[0], at[2]), key_head(at[1]), over[0], at[2] % keys_[3]};
          return Builder::Term{
              as_f32(b_, query_, replaced(at, 2, over[0])) * as_f32(b_, cache_.keys, key),
              in_reach(at[0], at[2])};
        });
  }

  Expr logit(const Expr& score) const {
    const double width = static_cast<double>(queries_[2].value());
    const Expr x = scaled(score, options_.scale.value_or(1 / std::sqrt(width)));
    if (options_.softcap <= 0) return x;
    return scaled(apply(Op::tanh, scaled(x, 1 / options_.softcap)), options_.softcap);
  }

  Builder& b_;
  TensorId query_;
  PagedCache cache_;
  RaggedBatch batch_;
  PagedOptions options_;
  Shape queries_;
  Shape keys_;
  Shape values_;
  int64_t pages_;  ///< Of a sequence.
};

/// What sums about one top are worth about a higher one.
Expr scale_below(const Expr& own, const Expr& highest) {
  return apply(Op::exp, finite_top(own) - finite_top(highest));
}

PartialAttention join_parts(Builder& b, const PartialAttention& parts) {
  const TensorId top = reduce_over(b, parts.top, Reducer::max, {{2}});
  const TensorId scales = binary(b, parts.top, top, scale_below);
  const auto sum = [&](TensorId x) {
    const Shape shape = b.shape(x);
    return b.reduce(Reducer::sum, replaced(shape, 2, 1), {shape[2]},
                    [&](const Indices& at, const Indices& over) {
                      const Indices own = replaced(at, 2, over[0]);
                      return Builder::Term{b.at(scales, part(own, 0, 3)) * b.at(x, own)};
                    });
  };
  const TensorId total = sum(parts.total);
  return {top, total, sum(parts.mixed)};
}

PartialAttention attend(Builder& b, TensorId query, const PagedCache& cache,
                        const RaggedBatch& batch, const PagedOptions& options) {
  const PartialAttention parts = PagedBuilder(b, query, cache, batch, options).attend_to_parts();
  return options.parts > 1 ? join_parts(b, parts) : parts;
}

/// `transposed` weights are [groups, n, k].
TensorId multiply_groups(Builder& b, TensorId x, TensorId weights, const RowGroups& groups,
                         bool transposed) {
  const Shape rows = expect_rank(b, "a grouped product", x, 2);
  const Shape all = expect_rank(b, "a grouped product", weights, 3);
  const Size count = b.shape(groups.ends)[0];
  const Size& columns = all[transposed ? 1 : 2];
  expect_shape(b, "a grouped product", "rows", rows, {b.shape(groups.of_row)[0], rows[1]});
  expect_shape(b, "a grouped product", "weights", all,
               transposed ? Shape{count, columns, rows[1]} : Shape{count, rows[1], columns});
  const TensorId sums = b.reduce(
      Reducer::sum, {rows[0], columns}, {rows[1]}, [&](const Indices& at, const Indices& over) {
        const Index group = b.lookup(groups.of_row, {at[0]});
        const Indices weight =
            transposed ? Indices{group, at[1], over[0]} : Indices{group, over[0], at[1]};
        return Builder::Term{as_f32(b, x, {at[0], over[0]}) * as_f32(b, weights, weight)};
      });
  return b.map({rows[0], columns}, [&](const Indices& at) {
    const Predicate has_group = Predicate::below(at[0], b.lookup(groups.ends, {count - 1}));
    return cast(select(test(has_group), b.at(sums, at), constant(DType::f32, 0.0)), b.type(x));
  });
}

}  // namespace

TensorId paged_attention(Builder& b, TensorId query, const PagedCache& cache,
                         const RaggedBatch& batch, const PagedOptions& options) {
  return finish_attention(b, attend(b, query, cache, batch, options), b.type(query));
}

PartialAttention continue_attention(Builder& b, const PartialAttention& earlier, TensorId query,
                                    const PagedCache& cache, const RaggedBatch& batch,
                                    const PagedOptions& options) {
  const PartialAttention own = attend(b, query, cache, batch, options);
  const TensorId top = binary(b, earlier.top, own.top, Op::max);
  const TensorId old_scale = binary(b, earlier.top, top, scale_below);
  const TensorId own_scale = binary(b, own.top, top, scale_below);
  const auto sum = [&](TensorId old, TensorId added) {
    return b.map(b.shape(old), [&](const Indices& at) {
      const Indices row = part(at, 0, 3);
      return (b.at(old_scale, row) * b.at(old, at)) + (b.at(own_scale, row) * b.at(added, at));
    });
  };
  const TensorId total = sum(earlier.total, own.total);
  return {top, total, sum(earlier.mixed, own.mixed)};
}

TensorId finish_attention(Builder& b, const PartialAttention& sums, DType type) {
  const Shape shape = b.shape(sums.mixed);
  return b.map({shape[0], shape[1], shape[3]}, [&](const Indices& at) {
    return cast(b.at(sums.mixed, {at[0], at[1], 0, at[2]}) / b.at(sums.total, {at[0], at[1], 0}),
                type);
  });
}

PagedCache write_pages(Builder& b, const PagedCache& cache, TensorId places, TensorId keys,
                       TensorId values, bool is_distinct) {
  const Size tokens = expect_rank(b, "writing pages", places, 1)[0];
  const auto write = [&](TensorId pool, TensorId updates, size_t slot_dim) {
    const Shape shape = expect_rank(b, "writing pages", pool, 4);
    expect_shape(b, "writing pages", "tokens", b.shape(updates),
                 {tokens, shape[1], shape[slot_dim == 3 ? 2 : 3]});
    const auto position = [&](const Indices& at) {
      // A lookup would be clamped, and a device would write there before anyone saw the status.
      const Expr place = cast(b.at(places, {at[0]}), DType::i64);
      const Expr slots = index_value(shape[slot_dim]);
      std::vector parts{place / slots, index_value(at[1]), index_value(at[2])};
      parts.insert(parts.begin() + static_cast<int64_t>(slot_dim), apply(Op::rem, place, slots));
      return parts;
    };
    return scatter(b, pool, cast_to(b, updates, b.type(pool)), std::nullopt, position, is_distinct);
  };
  const TensorId new_keys = write(cache.keys, keys, 3);
  return {new_keys, write(cache.values, values, 2)};
}

RowGroups group_rows(Builder& b, TensorId sizes, const Size& rows) {
  const Size count = expect_rank(b, "grouping rows", sizes, 1)[0];
  if (b.lookup(sizes, {0}).range().min < 0)
    throw InputError("grouping rows expects sizes whose range starts at 0 or more");
  const TensorId wide = cast_to(b, sizes, DType::i64);
  const TensorId sums = cumulative(b, wide, Reducer::sum, 0);
  b.require(b.map({},
                  [&](auto&) {
                    return apply(Op::less_equal, b.at(sums, {count - 1}), index_value(rows));
                  }),
            "the sizes of the groups add up to more than there are rows");
  // Only that requirement fails then, whose message says more than a range's would.
  const auto offsets = [&](const Builder::Element& element) {
    const TensorId id = b.map({count}, [&](const Indices& at) {
      return cast(apply(Op::min, element(at), index_value(rows)), DType::i32);
    });
    return b.declare_range(id, {{0, largest(rows)}, ValueRange::Example::ascending});
  };
  RowGroups groups;
  groups.starts = offsets([&](const Indices& at) { return b.at(sums, at) - b.at(wide, at); });
  groups.ends = offsets([&](const Indices& at) { return b.at(sums, at); });
  groups.of_row =
      b.reduce(Reducer::sum, {rows}, {count - 1}, [&](const Indices& at, const Indices& over) {
        return Builder::Term{cast(
            apply(Op::less_equal, b.at(groups.ends, over), number(DType::i32, at[0])), DType::i32)};
      });
  b.declare_range(groups.of_row, {{0, count.value() - 1}, ValueRange::Example::ascending});
  return groups;
}

TensorId grouped_product(Builder& b, TensorId x, TensorId weights, const RowGroups& groups) {
  return multiply_groups(b, x, weights, groups, /*transposed=*/false);
}

TensorId grouped_input_gradient(Builder& b, TensorId gradient, TensorId weights,
                                const RowGroups& groups) {
  return multiply_groups(b, gradient, weights, groups, /*transposed=*/true);
}

TensorId grouped_weight_gradient(Builder& b, TensorId x, TensorId gradient,
                                 const RowGroups& groups) {
  const Shape rows = expect_rank(b, "a grouped product", x, 2);
  const Shape columns = expect_rank(b, "a grouped product", gradient, 2);
  expect_shape(b, "a grouped product", "a gradient", columns, {rows[0], columns[1]});
  const Shape shape{b.shape(groups.ends)[0], rows[1], columns[1]};
  const TensorId sums =
      b.reduce(Reducer::sum, shape, {rows[0]}, [&](const Indices& at, const Indices& over) {
        return Builder::Term{as_f32(b, x, {over[0], at[1]}) * as_f32(b, gradient, {over[0], at[2]}),
                             Predicate::at_least(over[0], b.lookup(groups.starts, {at[0]})) &
                                 Predicate::below(over[0], b.lookup(groups.ends, {at[0]}))};
      });
  return cast_to(b, sums, b.type(x));
}

}  // namespace sunward::ops
