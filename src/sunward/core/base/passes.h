#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Runs a flat list of passes over an IR. Two variables of the environment watch them:
//
//     SUNWARD_VALIDATE=1    checks the IR after each pass, as the tests do
//     SUNWARD_DUMP=FOLDER   writes it there after each pass, with the time that the pass took

namespace sunward {

template <class Ir>
struct Pass {
  std::string_view name;
  std::function<Ir(Ir)> run;
};

/// How an IR is looked at.
template <class Ir>
struct Inspection {
  std::string_view ending;  ///< Of its files.
  std::string (*print)(const Ir&);
  void (*validate)(const Ir&);  ///< Throws InputError.
};

/// Watches one run of a list.
class PassWatcher {
 public:
  explicit PassWatcher(std::string_view ending);

  /// Throws Error, naming the pass, if the IR is not valid.
  void after(std::string_view pass, const std::function<std::string()>& print,
             const std::function<void()>& validate);

 private:
  std::string_view ending_;
  std::string folder_;
  bool validates_;
  int run_;
  int stage_ = 0;
  double start_;
};

template <class Ir>
Ir run_passes(Ir ir, const Inspection<Ir>& inspection, const std::vector<Pass<Ir>>& passes) {
  PassWatcher watcher(inspection.ending);
  const auto print = [&] { return inspection.print(ir); };
  const auto validate = [&] { inspection.validate(ir); };
  watcher.after("start", print, validate);
  for (const Pass<Ir>& pass : passes) {
    ir = pass.run(std::move(ir));
    watcher.after(pass.name, print, validate);
  }
  return ir;
}

}  // namespace sunward
