#include <cerrno>

#include "sunward/systems/tables/data/arrow.h"

namespace sunward::tables {
namespace {

/// What a stream, and everything that it has handed out, shares.
struct Exported {
  Table table;
  std::vector<std::string> names;
};

struct StreamState {
  std::shared_ptr<const Exported> shared;
  size_t next = 0;
};

/// The private data of an ArrowSchema or an ArrowArray. A consumer may move a child out and keep it
/// longer than its parent, so each has its own.
template <class T>
struct Holder {
  static Holder& attach(T* out, std::shared_ptr<const Exported> shared, size_t children) {
    auto* holder = new Holder{std::move(shared), std::vector<T>(children)};
    for (T& child : holder->children) holder->pointers.push_back(&child);
    *out = {};
    out->n_children = static_cast<int64_t>(children);
    out->children = holder->pointers.data();
    out->private_data = holder;
    out->release = [](T* self) {
      auto* own = static_cast<Holder*>(self->private_data);
      for (T& child : own->children)
        if (child.release) child.release(&child);
      delete own;
      self->release = nullptr;
    };
    return *holder;
  }

  std::shared_ptr<const Exported> shared;
  std::vector<T> children;
  std::vector<T*> pointers;
  std::vector<const void*> buffers;
};

void export_schema(const std::shared_ptr<const Exported>& shared, ArrowSchema* out) {
  auto& holder = Holder<ArrowSchema>::attach(out, shared, shared->names.size());
  out->format = "+s";
  out->name = "";
  for (size_t i = 0; i < shared->names.size(); ++i) {
    ArrowSchema& child = holder.children[i];
    Holder<ArrowSchema>::attach(&child, shared, 0);
    child.format = shared->table.types[i].format.c_str();
    child.name = shared->names[i].c_str();
    child.flags = ARROW_FLAG_NULLABLE;
  }
}

void export_column(const std::shared_ptr<const Exported>& shared, const Column& column,
                   int64_t rows, ArrowArray* out) {
  std::vector<const void*>& buffers = Holder<ArrowArray>::attach(out, shared, 0).buffers;
  buffers = {column.validity, column.data};
  if (column.id == TypeId::text) {
    static constexpr int64_t kNoSizes[1] = {};
    if (column.strings)
      buffers.insert(buffers.end(), column.strings->starts.begin(), column.strings->starts.end());
    buffers.push_back(column.strings ? column.strings->sizes : kNoSizes);
  }
  out->length = rows;
  out->offset = column.offset;
  out->null_count = column.validity ? -1 : 0;
  out->n_buffers = std::ssize(buffers);
  out->buffers = buffers.data();
}

void export_next(StreamState& state, ArrowArray* out) {
  *out = {};
  if (state.next == state.shared->table.chunks.size()) return;
  const Chunk& chunk = state.shared->table.chunks[state.next++];
  auto& holder = Holder<ArrowArray>::attach(out, state.shared, chunk.columns.size());
  holder.buffers = {nullptr};
  out->length = chunk.rows;
  out->n_buffers = 1;
  out->buffers = holder.buffers.data();
  for (size_t i = 0; i < chunk.columns.size(); ++i)
    export_column(state.shared, chunk.columns[i], chunk.rows, &holder.children[i]);
}

template <class Work>
int status_of(Work work) {
  try {
    work();
    return 0;
  } catch (const std::bad_alloc&) {
    return ENOMEM;
  }
}

StreamState& state_of(ArrowArrayStream* stream) {
  return *static_cast<StreamState*>(stream->private_data);
}

}  // namespace

void export_table(Table table, std::vector<std::string> names, ArrowArrayStream* out) {
  if (names.size() != table.types.size())
    throw InputError("{} names were given for {} columns", names.size(), table.types.size());
  out->private_data =
      new StreamState{std::make_shared<Exported>(Exported{std::move(table), std::move(names)})};
  out->get_schema = [](ArrowArrayStream* self, ArrowSchema* schema) {
    return status_of([&] { export_schema(state_of(self).shared, schema); });
  };
  out->get_next = [](ArrowArrayStream* self, ArrowArray* array) {
    return status_of([&] { export_next(state_of(self), array); });
  };
  out->get_last_error = [](ArrowArrayStream*) { return "out of memory"; };
  out->release = [](ArrowArrayStream* self) {
    delete &state_of(self);
    self->release = nullptr;
  };
}

}  // namespace sunward::tables
