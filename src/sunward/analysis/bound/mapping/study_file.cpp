#include "sunward/analysis/bound/mapping/study_file.h"

#include <set>

#include "sunward/core/machine/toml_fields.h"

namespace sunward::mapping {
namespace {

using toml_file::Fields;
using toml_file::refuse;

constexpr int64_t kVersion = 1;
constexpr int64_t kMaxSize = int64_t{1} << 40;

/// Gives an error in `read` the line of `where`.
template <class Read>
auto on_line(const toml::source_region& where, Read read) {
  try {
    return read();
  } catch (const InputError& error) {
    refuse(where, error.what());
  }
}

/// A table with a whole number for some axes. The others get 0.
PerAxis read_per_axis(const Workload& workload, const Fields& fields) {
  PerAxis values{};
  for (const auto& entry : fields.table()) {
    const toml::key& key = entry.first;
    values[on_line(key.source(), [&] { return workload.axis(key); })] = fields.whole(key, kMaxSize);
  }
  return values;
}

DType read_type(const Fields& fields, std::string_view key) {
  const std::optional<DType> type = parse_dtype(fields.text(key));
  fields.require(type && bits_of(*type) >= 8, key,
                 "a type of whole bytes, such as f32, bf16 or i8");
  return type.value_or(DType::f32);
}

void read_types(const Fields& fields, Workload& workload) {
  const DType type = fields.has("dtype") ? read_type(fields, "dtype") : DType::f32;
  for (Operand& operand : workload.operands) operand.type = type;
  if (!fields.has("dtypes")) return;
  const Fields types = fields.section("dtypes");
  for (const auto& entry : types.table()) {
    const toml::key& key = entry.first;
    const auto uses = on_line(key.source(), [&] { return workload.uses_of(key); });
    for (size_t i = 0; i < workload.operands.size(); ++i) {
      if (uses[i]) workload.operands[i].type = read_type(types, key);
    }
  }
}

Workload read_workload(const Fields& fields) {
  fields.allow_only({"einsum", "sizes", "dtype", "dtypes"});
  Workload workload;
  for (const auto* einsum : fields.texts("einsum"))
    on_line(einsum->source(), [&] { add_statement(workload, einsum->get()); });
  fields.require(!workload.statements.empty(), "einsum", "one statement or more");
  workload.sizes = read_per_axis(workload, fields.section("sizes"));
  for (int axis = 0; axis < workload.axis_count(); ++axis) {
    if (workload.sizes[axis] == 0)
      refuse(fields.at("sizes").source(),
             fmt::format("sizes lacks the axis {}", quote(workload.axes[axis])));
  }
  for (const Statement& statement : workload.statements) {
    double points = 1;
    for (int axis = 0; axis < workload.axis_count(); ++axis)
      points *= statement.axes[axis] ? static_cast<double>(workload.sizes[axis]) : 1;
    fields.require(points <= kMaxPoints, "sizes", "at most 2^52 when multiplied");
  }
  read_types(fields, workload);
  return workload;
}

Buffer read_buffer(const Fields& fields) {
  fields.allow_only({"name", "bytes", "count", "bytes_per_second"});
  return {fields.text("name"), fields.bytes("bytes"), fields.count("count"),
          fields.rate("bytes_per_second", "B/s")};
}

Architecture read_architecture(const Fields& fields, const Workload& workload,
                               const MachineFinder& find_machine) {
  fields.allow_only({"machine", "buffer_bytes", "level", "bytes_per_second", "flops_per_second"});
  if (fields.has("machine") ? fields.table().size() > 1
                            : fields.has("buffer_bytes") == fields.has("level")) {
    refuse(fields.table().source(),
           "give one of buffer_bytes, [[architecture.level]] or, with nothing else, machine");
  }
  Architecture architecture{.bytes_per_second = fields.rate("bytes_per_second", "B/s"),
                            .flops_per_second = fields.rate("flops_per_second", "FLOP/s")};
  if (fields.has("machine")) {
    const std::string name = fields.text("machine");
    architecture = on_line(fields.at("machine").source(), [&] {
      return architecture_of(find_machine(name), workload.operands[1].type);
    });
    fields.require(!architecture.buffers.empty(), "machine", "one that has a cache");
  } else if (fields.has("level")) {
    architecture.buffers = fields.list("level", read_buffer);
  } else {
    architecture.buffers = {{"buffer", fields.bytes("buffer_bytes")}};
  }
  std::set<std::string> names;
  for (const Buffer& buffer : architecture.buffers) names.insert(buffer.name);
  if (names.size() != architecture.buffers.size() || names.size() > kMaxLevels) {
    refuse(fields.table().source(),
           fmt::format("there may be at most {} levels, each with its own name", kMaxLevels));
  }
  return architecture;
}

class MappingReader {
 public:
  explicit MappingReader(const Study& study)
      : workload_(study.workload), buffers_(study.architecture.buffers) {}

