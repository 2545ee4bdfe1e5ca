#include "sunward/systems/tables/operators/collect.h"

#include "sunward/systems/tables/data/arrow_writer.h"

namespace sunward::tables {
namespace {

/// A thread's chunks, each with its morsel.
using MorselChunks = std::vector<std::pair<int64_t, Chunk>>;

template <class Share>
std::vector<Chunk> in_order_of_morsels(std::vector<Share>& shares) {
  std::vector<std::pair<int64_t, Chunk*>> all;
  for (Share& share : shares)
    for (auto& [morsel, chunk] : share.chunks) all.emplace_back(morsel, &chunk);
  std::sort(all.begin(), all.end());  // One morsel's chunks lie in order, in one vector.
  std::vector<Chunk> chunks;
  for (const auto& [morsel, chunk] : all) chunks.push_back(std::move(*chunk));
  return chunks;
}

class Collector : public Step {
 public:
  Collector(Context& context, std::vector<bool> needed, Operator& own, int64_t enough)
      : Step(own), needed_(std::move(needed)), enough_(enough) {
    for (int i = 0; i < context.threads(); ++i)
      shares_.push_back({std::make_shared<Arena>(context.budget())});
  }

  void push(const Batch& batch, Worker& worker) override {
    Share& own = shares_[worker.index];
    const int64_t n = batch.size();
    Chunk piece{n, std::vector<Column>(needed_.size())};
    for (int i = 0; i < batch.width(); ++i) {
      if (!needed_[i]) continue;
      const Vector& vector = batch[i];
      const int64_t bytes = n * width_of(vector.lane);
      piece.columns[i] = Column::of(
          {vector.lane, std::memcpy(own.arena->allocate(bytes), vector.data, bytes),
           vector.valid ? static_cast<Mask>(std::memcpy(own.arena->allocate(n), vector.valid, n))
                        : nullptr});
      worker.bytes += bytes;
    }
    own.chunks.emplace_back(worker.morsel, std::move(piece));
    own.morsel_rows += n;
    worker.has_enough = own.morsel_rows >= enough_;
  }

  void end_morsel(Worker& worker) override {
    rows_ += std::exchange(shares_[worker.index].morsel_rows, 0);
  }

  Table run(Pipeline& pipeline) {
    // Morsels start in order, so those that have not are all later than those that filled it.
    pipeline.run(*this, [&] { return rows_ >= enough_; });
    Table table{pipeline.types(), in_order_of_morsels(shares_)};
    for (const Share& share : shares_) table.owners.push_back(share.arena);
    return table;
  }

 private:
  struct alignas(64) Share {
    std::shared_ptr<Arena> arena;
    MorselChunks chunks;
    int64_t morsel_rows = 0;
  };

  std::vector<bool> needed_;
  int64_t enough_;
  std::vector<Share> shares_;
  std::atomic<int64_t> rows_ = 0;
};

/// Whether both are shared from the same arrays, in which one follows the other.
bool continues(const Chunk& first, const Chunk& second) {
  return std::ranges::equal(first.columns, second.columns, [&](const Column& a, const Column& b) {
    return a.owner && a.owner == b.owner && a.data == b.data && a.offset + first.rows == b.offset;
  });
}

class ArrowCollector : public Step {
 public:
  ArrowCollector(const Pipeline& pipeline, Operator& own, bool shares_runs) : Step(own) {
    for (int i = 0; i < pipeline.context().threads(); ++i)
      shares_.push_back({ArrowWriter(pipeline.types(), pipeline.context().budget(), shares_runs)});
  }

  void push(const Batch& batch, Worker& worker) override {
    ArrowWriter& writer = shares_[worker.index].writer;
    if (!writer.can_append(batch)) end_morsel(worker);
    const int64_t written = writer.append(batch);
    worker.bytes += written;
  }

  void end_morsel(Worker& worker) override {
    Share& own = shares_[worker.index];
    if (own.writer.rows() > 0)
      own.chunks.emplace_back(worker.morsel, own.writer.close(worker.scratch));
  }

  Table run(Pipeline& pipeline) {
    pipeline.run(*this);
    Table table{pipeline.types()};
    for (Chunk& chunk : in_order_of_morsels(shares_)) {
      if (!table.chunks.empty() && continues(table.chunks.back(), chunk)) {
        table.chunks.back().rows += chunk.rows;
      } else {
        table.chunks.push_back(std::move(chunk));
      }
    }
    for (const Share& share : shares_)
      std::ranges::copy(share.writer.owners(), std::back_inserter(table.owners));
    return table;
  }

