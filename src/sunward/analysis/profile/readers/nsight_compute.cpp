// Nsight Compute's CSV: the details page, with a row for each metric of a launch; the raw page,
// with a row for each launch; and what its window exports, with a column for each launch.

#include <algorithm>
#include <map>

#include "sunward/analysis/profile/operator_names.h"
#include "sunward/analysis/profile/readers/printed_text.h"
#include "sunward/analysis/profile/readers/readers.h"
#include "sunward/core/base/file_ending.h"
#include "sunward/core/base/quantity.h"
#include "sunward/error.h"

namespace sunward::profile {
namespace {

using Fields = std::vector<std::string>;

enum class Unit : uint8_t { seconds, bytes, bytes_per_second, percent, sector_bytes, count };

/// Of the metrics for one reading the largest counts, but bytes read and written add up.
struct Meaning {
  Unit unit = Unit::count;
  std::optional<Reading> reading;
  bool is_part = false;
};

const std::map<std::string, Meaning>& known_metrics() {
  static const std::map<std::string, Meaning> all = [] {
    std::map<std::string, Meaning> table;
    const auto add = [&](Meaning meaning, std::initializer_list<std::string> names) {
      for (const std::string& name : names) table[lower_case(name)] = meaning;
    };
    const std::string elapsed = ".avg.pct_of_peak_sustained_elapsed";
    const std::string active = ".avg.pct_of_peak_sustained_active";
    using enum Reading;
    add({Unit::seconds}, {"Duration", "gpu__time_duration.sum", "gpu__time_duration"});
    add({Unit::bytes, dram_bytes}, {"dram__bytes.sum"});
    add({Unit::bytes, dram_bytes, true},
        {"dram__bytes_read.sum", "dram__bytes_write.sum", "dram__read_bytes", "dram__write_bytes"});
    add({Unit::bytes_per_second, dram_bytes}, {"Memory Throughput", "dram__bytes.sum.per_second"});
    add({Unit::percent, dram_share},
        {"DRAM Throughput", "SOL FB", "SOL DRAM", "gpu__dram_throughput" + elapsed,
         "dram__throughput" + elapsed});
    add({Unit::percent, memory_share},
        {"Memory [%]", "gpu__compute_memory_throughput" + elapsed, "gpu__compute_memory_sol_pct"});
    add({Unit::percent, compute_share}, {"Compute (SM) Throughput", "Compute (SM) [%]", "SM [%]",
                                         "sm__throughput" + elapsed, "sm__sol_pct"});
    add({Unit::percent, pipe_share},
        {"sm__pipe_fma_cycles_active" + elapsed, "sm__pipe_fp64_cycles_active" + elapsed,
         "sm__pipe_tensor_cycles_active" + elapsed, "sm__inst_executed_pipe_xu" + elapsed});
    add({Unit::percent, issue_share}, {"Issue Slots Busy", "sm__inst_issued" + elapsed});
    add({Unit::percent, occupancy}, {"Achieved Occupancy", "sm__warps_active" + active});
    add({Unit::sector_bytes, sector_use},
        {"smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.ratio"});
    add({Unit::count, instructions},
        {"Executed Instructions", "smsp__inst_executed.sum", "smsp__inst_executed_sum"});
    add({Unit::count, tasks}, {"Grid Size", "launch__grid_size"});
    add({Unit::count, units},
        {"# SMs", "launch__sm_count", "device__attribute_multiprocessor_count"});
    return table;
  }();
  return all;
}

std::optional<double> scale_for(Unit kind, std::string_view unit) {
  const auto any_of = [&](std::initializer_list<std::string_view> bases) {
    std::optional<double> scale;
    for (const std::string_view base : bases) scale = scale ? scale : scale_of(unit, base);
    return scale;
  };
  switch (kind) {
    case Unit::seconds: return any_of({"second", "s"});
    case Unit::bytes: return any_of({"byte", "bytes", "B"});
    case Unit::bytes_per_second: return any_of({"byte/s", "byte/second", "B/s"});
    case Unit::percent: return unit == "%" ? std::optional(0.01) : std::nullopt;
    case Unit::sector_bytes: return 1.0 / 32;
    case Unit::count: return unit.empty() ? 1 : any_of({"inst", "block", "SM"});
  }
  return std::nullopt;
}

struct Metric {
  size_t line = 0;
  std::string name;
  std::string unit;
  std::string value;
};

struct Launch {
  size_t line = 0;
  std::string kernel;
  std::vector<Metric> metrics;
};

class NsightReader {
 public:
  NsightReader(std::vector<std::string_view> lines, size_t header, char separator)
      : lines_(std::move(lines)), first_(header), separator_(separator), header_(row(header)) {}

