#include "fleet.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "sunward/systems/fleet/finite.h"
#include "sunward/systems/fleet/fleet_file.h"
#include "sunward/systems/fleet/simulation.h"
#include "sunward/systems/fleet/success_model.h"

// Python sees these structs under their own fields' names.
#define FIELD(Type, name) def_ro(#name, &fleet::Type::name)

namespace sunward::python {
namespace {

namespace nb = nanobind;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

void bind_lag(nb::module_& module) {
  using fleet::Controller, fleet::Mode, fleet::Setting, fleet::SuccessModel;
  nb::enum_<Mode>(module, "Mode")
      .value("sync", Mode::sync)
      .value("lazy", Mode::lazy)
      .value("continuous", Mode::continuous);
  module.def("find_mode", fleet::find_mode);
  nb::class_<Setting>(module, "Setting")
      .def(nb::init<double, Mode, double, int64_t, double>())
      .FIELD(Setting, speed)
      .FIELD(Setting, mode)
      .FIELD(Setting, latency)
      .FIELD(Setting, horizon)
      .FIELD(Setting, rate)
      .def("steps", &Setting::steps)
      .def("requests_per_second", &Setting::requests_per_second);
  nb::class_<Controller::Action>(module, "Action")
      .FIELD(Controller::Action, chunk)
      .FIELD(Controller::Action, index);
  nb::class_<Controller>(module, "Controller")
      .def(nb::init<Setting>())
      .def("should_ask", &Controller::should_ask)
      .def("ask", &Controller::ask)
      .def("act", &Controller::act);
  nb::class_<fleet::Trial>(module, "Trial")
      .def(nb::init<Setting, int64_t, int64_t>())
      .FIELD(Trial, setting)
      .FIELD(Trial, episodes)
      .FIELD(Trial, successes);
  nb::class_<fleet::Estimate>(module, "Estimate")
      .FIELD(Estimate, mean)
      .FIELD(Estimate, low)
      .FIELD(Estimate, high);
  nb::class_<SuccessModel>(module, "SuccessModel")
      .def(nb::init<std::vector<fleet::Trial>>(), WithoutGil())
      .def("predict", &SuccessModel::predict)
      .def("chance_of_plain", &SuccessModel::chance_of_plain)
      .def("cost_of_age", &SuccessModel::cost_of_age)
      .def("cost_of_idling", &SuccessModel::cost_of_idling)
      .def("trials", &SuccessModel::trials);
}

void bind_fleet_file(nb::module_& module) {
  using fleet::Role;
  nb::enum_<Role>(module, "Role")
      .value("safety", Role::safety)
      .value("monitor", Role::monitor)
      .value("planner", Role::planner)
      .value("action", Role::action);
  nb::class_<fleet::Servers>(module, "Servers")
      .FIELD(Servers, name)
      .FIELD(Servers, count)
      .FIELD(Servers, machine)
      .FIELD(Servers, device)
      .FIELD(Servers, threads)
      .FIELD(Servers, models);
  nb::class_<fleet::Field>(module, "Field").FIELD(Field, shape).FIELD(Field, dtype);
  nb::class_<fleet::Model>(module, "Model")
      .FIELD(Model, name)
      .FIELD(Model, backend)
      .FIELD(Model, source)
      .FIELD(Model, most_batch)
      .FIELD(Model, inputs)
      .FIELD(Model, seconds)
      .FIELD(Model, served_name)
      .FIELD(Model, key_variable)
      .FIELD(Model, most_tokens);
  nb::class_<fleet::Stage>(module, "Stage")
      .FIELD(Stage, role)
      .FIELD(Stage, model)
      .FIELD(Stage, rate)
      .FIELD(Stage, least_rate)
      .FIELD(Stage, deadline)
      .FIELD(Stage, on_miss);
  nb::class_<fleet::Lag>(module, "Lag").FIELD(Lag, results).FIELD(Lag, task).FIELD(Lag, setting);
  nb::class_<fleet::Task>(module, "Task")
      .FIELD(Task, name)
      .FIELD(Task, weight)
      .FIELD(Task, stages)
      .FIELD(Task, lag)
      .FIELD(Task, robots);
  nb::class_<fleet::Fleet>(module, "Fleet")
      .FIELD(Fleet, servers)
      .FIELD(Fleet, models)
      .FIELD(Fleet, tasks);
  module.def("parse_fleet",
             [](const nb::bytes& text) { return fleet::parse_fleet({text.c_str(), text.size()}); });
}

void bind_planner(nb::module_& module) {
  using fleet::Problem;
  nb::class_<fleet::Stream>(module, "Stream").FIELD(Stream, task).FIELD(Stream, stage);
  nb::class_<Problem>(module, "Problem")
      .def(nb::init<std::vector<fleet::Stream>, std::vector<std::vector<fleet::BatchTimes>>>())
      .FIELD(Problem, streams)
      .FIELD(Problem, times);
  nb::class_<fleet::Share>(module, "Share")
      .FIELD(Share, robots)
      .FIELD(Share, batch)
      .FIELD(Share, load);
  nb::class_<fleet::Plan>(module, "Plan")
      .FIELD(Plan, robots)
      .FIELD(Plan, rates)
      .FIELD(Plan, placement)
      .FIELD(Plan, work);
  nb::class_<fleet::Room>(module, "Room")
      .FIELD(Room, at_least_rates)
      .FIELD(Room, at_full_rates)
      .FIELD(Room, limiting_stream)
      .FIELD(Room, is_limited_by_deadline);
  module.attr("RATE_LEVELS") = fleet::kRateLevels;
  module.def("rate_at", fleet::rate_at);
  module.def("streams_of", fleet::streams_of);
  module.def("interpolated", fleet::interpolated);
  module.def("plan_rates", fleet::plan_rates, WithoutGil());
  module.def("plan_fleet", fleet::plan_fleet, WithoutGil());
  module.def("find_room", fleet::find_room, WithoutGil());
}

void bind_batcher(nb::module_& module) {
  using fleet::Batcher, fleet::Pacer;
  nb::class_<Pacer>(module, "Pacer")
      .def(nb::init<>())
      .def("plan", &Pacer::plan)
      .def("take_turn", &Pacer::take_turn)
      .def("next_turn", &Pacer::next_turn);
  nb::class_<fleet::Batch>(module, "Batch").FIELD(Batch, stream).FIELD(Batch, requests);
  nb::class_<Batcher>(module, "Batcher")
      .def(nb::init<fleet::Problem, bool>())
      .def("follow", &Batcher::follow)
      .def("add", [](Batcher& self, int64_t id, size_t stream, double arrival,
                     bool is_planned) { self.add({id, stream, arrival, is_planned}); })
      .def("cancel", &Batcher::cancel)
      .def("next", &Batcher::next);
  module.def("are_finite", [](const nb::bytes& floats, int width) {
    return fleet::are_finite({floats.c_str(), floats.size()}, width);
  });
  nb::class_<fleet::Outcome>(module, "Outcome").FIELD(Outcome, requests).FIELD(Outcome, timely);
  using Options = fleet::SimulationOptions;
  nb::class_<Options>(module, "SimulationOptions")
      .def(nb::init<double, double, double, double, double, bool, bool, double, uint32_t>(),
           nb::arg("seconds"), nb::arg("warm_up") = 0, nb::arg("jitter") = Options().jitter,
           nb::arg("handling") = 0, nb::arg("transit") = 0, nb::arg("is_controlled") = true,
           nb::arg("robots_wait") = false, nb::arg("stagger") = 1, nb::arg("seed") = 0);
  module.def("simulate", fleet::simulate, WithoutGil());
}

}  // namespace

void bind_fleet(nb::module_& module) {
  nb::module_ own = module.def_submodule("fleet");
  bind_lag(own);
  bind_fleet_file(own);
  bind_planner(own);
  bind_batcher(own);
}

}  // namespace sunward::python

#undef FIELD
