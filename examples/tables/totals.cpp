// Joins a million sales to their shops, and prints each region's takings. The tables cross as
// Arrow's C streams, which Arrow's own library, DuckDB or nanoarrow would usually provide.

#include <sunward/tables.h>

#include <cstdio>
#include <utility>

namespace {

using sunward::tables::Query;
using sunward::tables::Value;

/// One record batch of 64-bit integers. It owns the data, so it must outlive what reads it.
class Batch {
 public:
  explicit Batch(std::vector<std::pair<const char*, std::vector<int64_t>>> columns)
      : columns_(columns.size()) {
    for (size_t i = 0; i < columns.size(); ++i) {
      Column& own = columns_[i];
      own.values = std::move(columns[i].second);
      own.buffers[1] = own.values.data();
      own.field = {.format = "l", .name = columns[i].first, .release = forget};
      own.array = {.length = std::ssize(own.values),
                   .n_buffers = 2,
                   .buffers = own.buffers,
                   .release = forget};
      fields_.push_back(&own.field);
      arrays_.push_back(&own.array);
    }
  }

  Query scan() {
    ArrowArrayStream stream{get_schema, get_next, nullptr, forget, this};
    return Query::scan(&stream);
  }

 private:
  struct Column {
    std::vector<int64_t> values;
    const void* buffers[2];  ///< With no nulls, the first stays null.
    ArrowSchema field;
    ArrowArray array;
  };

  template <class T>
  static void forget(T* self) {
    self->release = nullptr;
  }

  static int get_schema(ArrowArrayStream* stream, ArrowSchema* out) {
    auto& fields = static_cast<Batch*>(stream->private_data)->fields_;
    *out = {.format = "+s",
            .n_children = std::ssize(fields),
            .children = fields.data(),
            .release = forget};
    return 0;
  }

  static int get_next(ArrowArrayStream* stream, ArrowArray* out) {
    Batch& self = *static_cast<Batch*>(stream->private_data);
    *out = {.length = self.arrays_[0]->length,
            .n_buffers = 1,
            .n_children = std::ssize(self.arrays_),
            .buffers = self.columns_[0].buffers,
            .children = self.arrays_.data(),
            .release = forget};
    if (std::exchange(self.is_read_, true)) out->release = nullptr;  // The stream's end.
    return 0;
  }

  std::vector<Column> columns_;
  std::vector<ArrowSchema*> fields_;
  std::vector<ArrowArray*> arrays_;
  bool is_read_ = false;
};

void print_and_release(ArrowArrayStream& stream) {
  for (ArrowArray batch; stream.get_next(&stream, &batch) == 0 && batch.release;
       batch.release(&batch)) {
    const auto at = [&](int column, int64_t row) {
      const ArrowArray& own = *batch.children[column];
      return static_cast<const int64_t*>(own.buffers[1])[own.offset + row];
    };
    for (int64_t row = 0; row < batch.length; ++row)
      std::printf("region %ld: %ld\n", at(0, row), at(1, row));
  }
  stream.release(&stream);
}

}  // namespace

int main() try {
  std::vector<int64_t> shop, count;
  for (int64_t i = 0; i < 1'000'000; ++i) {
    shop.push_back(i % 4);
    count.push_back(i % 10);
  }
  Batch sales({{"shop", shop}, {"count", count}});
  Batch shops({{"id", {0, 1, 2}}, {"region", {7, 9, 7}}, {"price", {100, 250, 30}}});

  const Query takings =
      sales.scan()
          .filter(Value::call("greater", "b", {"count", Value::literal(2, "l")}))
          .join(shops.scan(), {{"shop", "id"}})
          .group_by({"region"},
                    {{"cents", "sum", Value::call("multiply", "l", {"count", "price"})}})
          .sort({{.column = "cents", .is_descending = true}});

  sunward::Pool pool;
  ArrowArrayStream result;
  for (const auto& step : takings.run(pool, &result))
    if (!step.variant.empty()) std::printf("%s: %s\n", step.name.c_str(), step.variant.c_str());
  print_and_release(result);
} catch (const sunward::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
