#include "sunward/tuning/verify/runner.h"

#include <algorithm>

#include "sunward/error.h"

namespace sunward {

void Runner::follow(size_t program, const std::function<void(size_t, const Dims&)>& visit) {
  const Program& own = *given_.programs.at(program);
  const auto run_stage = [&](size_t stage, const Dims& sizes) {
    enter_stage(program, stage, sizes);
    visit(stage, sizes);
  };
  const auto read_source = [&](size_t at) -> int64_t {
    if (given_.forced.contains(at)) return given_.forced.at(at) ? 1 : 0;
    const DType type = own.flow[at].kind == Control::Kind::measure ? DType::i64 : DType::u8;
    return read(own.flow_slots[at].source.value(), type, {}).at(0).integer;
  };
  const auto copy_source = [&](size_t at, const Dims& sizes) {
    const auto& [source, variable, formula] = own.flow_slots[at];
    const Size bytes =
        formula.is_constant() ? formula : formula.substitute(values_of(own.symbols, sizes));
    if (bytes.value() > 0) copy(variable.value(), source.value(), bytes.value());
  };
  std::vector<Control> flow = own.flow;
  for (Control& control : flow) {
    if (most_turns_ && control.kind == Control::Kind::loop)
      control.turns = min(control.turns.value_or(*most_turns_), *most_turns_);
  }
  sunward::follow(flow, own.symbols, given_.sizes, {run_stage, read_source, copy_source});
}

std::vector<double> Runner::time_steps(size_t program) {
  const Program& own = *given_.programs.at(program);
  std::vector<double> seconds(own.steps.size());
  follow(program, [&](size_t stage, const Dims&) {
    auto [step, end] = own.steps_of(stage);
    if (step == end) return;
    for (const double time : time_stage(program, stage)) seconds[step++] += time;
  });
  return seconds;
}

std::vector<Port> Runner::output_ports() const {
  const Program& first = *given_.programs[0];
  return ports_at(first.outputs_at_capacity(), values_of(first.symbols, given_.sizes));
}

void throw_bad_index(const Program& program, const Step& step) {
  throw InputError("in the layer {}, {}; give valid inputs with --input NAME=FILE.npy",
                   quote(step.name), refusal_text(program, step));
}

int64_t bytes_to_poison(int64_t arena_bytes, const Dims& sizes) {
  return sizes.empty() ? arena_bytes : std::min<int64_t>(arena_bytes, 1 << 28);
}

}  // namespace sunward