 private:
  struct alignas(64) Share {
    ArrowWriter writer;
    MorselChunks chunks;
  };

  std::vector<Share> shares_;
};

/// Rows of a chunk, and where they go in the whole table.
struct Part {
  const Chunk* chunk;
  int64_t first;
  int64_t rows;
  int64_t place;
};

std::vector<Part> parts_of(const Table& table) {
  std::vector<Part> parts;
  int64_t place = 0;
  for (const Chunk& chunk : table.chunks)
    for (int64_t first = 0; first < chunk.rows; first += kBatchRows, place += parts.back().rows)
      parts.push_back({&chunk, first, std::min(kBatchRows, chunk.rows - first), place});
  return parts;
}

/// Copies a column into one vector in `lane`, or starts again if a value turns out wider.
Column join_parts(const Table& table, const std::vector<Part>& parts, size_t column, Lane lane,
                  Context& context, Operator& charged, Table& result) {
  constexpr int64_t kPartsInTask = 16;
  const int64_t rows = std::max<int64_t>(result.chunks[0].rows, 1);
  const int64_t width = width_of(lane);
  const bool has_nulls = std::ranges::any_of(
      table.chunks, [&](const Chunk& chunk) { return chunk.columns[column].may_have_nulls(); });
  const auto buffer = std::make_shared<Buffer>(context.budget(), rows * (width + has_nulls));
  std::memset(buffer->data(), 0, width);
  uint8_t* valid = has_nulls ? reinterpret_cast<uint8_t*>(buffer->data()) + rows * width : nullptr;
  std::atomic<bool> is_too_narrow = false;
  context.run(
      charged, (std::ssize(parts) + kPartsInTask - 1) / kPartsInTask,
      [&](int64_t task, Worker& worker) {
        for (int64_t i = task * kPartsInTask;
             i < std::min(std::ssize(parts), (task + 1) * kPartsInTask) && !is_too_narrow; ++i) {
          const Arena::Scope scope(worker.scratch);
          const Part& part = parts[i];
          Vector vector =
              part.chunk->columns[column].read(part.first, nullptr, part.rows, worker.scratch);
          if (lane == Lane::wide) vector = widened(vector, part.rows, worker.scratch);
          if (vector.lane != lane) {
            is_too_narrow = true;
            return;
          }
          std::memcpy(buffer->data() + part.place * width, vector.data, part.rows * width);
          if (valid)
            std::memcpy(valid + part.place,
                        vector.valid ? vector.valid : filled_mask(true, part.rows, worker.scratch),
                        part.rows);
          worker.bytes += 2 * part.rows * width;
        }
      });
  if (is_too_narrow) return join_parts(table, parts, column, Lane::wide, context, charged, result);
  result.owners.push_back(buffer);
  return Column::of({lane, buffer->data(), valid});
}

}  // namespace

Table collect(Pipeline& pipeline, const std::vector<bool>& needed, Operator& charged,
              int64_t enough) {
  if (const Table* table = pipeline.as_table()) {
    charged.report.rows_in += table->rows();
    return *table;
  }
  return Collector(pipeline.context(), needed, charged, enough).run(pipeline);
}

Table collect_contiguous(Pipeline& pipeline, const std::vector<bool>& needed, Operator& charged) {
  Table table = collect(pipeline, needed, charged, kNoRow);
  check_row_count(table.rows());
  if (table.chunks.size() == 1 && table.rows() > 0) return table;
  return copy_contiguous(table, needed, pipeline.context(), charged);
}

Table copy_contiguous(const Table& table, const std::vector<bool>& needed, Context& context,
                      Operator& charged) {
  const std::vector<Part> parts = parts_of(table);
  Table result{table.types, {Chunk{table.rows()}}};
  for (size_t i = 0; i < needed.size(); ++i)
    result.chunks[0].columns.push_back(
        needed[i] ? join_parts(table, parts, i, lane_of(table.types[i]), context, charged, result)
                  : Column{});
  return result;
}

Table collect_arrow(Pipeline& pipeline, Operator& charged, bool shares_runs) {
  return ArrowCollector(pipeline, charged, shares_runs).run(pipeline);
}

}  // namespace sunward::tables