  Mapping read(const Fields& fields) {
    mapping_ = {fields.has("name") ? fields.text("name") : ""};
    if (!has_level_sections(fields)) {
      fields.allow_only({"name", "tiles", "order", "spatial", "keep"});
      add_level(fields, 0);
    }
    for (int buffer = 0; buffer < std::ssize(buffers_); ++buffer) {
      if (!fields.has(buffers_[buffer].name)) continue;
      const Fields own = fields.section(buffers_[buffer].name);
      own.allow_only({"tiles", "order", "spatial", "keep"});
      add_level(own, buffer);
    }
    return mapping_;
  }

 private:
  bool has_level_sections(const Fields& fields) const {
    if (fields.has("tiles") || fields.has("order") ||
        fields.table().size() <= (fields.has("name") ? 1 : 0))
      return false;
    std::vector<std::string> names;
    for (const Buffer& buffer : buffers_) names.push_back(quote(buffer.name));
    for (const auto& [key, value] : fields.table()) {
      if (key == "name" || std::ranges::count(buffers_, key.str(), &Buffer::name) > 0) continue;
      refuse(key.source(),
             fmt::format("{} is not a level; give tiles and order, or a section for {}", quote(key),
                         fmt::join(names, " or ")));
    }
    return true;
  }

  PerAxis read_tiles(const Fields& fields) const {
    const PerAxis& outer = mapping_.levels.empty() ? workload_.sizes : mapping_.levels.back().tiles;
    PerAxis tiles = read_per_axis(workload_, fields);
    for (int axis = 0; axis < workload_.axis_count(); ++axis) {
      if (tiles[axis] == 0) tiles[axis] = outer[axis];
      if (tiles[axis] <= outer[axis]) continue;
      const std::string& name = workload_.axes[axis];
      refuse(fields.at(name).source(),
             fmt::format("the tile of {} is {}, larger than its {} of {}", quote(name), tiles[axis],
                         mapping_.levels.empty() ? "size" : "outer tile", outer[axis]));
    }
    return tiles;
  }

  /// An axis that is not cut needs no loop.
  std::vector<int> read_order(const Fields& fields, const Level& level) const {
    const PerAxis& outer = mapping_.levels.empty() ? workload_.sizes : mapping_.levels.back().tiles;
    std::vector<int> order;
    for (const auto* name : fields.texts("order")) {
      const int axis = on_line(name->source(), [&] { return workload_.axis(name->get()); });
      if (std::ranges::count(order, axis) > 0)
        refuse(name->source(), fmt::format("order has the loop {} twice", quote(name->get())));
      order.push_back(axis);
    }
    for (int axis = 0; axis < workload_.axis_count(); ++axis) {
      if (std::ranges::count(order, axis) > 0) continue;
      const std::string& name = workload_.axes[axis];
      if (level.tiles[axis] < outer[axis] || fields.section("tiles").has(name)) {
        refuse(fields.at("order").source(),
               fmt::format("the loop over {} is missing from order; add it", quote(name)));
      }
      order.push_back(axis);
    }
    return order;
  }

  PerAxis read_spatial(const Fields& fields, int buffer) const {
    PerAxis ways = read_per_axis(workload_, fields.section("spatial"));
    double copies = 1;
    for (int64_t& way : ways) copies *= static_cast<double>(way = std::max<int64_t>(way, 1));
    const int64_t outer =
        mapping_.levels.empty() ? 1 : buffers_[mapping_.levels.back().buffer].count;
    const int64_t most = std::max<int64_t>(buffers_[buffer].count / outer, 1);
    fields.require(
        copies <= static_cast<double>(most), "spatial",
        fmt::format("at most {} when multiplied: the copies of {} that share the level outside",
                    most, quote(buffers_[buffer].name)));
    return ways;
  }

