#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sunward/array.h"
#include "sunward/target.h"

namespace sunward {

using Path = std::filesystem::path;

/// An input or output of a model.
struct Port {
  std::string name;  ///< A user's text.
  DType type = DType::f32;
  Dims dims;
  std::optional<ValueRange> values;  ///< Of an input whose integers serve as indices.

  int64_t byte_size() const { return element_count(dims) * size_of(type); }
};

/// Throws InputError, saying what was expected, unless the arrays are these ports' in order.
void check_arrays(const std::vector<Port>& ports, const std::vector<Array>& arrays);

/// A dimension that is chosen when the model runs.
struct SizeRange {
  std::string name;  ///< A user's text.
  Range range;
  int64_t typical = 0;  ///< What it is timed with when nothing else decides.
  /// The inputs, and their dimensions, that are exactly this size.
  std::vector<std::pair<size_t, size_t>> places;
};

/// A value for each range: from the shapes of the inputs that are given, by position, and otherwise
/// the typical one. Throws InputError for one outside its range.
Dims sizes_for(const std::vector<SizeRange>& ranges, const std::map<size_t, Dims>& shapes);

/// An artifact's manifest.json.
struct Manifest {
  static constexpr int kFormatVersion = 2;

  std::string prefix;  ///< Of the C functions.
  std::string isa;
  Target target = Target::cpu;
  int threads = 1;  ///< That it was scheduled for.
  bool verified = false;
  static constexpr int64_t kVaries =
      -1;  ///< In `dims`, for a size that depends on ranges or counts.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// For each input: made-up integers should lie from 0 to below this. 0 for other types.
  std::vector<int64_t> example_limits;

  std::vector<SizeRange> ranges;
  std::map<size_t, size_t> updates;  ///< The input that an output is the next state of.

  /// A size that the data decides.
  struct Count {
    std::string name;
    Range range;
  };
  std::vector<Count> counts;  ///< Those on which the shapes of outputs depend.

  struct Launch {
    std::string name;  ///< After its layers. A user's text.
    std::string file;  ///< In kernels/, without the ending .tile or that of its source.
  };
  std::vector<Launch> steps;

  // For an entry of a module.
  std::string entry;  ///< Its name.
  /// If not empty, the range that counts rows whose bits do not depend on the call's other rows.
  std::string batch_invariant;
};

/// Throws InputError if the folder is no artifact, is damaged, or has a newer format.
Manifest read_manifest(const Path& folder);
void write_manifest(const Path& folder, const Manifest& manifest);
/// The same for a module, with one for each entry.
std::vector<Manifest> read_module_manifest(const Path& folder);
void write_module_manifest(const Path& folder, const std::vector<Manifest>& entries);
/// Whether its manifest says that it is one or a module, in any format version.
bool is_artifact(const Path& folder);

/// Throws InputError unless `prefix` can start the names of C functions.
void check_prefix(const std::string& prefix);
/// A valid prefix that resembles `text`.
std::string prefix_from(const std::string& text);

}  // namespace sunward