  Recording read() {
    if (header_.size() > 1 && parse_number(header_[1])) {
      read_columns();
    } else if (find_column("Metric Name") || find_column("Metric Value")) {
      read_details();
    } else {
      read_raw();
    }
    Recording recording{.tool = Tool::nsight_compute, .on_gpu = true, .device = device_};
    for (const Launch& launch : launches_) recording.kernels.push_back(observation_of(launch));
    return recording;
  }

 private:
  Fields row(size_t line) const { return fields_of(lines_[line], separator_); }

  std::optional<size_t> find_column(const std::string& title) const {
    const auto found = std::ranges::find(header_, lower_case(title), lower_case);
    return found == header_.end() ? std::nullopt : std::optional<size_t>(found - header_.begin());
  }

  size_t column(const std::string& title) const {
    if (const auto found = find_column(title)) return *found;
    throw InputError("line {}: the header has no column {}", first_ + 1, quote(title));
  }

  /// A launch's rows start with its number. Other lines are the program's own, or the profiler's.
  std::optional<Fields> launch_row(size_t line, size_t width) const {
    Fields fields = row(line);
    if (fields.size() < 2 || !parse_number(fields[0])) return std::nullopt;
    if (fields.size() >= width) return fields;
    throw InputError("line {}: it has {} fields of {}; is the file cut short?", line + 1,
                     fields.size(), width);
  }

  void add(Launch& launch, Metric metric) {
    metric.value = trimmed(metric.value.substr(0, metric.value.find('{')));  // A count of samples.
    if (metric.name == "device__attribute_display_name") device_ = metric.value;
    if (!metric.unit.empty()) style_.notice(metric.value);
    if (known_metrics().contains(lower_case(metric.name)))
      launch.metrics.push_back(std::move(metric));
  }

  void read_details() {
    const size_t kernel = column("Kernel Name");
    const size_t name = column("Metric Name");
    const size_t unit = column("Metric Unit");
    const size_t value = column("Metric Value");
    const std::optional<size_t> grid = find_column("Grid Size");
    std::map<std::string, size_t> places;
    for (size_t line = first_ + 1; line < lines_.size(); ++line) {
      const auto fields =
          launch_row(line, 1 + std::max({kernel, name, unit, value, grid.value_or(0)}));
      if (!fields) continue;
      const Fields& at = *fields;
      const auto [place, is_new] = places.try_emplace(at[0] + at[kernel], launches_.size());
      if (is_new) launches_.push_back({line, at[kernel]});
      if (is_new && grid) add(launches_.back(), {line, "Grid Size", "", at[*grid]});
      add(launches_[place->second], {line, at[name], at[unit], at[value]});
    }
  }

  void read_raw() {
    const size_t kernel = column("Kernel Name");
    const Fields units = first_ + 1 < lines_.size() ? row(first_ + 1) : Fields();
    if (units.size() != header_.size() || !units[0].empty())
      throw InputError("line {}: the row of units is missing", first_ + 2);
    for (size_t line = first_ + 2; line < lines_.size(); ++line) {
      const std::optional<Fields> fields = launch_row(line, header_.size());
      if (!fields) continue;
      Launch& launch = launches_.emplace_back(Launch{line, (*fields)[kernel]});
      for (size_t i = 0; i < header_.size(); ++i)
        add(launch, {line, header_[i], units[i], (*fields)[i]});
    }
  }

