#include "python_observer.h"

namespace sunward::python {

namespace nb = nanobind;

void PythonObserver::show(const std::string& step) {
  const nb::gil_scoped_acquire gil;
  try {
    nb::module_::import_("sys").attr("stderr").attr("write")(to_text("sunward: " + step + "\n"));
  } catch (nb::python_error& error) {
    hold(std::move(error));
  }
}

bool PythonObserver::should_stop() {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) hold(nb::python_error());
  return held_.has_value();
}

void PythonObserver::hold(nb::python_error error) {
  held_.emplace(std::move(error));
  ++exceptions_;
}

void PythonObserver::raise_held() {
  if (held_) throw nb::python_error(std::move(*held_));
}

void PythonObserver::raise_unless_one_interrupt() {
  if (should_stop() && (exceptions_ > 1 || !held_->matches(PyExc_KeyboardInterrupt))) raise_held();
}

nb::str to_text(const std::string& text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

}  // namespace sunward::python
