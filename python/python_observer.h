#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <string>

namespace sunward::python {

/// Lets Python see progress and handle signals while optimize runs without the GIL. An exception
/// from either is held, so that optimize can end in good order.
class PythonObserver {
 public:
  /// These two take the GIL.
  void show(const std::string& step);
  bool should_stop();

  /// Raises the held exception, if there is one.
  void raise_held();
  /// The same, except for a single Ctrl-C, which only asks for the best result so far.
  void raise_unless_one_interrupt();

 private:
  void hold(nanobind::python_error error);

  std::optional<nanobind::python_error> held_;
  int exceptions_ = 0;
};

/// Invalid UTF-8 becomes U+FFFD.
nanobind::str to_text(const std::string& text);

}  // namespace sunward::python