  void read_columns() {
    launches_.resize(header_.size() - 1, {first_});
    for (size_t line = first_ + 1; line < lines_.size(); ++line) {
      const Fields fields = row(line);
      if (fields.size() != header_.size()) continue;
      const size_t bracket = std::min(fields[0].rfind(" ["), fields[0].size());
      const std::string name = fields[0].substr(0, bracket);
      std::string unit = fields[0].substr(bracket);
      std::erase_if(unit, [](char c) { return c == ' ' || c == '[' || c == ']'; });
      for (size_t i = 1; i < fields.size(); ++i) {
        if (name == "Function Name") launches_[i - 1].kernel = fields[i];
        if (name != "Grid Size") add(launches_[i - 1], {line, name, unit, fields[i]});
      }
    }
  }

  double number_in(const Metric& metric) const {
    // A grid is printed as (x, y, z).
    const bool is_grid = metric.value.starts_with('(') && metric.value.ends_with(')');
    double product = 1;
    for (const std::string& factor :
         is_grid ? fields_of(metric.value.substr(1, metric.value.size() - 2), ',')
                 : Fields{metric.value}) {
      const std::optional<double> number = style_.read(factor);
      if (!number || *number < 0) {
        throw InputError("line {}: {} has the value {}, which is not an amount", metric.line + 1,
                         quote(metric.name), quote(metric.value));
      }
      product *= *number;
    }
    return product;
  }

  static Meaning meaning_of(const Metric& metric) {
    const std::string name = lower_case(metric.name);
    // Two sections give that name to different things.
    if (name == "memory throughput" && metric.unit == "%")
      return {Unit::percent, Reading::memory_share};
    return known_metrics().at(name);
  }

  Observation observation_of(const Launch& launch) const {
    Observation kernel{.name = launch.kernel, .kernel = launch.kernel};
    kernel.operation = function_name(launch.kernel);
    std::map<std::string, double> parts;
    std::optional<double> rate;
    for (const Metric& metric : launch.metrics) {
      if (metric.value.empty() || metric.value == "n/a" || metric.value == "nan") continue;
      const Meaning meaning = meaning_of(metric);
      const std::optional<double> scale = scale_for(meaning.unit, metric.unit);
      if (!scale) {
        throw InputError("line {}: {} is not a unit for {}", metric.line + 1, quote(metric.unit),
                         quote(metric.name));
      }
      const double value = number_in(metric) * *scale;
      double& slot = !meaning.reading                         ? kernel.seconds
                     : meaning.is_part                        ? parts[metric.name]
                     : meaning.unit == Unit::bytes_per_second ? rate.emplace()
                                                              : kernel.readings[*meaning.reading];
      slot = std::max(slot, value);
    }
    if (kernel.seconds == 0) {
      throw InputError("line {}: the launch has no duration; collect gpu__time_duration.sum too",
                       launch.line + 1);
    }
    double bytes = 0;
    for (const auto& [name, part] : parts) bytes += part;
    if (parts.size() == 2) kernel.readings.try_emplace(Reading::dram_bytes, bytes);
    if (rate) kernel.readings.try_emplace(Reading::dram_bytes, *rate * kernel.seconds);
    return kernel;
  }

  std::vector<std::string_view> lines_;
  size_t first_;
  char separator_;
  Fields header_;
  std::vector<Launch> launches_;
  NumberStyle style_;
  std::string device_;
};

}  // namespace

std::optional<Recording> parse_nsight_compute(std::string_view text) {
  std::vector<std::string_view> lines = lines_of(text);
  for (size_t line = 0; line < lines.size(); ++line) {
    const std::string start = lower_case(std::string(trimmed(lines[line]).substr(0, 8)));
    for (const char separator : {',', ';', '\t'}) {
      const Fields fields = fields_of(start, separator);
      if (fields.size() > 1 && fields[0] == "id")
        return NsightReader(std::move(lines), line, separator).read();
    }
  }
  return std::nullopt;
}

}  // namespace sunward::profile
