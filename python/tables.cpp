#include "tables.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "sunward/analysis/measure/host_machine.h"
#include "sunward/app/report/query_report.h"
#include "sunward/systems/tables/cuda/execute.h"
#include "sunward/systems/tables/data/arrow.h"
#include "sunward/systems/tables/execute.h"

// Types cross as Arrow's formats, and tables as its streams.

namespace sunward::python {
namespace {

namespace nb = nanobind;

constexpr const char* kStreamCapsule = "arrow_array_stream";

/// Those of tables::OperatorReport.
using ReportedOperator = std::tuple<std::string, std::string, std::string, std::string, int64_t,
                                    int64_t, int64_t, int64_t, double, bool>;
/// Of a column's values on a GPU, and of its bytes of validity or else 0.
using Addresses = std::tuple<uintptr_t, uintptr_t>;

struct TableExpression {
  tables::ExpressionPtr node;
};
struct TablePlan {
  tables::Plan node;
};
struct TableThreads {
  std::unique_ptr<Pool> pool;
};
struct TableResult {
  tables::Result result;
  std::vector<std::string> names;
};

template <class Handle>
auto nodes_of(const std::vector<Handle>& handles) {
  std::vector<decltype(Handle::node)> nodes;
  nodes.reserve(handles.size());
  for (const Handle& handle : handles) nodes.push_back(handle.node);
  return nodes;
}

tables::Scalar scalar_of(nb::handle value) {
  if (value.is_none()) return {};
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (nb::isinstance<nb::str>(value)) return nb::cast<std::string>(value);
  if (int64_t narrow = 0; nb::try_cast(value, narrow)) return tables::Wide{narrow};
  const auto high = nb::cast<int64_t>(value >> nb::int_(64));
  return tables::Wide{high} << 64 | PyLong_AsUnsignedLongLongMask(value.ptr());
}

TableExpression call_function(const std::string& function, const std::string& format,
                              const std::vector<TableExpression>& arguments,
                              const nb::tuple& constants) {
  std::vector<tables::Scalar> scalars;
  for (const nb::handle constant : constants) scalars.push_back(scalar_of(constant));
  return {tables::call(function, tables::Type(format), nodes_of(arguments), std::move(scalars))};
}

/// Each source has `__arrow_c_stream__`. With none, the table has `rows` and no columns.
TablePlan scan_streams(const nb::list& sources, int64_t rows, const std::string& label) {
  std::vector<tables::Table> parts;
  for (const nb::handle source : sources) {
    const nb::object capsule = source.attr("__arrow_c_stream__")();
    auto* stream =
        static_cast<ArrowArrayStream*>(PyCapsule_GetPointer(capsule.ptr(), kStreamCapsule));
    if (!stream) throw nb::python_error();
    parts.push_back(tables::import_table(stream));
  }
  tables::Table table = tables::side_by_side(parts);
  if (parts.empty() && rows > 0) table.chunks.push_back({rows});
  return {tables::scan(std::move(table), label)};
}

TablePlan join_plans(const TablePlan& left, const TablePlan& right, int type,
                     const std::vector<int>& left_keys, const std::vector<int>& right_keys,
                     const std::optional<TableExpression>& predicate, bool nulls_equal,
                     bool keeps_order, const std::string& label) {
  return {tables::join(left.node, right.node,
                       {static_cast<tables::JoinType>(type), left_keys, right_keys,
                        predicate ? predicate->node : nullptr, nulls_equal, keeps_order},
                       label)};
}

TablePlan group_plan(
    const TablePlan& input, const std::vector<TableExpression>& keys,
    const std::vector<std::tuple<std::string, std::optional<TableExpression>, double>>& fields,
    bool keeps_order, const std::string& label) {
  std::vector<tables::Aggregate> aggregates;
  for (const auto& [function, argument, parameter] : fields)
    aggregates.push_back({function, argument ? argument->node : nullptr, parameter});
  return {tables::group_by(input.node, nodes_of(keys), aggregates, keeps_order, label)};
}

TablePlan sort_plan(const TablePlan& input, const std::vector<std::tuple<int, bool, bool>>& keys,
                    int64_t limit, const std::string& label) {
  tables::Sort how{.limit = limit};
  for (const auto& [column, descends, nulls_last] : keys)
    how.keys.push_back({column, descends, nulls_last});
  return {tables::sort(input.node, how, label)};
}

[[noreturn]] void raise_table_error(const char* type, const std::exception& error) {
  PyErr_SetString(nb::module_::import_("sunward._tables.errors").attr(type).ptr(), error.what());
  throw nb::python_error();
}

/// An exception from a signal's handler, such as KeyboardInterrupt, ends the query.
TableResult execute_plan(const TablePlan& plan, const std::vector<std::string>& names,
                         const TableThreads& threads, int64_t memory_limit,
                         const std::string& spill_folder, const std::string& join,
                         const std::string& group_by, tables::gpu::Device* gpu, bool may_use_cpu,
                         const std::string& payloads, const std::string& sort,
                         const std::string& expressions) {
  const auto has_signal = [] {
    const nb::gil_scoped_acquire gil;
    return PyErr_CheckSignals() != 0;
  };
  TableResult done{.names = names};
  try {
    const nb::gil_scoped_release released;
    const tables::Options options{memory_limit, spill_folder, join,        group_by,
                                  payloads,     sort,         expressions, has_signal};
    done.result = gpu ? tables::gpu::execute(plan.node, *gpu, *threads.pool, options, may_use_cpu)
                      : tables::execute(plan.node, *threads.pool, options);
  } catch (const tables::gpu::Lack& lack) {
    raise_table_error("UnsupportedError", Error("Sunward's CUDA operators lack: {}", lack.what()));
  } catch (const tables::ValueError& error) {
    raise_table_error("BadValueError", error);
  } catch (const tables::MemoryLimitError& error) {
    raise_table_error("MemoryLimitError", error);
  } catch (const Interrupted&) {
    throw nb::python_error();
  }
  return done;
}

nb::capsule stream_of(const TableResult& self, nb::handle /*requested_schema*/) {
  auto stream = std::make_unique<ArrowArrayStream>();
  tables::export_table(self.result.table, self.names, stream.get());
  return {stream.release(), kStreamCapsule, [](void* pointer) noexcept {
            const std::unique_ptr<ArrowArrayStream> own(static_cast<ArrowArrayStream*>(pointer));
            if (own->release) own->release(own.get());
          }};
}

/// Each input is a scan, with the rows and the columns that stand in for its table.
tables::gpu::Computed compute_on(
    tables::gpu::Device& gpu, const TablePlan& plan,
    const std::vector<std::tuple<TablePlan, int64_t, std::vector<Addresses>>>& inputs,
    const std::string& join, const std::string& group_by) {
  const auto borrowed = [](uintptr_t address) {
    return tables::gpu::Memory(tables::gpu::Memory(), reinterpret_cast<std::byte*>(address));
  };
  std::map<tables::Plan, tables::gpu::Frame> frames;
  for (const auto& [scan, rows, columns] : inputs) {
    tables::gpu::Frame& frame = frames[scan.node] = {rows};
    for (const auto& [values, valid] : columns)
      frame.columns.push_back({borrowed(values), borrowed(valid)});
  }
  return tables::gpu::compute(plan.node, frames, gpu, {.join = join, .group_by = group_by});
}

std::vector<Addresses> addresses_of(const tables::gpu::Computed& self) {
  std::vector<Addresses> all;
  for (const auto& [values, valid] : self.frame.columns)
    all.emplace_back(reinterpret_cast<uintptr_t>(values.get()),
                     reinterpret_cast<uintptr_t>(valid.get()));
  return all;
}

std::vector<ReportedOperator> as_tuples(const std::vector<tables::OperatorReport>& operators) {
  std::vector<ReportedOperator> all;
  for (const auto& [name, label, variant, statistics, rows_in, rows_out, bytes, table_bytes,
                    seconds, is_on_gpu] : operators)
    all.emplace_back(name, label, variant, statistics, rows_in, rows_out, bytes, table_bytes,
                     seconds, is_on_gpu);
  return all;
}

std::string query_report(const std::string& form, int threads, double seconds, int64_t rows,
                         int64_t peak_bytes, int64_t spilled_bytes,
                         const std::vector<ReportedOperator>& operators,
                         const std::vector<std::string>& lacks, const std::string& gpu,
                         double gpu_bytes_per_second, const std::vector<std::string>& on_cpu) {
  QueryReport report{host_machine(threads), seconds, rows,  peak_bytes,
                     spilled_bytes,         {},      lacks, gpu,
                     gpu_bytes_per_second,  on_cpu};
  for (const auto& [name, label, variant, statistics, rows_in, rows_out, bytes, table_bytes,
                    own_seconds, is_on_gpu] : operators)
    report.operators.push_back({name, label, variant, statistics, rows_in, rows_out, bytes,
                                table_bytes, own_seconds, is_on_gpu});
  return form == "json"   ? json_text(report)
         : form == "html" ? html_text(page_of(report))
                          : terminal_text(report);
}

void bind_plans(nb::module_& module) {
  const nb::arg any;
  nb::class_<TablePlan>(module, "TablePlan")
      .def_static("scan", scan_streams)
      .def_static("empty",
                  [](const std::vector<std::string>& formats) {
                    tables::Table table;
                    for (const std::string& format : formats) table.types.emplace_back(format);
                    return TablePlan{tables::scan(std::move(table))};
                  })
      .def_static("concatenate",
                  [](const std::vector<TablePlan>& inputs) {
                    return TablePlan{tables::concatenate(nodes_of(inputs))};
                  })
      .def("filter",
           [](const TablePlan& self, const TableExpression& predicate, const std::string& label) {
             return TablePlan{tables::filter(self.node, predicate.node, label)};
           })
      .def("project",
           [](const TablePlan& self, const std::vector<TableExpression>& outputs,
              const std::string& label) {
             return TablePlan{tables::project(self.node, nodes_of(outputs), label)};
           })
      .def("join", join_plans, any, any, any, any, nb::arg().none(), any, any, any)
      .def("group_by", group_plan)
      .def("sort", sort_plan)
      .def("slice",
           [](const TablePlan& self, int64_t offset, int64_t length) {
             return TablePlan{tables::slice(self.node, {offset, length})};
           })
      .def("with_row_index",
           [](const TablePlan& self) { return TablePlan{tables::with_row_index(self.node)}; })
      .def("execute", execute_plan, any, any, any, any, any, any,
           nb::arg("gpu").none() = nb::none(), nb::arg("may_use_cpu") = true,
           nb::arg("payloads") = "", nb::arg("sort") = "", nb::arg("expressions") = "");
}

void bind_gpu(nb::module_& module) {
  using tables::gpu::Computed;
  using tables::gpu::Device;
  nb::class_<Device>(module, "TableGpu")
      .def(nb::init<>())
      .def("name", &Device::name)
      .def("bytes_per_second", &Device::bytes_per_second)
      .def("keep_at_most", &Device::keep_at_most)
      .def("compute", compute_on, nb::call_guard<nb::gil_scoped_release>());
  nb::class_<Computed>(module, "TableOnGpu")
      .def("rows", [](const Computed& self) { return self.frame.rows; })
      .def("columns", addresses_of)
      .def("operators", [](const Computed& self) { return as_tuples(self.operators); });
}

}  // namespace

void bind_tables(nb::module_& module) {
  nb::class_<TableExpression>(module, "TableExpression")
      .def_static("column",
                  [](int index, const std::string& format) {
                    return TableExpression{tables::column(index, tables::Type(format))};
                  })
      .def_static(
          "literal",
          [](nb::handle value, const std::string& format) {
            return TableExpression{tables::literal(scalar_of(value), tables::Type(format))};
          },
          nb::arg().none(), nb::arg())
      .def_static("call", call_function);
  nb::class_<TableThreads>(module, "TableThreads").def(nb::new_([](int threads) {
    return TableThreads{std::make_unique<Pool>(threads)};
  }));
  nb::class_<TableResult>(module, "TableResult")
      .def("__arrow_c_stream__", stream_of, nb::arg("requested_schema").none() = nb::none())
      .def("rows", [](const TableResult& self) { return self.result.table.rows(); })
      .def("memory",
           [](const TableResult& self) {
             return std::tuple(self.result.peak_bytes, self.result.spilled_bytes);
           })
      .def("on_cpu", [](const TableResult& self) { return self.result.on_cpu; })
      .def("operators", [](const TableResult& self) { return as_tuples(self.result.operators); });
  module.def("query_report", query_report, nb::call_guard<nb::gil_scoped_release>());
  bind_gpu(module);
  bind_plans(module);
}

}  // namespace sunward::python