  std::bitset<kMaxOperands> read_bypassed(const Fields& fields) const {
    std::bitset<kMaxOperands> kept;
    for (const auto* name : fields.texts("keep"))
      kept |= on_line(name->source(), [&] { return workload_.uses_of(name->get()); });
    return ~kept;
  }

  /// An intermediate lives in one copy of the outermost buffer.
  void check_chain(const Fields& fields, const Level& level) const {
    for (size_t i = 0; i < workload_.operands.size(); ++i) {
      const Operand& operand = workload_.operands[i];
      if (operand.is_intermediate && level.bypassed[i])
        fields.require(false, "keep",
                       fmt::format("a list with the intermediate {}", operand.tensor));
    }
    if (!spreads_only_shared_loops(workload_, level))
      fields.require(false, "spatial", "on the leading loops that all statements share");
  }

  void add_level(const Fields& fields, int buffer) {
    Level level{buffer, read_tiles(fields.section("tiles"))};
    level.order = read_order(fields, level);
    if (fields.has("spatial")) level.spatial = read_spatial(fields, buffer);
    if (fields.has("keep")) level.bypassed = read_bypassed(fields);
    if (mapping_.levels.empty()) check_chain(fields, level);
    mapping_.levels.push_back(std::move(level));
  }

  const Workload& workload_;
  const std::vector<Buffer>& buffers_;
  Mapping mapping_;
};

std::string level_text(const Workload& workload, const Level& level) {
  std::vector<std::string> tiles;
  std::vector<std::string> order;
  std::vector<std::string> spatial;
  for (int axis = 0; axis < workload.axis_count(); ++axis) {
    tiles.push_back(fmt::format("{} = {}", workload.axes[axis], level.tiles[axis]));
    order.push_back(fmt::format("\"{}\"", workload.axes[level.order[axis]]));
    if (level.spatial[axis] > 1)
      spatial.push_back(fmt::format("{} = {}", workload.axes[axis], level.spatial[axis]));
  }
  std::string text = fmt::format("tiles = {{ {} }}\norder = [{}]\n", fmt::join(tiles, ", "),
                                 fmt::join(order, ", "));
  if (!spatial.empty()) text += fmt::format("spatial = {{ {} }}\n", fmt::join(spatial, ", "));
  if (level.bypassed.none()) return text;
  std::set<std::string> kept;
  for (size_t i = 0; i < workload.operands.size(); ++i) {
    if (!level.bypassed[i]) kept.insert(fmt::format("\"{}\"", workload.operands[i].tensor));
  }
  return text + fmt::format("keep = [{}]\n", fmt::join(kept, ", "));
}

}  // namespace

Study parse_study(std::string_view text, const MachineFinder& find_machine) {
  const toml::table table = toml_file::parse(text, "a mapping file");
  const Fields fields(table);
  if (fields.has("version")) fields.require_version(kVersion);
  fields.allow_only({"version", "workload", "architecture", "mapping"});
  Study study{read_workload(fields.section("workload"))};
  study.architecture =
      read_architecture(fields.section("architecture"), study.workload, find_machine);
  if (!fields.has("mapping")) return study;
  MappingReader reader(study);
  if (fields.at("mapping").is_array_of_tables()) {
    for (const toml::node& each : *fields.at("mapping").as_array())
      study.mappings.push_back(reader.read(Fields(*each.as_table())));
  } else {
    study.mappings.push_back(reader.read(fields.section("mapping")));
  }
  return study;
}

Study read_study(const Path& path, const MachineFinder& find_machine) {
  const MappedFile file = map_file(path);
  try {
    return parse_study(file.text(), find_machine);
  } catch (const InputError& error) {
    throw InputError("{} {}", quote(path.string()), error.what());
  }
}

std::string mapping_text(const Study& study, const Mapping& mapping) {
  const std::vector<Buffer>& buffers = study.architecture.buffers;
  if (buffers.size() == 1) return "[mapping]\n" + level_text(study.workload, mapping.levels[0]);
  std::string text;
  for (const Level& level : mapping.levels) {
    text += fmt::format("[mapping.{}]\n", toml_file::quoted(buffers[level.buffer].name)) +
            level_text(study.workload, level);
  }
  return text;
}

}  // namespace sunward::mapping
