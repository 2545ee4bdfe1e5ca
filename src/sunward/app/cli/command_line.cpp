// The only file that includes CLI11, which is slow to compile.

#include <CLI/CLI.hpp>

#include "sunward/app/cli/commands.h"
#include "sunward/error.h"

namespace sunward::cli {
namespace {

constexpr const char* kFooter = R"(Examples:
  sunward bound model.onnx --dim batch=1
  sunward profile model.onnx --dim batch=1 --html report.html
  sunward optimize model.onnx --dim batch=1 -o fast
  sunward run fast --input image=cat.npy -o scores.npy
  sunward bench problem.py --solution kernel.cpp

`sunward COMMAND --help` lists a command's options.
Exit status: 0 done, 1 the code under test was wrong, 2 unusable input or options,
3 a fault of Sunward or its environment, 130 interrupted with no result.)";

void add_repeated(CLI::App& app, const char* flag, std::vector<std::string>& values,
                  const char* form, const char* help) {
  app.add_option(flag, values, help)->option_text(form)->allow_extra_args(false);
}

void add_threads(CLI::App& app, std::optional<int>& threads,
                 const char* help = "Default: one for each usable core") {
  app.add_option("--threads", threads, help)->option_text("N");
}

void add_llm(CLI::App& app, chat::Settings& llm) {
  CLI::Option* url = app.add_option("--llm", llm.url, "An OpenAI-compatible or Anthropic server")
                         ->option_text("URL");
  const auto add = [&](const char* name, auto& value, const char* shown, const char* help) {
    return app.add_option(name, value, help)->needs(url)->option_text(shown);
  };
  add("--llm-model", llm.model, "NAME", "The model to ask there");
  add("--llm-tokens", llm.tokens, "N", "Tokens to spend in all (default 1000000)")
      ->check(CLI::PositiveNumber);
  add("--llm-reply-tokens", llm.reply_tokens, "N",
      "The longest reply, with reasoning (default: 32768, or as needed)")
      ->check(CLI::Range(1, 1'000'000));
  add("--llm-seconds", llm.seconds, "S", "Time to spend waiting for it in all")
      ->check(CLI::PositiveNumber);
  add("--llm-transcript", llm.transcript, "FILE", "Add every exchange to this file");
}

void add_json(CLI::App& app, bool& json) {
  app.add_flag("--json", json, "Print one JSON document");
}

void add_exports(CLI::App& app, Exports& exports) {
  app.add_option("--html", exports.html, "Write a report, as one page that works offline")
      ->option_text("FILE");
  app.add_option("--csv", exports.csv, "Write its main table")->option_text("FILE");
}

void add_model(CLI::App& app, ModelFlags& model, const char* name = "MODEL") {
  app.add_option(name, model.file,
                 ".onnx, .pt2, .py or .graph file, file.py:function or problem folder")
      ->required()
      ->option_text(" ");
  add_repeated(app, "--dim", model.dims, "NAME=SIZE",
               "Fix a dimension, or give it a range MIN:MAX; repeat for others");
  add_repeated(app, "--set", model.settings, "NAME=VALUE",
               "Change a constant of a .py file; repeat for others");
  app.add_flag("--eval", model.eval, "Put a .py file's module in evaluation mode");
  add_repeated(app, "--input", model.inputs, "NAME=FILE.npy",
               "A real input, whose shape fixes dimensions; repeat for others");
}

/// A subcommand whose options fill `command`, which becomes `chosen` if the user names it.
template <class Kind>
CLI::App& add_command(CLI::App& app, const char* name, const char* help, Kind& command,
                      Command& chosen) {
  return *app.add_subcommand(name, help)->group("Commands")->callback([&] { chosen = command; });
}

void describe(CLI::App& app, OptimizeCommand& command) {
  OptimizeSettings& settings = command.settings;
  app.add_option("-o,--output", command.output, "The artifact's folder (required)")
      ->required()
      ->option_text("DIR");
  add_model(app, command.model);
  app.add_option("--budget", settings.budget,
                 fmt::format("Time for tuning; 0 tunes nothing. Default: {:g}", settings.budget))
      ->option_text("SECONDS");
  add_threads(app, settings.threads);
  app.add_option("--target", settings.target, "cpu (the default), cuda, opencl or rvv")
      ->option_text("TARGET");
  app.add_option("--cpu", settings.cpu,
                 "x86-64-v2, -v3, -v4 or armv8-a; for rvv, a core. Default: this CPU's")
      ->option_text("LEVEL");
  app.add_option("--arch", settings.arch,
                 "For cuda, such as sm_90; needs no GPU. Default: the GPU's")
      ->option_text("SM");
  app.add_flag("--tf32", settings.tf32,
               "For cuda: multiply fp32 on tensor cores, rounded to 10 bits");
  app.add_option("--precision", settings.precision,
                 "Round products' weights to bf16, int8 or int4, and report the error")
      ->option_text("TYPE");
  app.add_option("--runner", settings.runner,
                 "Check and time through this, such as \"ssh board\" or a QEMU")
      ->option_text("COMMAND");
  app.add_option("--prefix", settings.prefix, "Of the C functions. Default: the model file's name")
      ->option_text("NAME");
  app.add_flag("--direct", settings.direct,
               "Do the model's own products, with no rewrite such as Winograd's");
  add_repeated(app, "--kernel", command.kernels, "NAME=FILE",
               "Put an edited .tile in the place of a kernel; repeat for others");
  app.add_option("--knowledge", settings.knowledge,
                 "The store to learn in, or none. Default: your own")
      ->option_text("FILE");
  add_llm(app, settings.llm);
  add_json(app, command.json);
  app.footer("Ctrl-C ends tuning and keeps the best verified result. A second one leaves at once.");
}

void describe(CLI::App& app, CheckCommand& command) {
  app.add_option("KERNEL", command.path,
                 "A .tile or .gemm file, an artifact, or a folder of .tile files")
      ->required()
      ->option_text(" ");
  app.add_option("--timeout", command.timeout,
                 fmt::format("For each kernel. Default: {:g}", command.timeout))
      ->option_text("SECONDS");
  app.add_option("--cpu", command.cpu, "Whose vectors give `lanes` its value. Default: this one")
      ->option_text("LEVEL");
  app.add_flag("--strict", command.strict, "Fail for an unknown verdict too");
  add_json(app, command.json);
}

void describe(CLI::App& app, RunCommand& command) {
  app.add_option("DIR", command.artifact, "An artifact")->required()->option_text(" ");
  add_repeated(app, "--input", command.inputs, "NAME=FILE.npy",
               "A real input; repeat for others. The rest are made up");
  add_repeated(app, "--dim", command.dims, "NAME=SIZE",
               "For made-up inputs, a size within its range");
  app.add_option("-o,--output", command.output, "Write one output to .npy, or any number to .npz")
      ->option_text("FILE");
  app.add_option("--seed", command.seed,
                 "For a model that draws random numbers. Default: a new one")
      ->option_text("N");
  add_threads(app, command.threads, "Default: as it was built, or the usable cores if fewer");
  add_json(app, command.json);
}

void describe(CLI::App& app, BoundCommand& command) {
  add_model(app, command.model);
  BoundSettings& settings = command.settings;
  add_repeated(app, "--machine", settings.machines, "NAME",
               "host (the default), a name, a file, 8xNAME or all; repeat to compare");
  app.add_option("--cache", command.settings.cache,
                 "cold for a first call, or warm (the default) for repeated ones")
      ->option_text("STATE");
  add_threads(app, command.settings.threads);
  app.add_flag("--backward", settings.backward, "For a step of training: the gradients too");
  app.add_option("--precision", settings.precision,
                 "As if all floats were fp32, tf32, bf16, fp16, fp8, int8, ...")
      ->option_text("TYPE");
  app.add_option("--phase", settings.phase, "Of a language model: prefill or decode. Default: both")
      ->option_text("PHASE");
  add_repeated(app, "--sweep", settings.sweeps, "NAME=A,B",
               "Each of these values of a dimension, a constant or precision");
  app.add_option("--deadline", settings.deadline,
                 "Such as 10ms: what that takes, how many devices, and at what batch")
      ->option_text("TIME");
  app.add_flag("--all", command.all_layers, "List every layer, not only the largest");
  add_exports(app, command.exports);
  add_json(app, command.json);
  app.footer(
      "MODEL may also be a language model's config.json, or its name on Hugging Face.\n"
      "With --dim NAME=MIN:MAX, the bound is that of MAX. `sunward machine list` gives the "
      "machines.");
}

void describe(CLI::App& app, ProfileCommand& command) {
  ProfileSettings& settings = command.settings;
  add_model(app, command.model);
  app.get_option("MODEL")->required(false);
  app.add_option("--runtime", settings.runtime,
                 "eager, compile, onnxruntime or sunward. Default: the model's own")
      ->option_text("NAME");
  add_repeated(app, "--trace", settings.traces, "FILE",
               "Read PyTorch's, ONNX Runtime's, ncu's or perf stat's; repeat to join");
  app.add_option("--machine", settings.machine,
                 "Where it ran. Default: the trace's GPU, or this computer")
      ->option_text("NAME");
  add_threads(app, settings.threads);
  app.add_option("--compare", settings.compare, "An earlier run: what --json printed, or a trace")
      ->option_text("FILE");
  app.add_option("--fail-below", settings.fail_below, "Exit with 1 if it gets less of the bound")
      ->option_text("PERCENT");
  app.add_flag("--all", command.all_layers, "List every layer, not only the worst");
  add_exports(app, command.exports);
  add_json(app, command.json);
  app.footer(
      "MODEL may also be an artifact, or what --json printed. With --trace it is not run, and may "
      "be\nleft out.");
}

void describe(CLI::App& app, BenchCommand& command) {
  const auto add = [&](const char* flag, auto& value, const char* form, const char* help) {
    app.add_option(flag, value, help)->option_text(form);
  };
  add_model(app, command.model, "PROBLEM");
  add("--solution", command.solution, "FILE",
      "A .py, .json, .cpp, .cu, .cl or .tile file, or an artifact");
  add("--optimize", command.optimize, "SECONDS", "Judge what Sunward makes of it in this budget");
  app.add_flag("--init", command.init, "Write a starter to the --solution file, or solution.py");
  add("--target", command.target, "TARGET", "cpu, cuda or opencl. Default: the solution's, or cpu");
  add_threads(app, command.threads);
  add("--cache", command.cache, "STATE", "cold (the default) or warm");
  add("--precision", command.precision, "TYPE",
      "Allow tf32, fp16 or bf16, to baseline and bound too");
  add("--workload", command.workload, "UUID", "Judge only this one");
  add("--seconds", command.seconds, "SECONDS",
      "The longest to sample a workload. Default: 10, or 1 for a tiny one");
  add("--timeout", command.timeout, "SECONDS", "For a solution's build or call. Default: 300");
  add("--memory", command.memory, "GIB", "For a solution. Default: three quarters of all");
  app.add_flag("--no-sandbox", command.no_sandbox,
               "Run a solution that you trust with your rights");
  add("--baseline", command.baseline, "FILE", "Race this solution, instead of the reference");
  add("--baselines", command.baselines, "FILE", "Where the SOL score's stored times are");
  app.add_flag("--no-compile", command.no_compile,
               "Where none is stored, score without torch.compile");
  add("--machine", command.machine, "NAME",
      "For bounds: host (the default), a name or a .toml file");
  add("--lock-clocks", command.lock_clocks, "MHZ", "Hold the GPU's clock meanwhile; needs root");
  add("--ray", command.ray, "ADDRESS", "Spread a folder of problems over this cluster");
  add("--trace", command.trace, "FILE", "Write SOL-ExecBench's traces here");
  add_exports(app, command.exports);
  add_json(app, command.json);
  app.footer(
      "PROBLEM may be a folder of problems, with a folder of solutions of the same names.\nThe "
      "same command resumes it after an interruption.");
}

void describe(CLI::App& app, MachineCommand& command) {
  app.add_option("ACTION", command.action, "show (the default), probe to measure again, or list")
      ->option_text(" ");
  app.add_option("NAME", command.name,
                 "For show: host (the default), a name from list, or a .toml file")
      ->option_text(" ");
  add_threads(app, command.threads);
  app.add_flag("--toml", command.toml, "Print a machine file, for `bound --machine`");
  add_json(app, command.json);
}

void add_mapping_actions(CLI::App& app, MappingCommand& command, Command& chosen) {
  using enum MappingCommand::Action;
  const auto add = [&](const char* name, MappingCommand::Action action, const char* help) {
    CLI::App& own = add_command(app, name, help, command, chosen);
    own.preparse_callback([&command, action](size_t) { command.action = action; });
    own.add_option("FILE", command.files, "A .toml file with a workload and an architecture")
        ->required()
        ->expected(1, action == compare ? -1 : 1)
        ->option_text(" ");
    add_json(own, command.json);
  };
  add("cost", cost, "Traffic, buffer need and modelled time of a mapping");
  add("compare", compare, "Rank the mappings of one file or several, and say why");
  add("search", search, "The best mapping, and the least traffic for each size of buffer");
}

void describe(CLI::App& app, ExamCommand& command) {
  exam::Settings& exam = command.exam;
  add_llm(app, command.llm);
  app.add_option("--track", exam.track, "questions, construction or both (default)")
      ->transform(CLI::IsMember({"questions", "construction", "both"}, CLI::ignore_case))
      ->option_text("NAME");
  app.add_option("--seed", exam.seed, "Chooses the questions (default 1)")->option_text("N");
  app.add_option("--questions", exam.questions, "How many (default 45)")
      ->check(CLI::Range(1, 100'000))
      ->option_text("N");
  app.add_option("--runs", exam.runs, "How often each is asked (default 3)")
      ->check(CLI::Range(1, 1000))
      ->option_text("N");
  app.add_option("--revisions", exam.revisions, "Rounds in which the model may correct itself")
      ->check(CLI::Range(0, 10))
      ->option_text("N");
  app.add_flag("--feedback", exam.feedback, "Tell it how its program did on practice cases");
  app.add_option("--log", exam.log, "Keep every reply here, and go on from what is there")
      ->option_text("FILE");
  app.add_option("--export", command.export_folder,
                 "Write the questions, answers and reward function instead")
      ->excludes("--llm")
      ->option_text("FOLDER");
  add_json(app, command.json);
}

void describe(CLI::App& app, KnowledgeCommand& command) {
  using enum KnowledgeCommand::Action;
  app.require_subcommand(0, 1)->fallthrough();
  const auto add = [&](const char* name, KnowledgeCommand::Action action, const char* argument,
                       const char* help) {
    CLI::App& own = *app.add_subcommand(name, help)->group("Commands");
    own.preparse_callback([&command, action](size_t) { command.action = action; });
    if (argument != nullptr)
      own.add_option(argument, command.argument)->required()->option_text(" ");
  };
  add("show", show, nullptr, "What has been learned, and on what evidence (the default)");
  add("techniques", techniques, nullptr, "The catalogue of techniques");
  add("export", export_to, "FILE", "Merge the store into this one, which may be new");
  add("import", import_from, "FILE", "Merge this store in, as advice");
  add("retract", retract, "NOTE",
      "Withdraw a critic's note, and bring back the one that it replaced");
  add("restore", restore, "NOTE", "Undo a retraction");
  app.add_option("--knowledge", command.store, "The store. Default: your own")->option_text("FILE");
  add_json(app, command.json);
}

void describe(CLI::App& app, TranslateCommand& command) {
  app.add_option("FILE", command.source, "A .py, .cu or .cpp file that defines `run`")
      ->required()
      ->option_text(" ");
  app.add_option("-o,--output", command.output, "The .graph file to write (required)")
      ->required()
      ->option_text("FILE");
  app.add_option("--input", command.inputs, "An example of each input, in order (required)")
      ->required()
      ->allow_extra_args(false)
      ->option_text("NAME=FILE.npy");
  add_llm(app, command.llm);
  add_json(app, command.json);
}

void describe(CLI::App& app, ExpertsCommand& command) {
  const auto add = [&](const char* flag, auto& value, const char* form, const char* help) {
    return app.add_option(flag, value, help)->option_text(form);
  };
  ExpertsRequest& request = command.request;
  add("MODEL", request.model, " ", "A config.json, its folder, or a name on Hugging Face")
      ->required();
  add("--machine", request.machine, "FILE", "One with [dram.pim], or 8xFILE for eight (required)")
      ->required();
  add("--trace", request.trace, "FILE", "The routing, from `sunward experts record`");
  add("--skew", request.skew, "S", "Without a trace: Zipf's exponent, from 0 to 4. Default: 1")
      ->excludes("--trace");
  add("--context", request.options.context, "N", "Tokens in each sequence. Default: 1024");
  add("--batch", request.options.batches, "N,N",
      "Sequences on each device. Default: 1, 2, 4, ... 256")
      ->delimiter(',')
      ->allow_extra_args(false);
  add("--threshold", request.options.threshold, "N",
      "The static rule's most tokens in memory. Default: the break-even");
  add("--seed", request.options.seed, "N", "Chooses each step's tokens. Default: 1");
  add_exports(app, command.exports);
  add_json(app, command.json);
}

[[noreturn]] void refuse_usage(const CLI::App& app, const CLI::ParseError& error) {
  const std::vector<CLI::App*> named = app.get_subcommands();
  if (!named.empty()) {
    throw InputError("{}; see `sunward {} --help`", printable(error.what()), named[0]->get_name());
  }
  const std::vector<std::string> unknown = app.remaining();
  throw InputError(
      "{}; use optimize, run, bound, profile, bench, check, knowledge, mapping, machine, translate "
      "or mcp, or see `sunward --help`",
      unknown.empty() ? "no command was given" : quote(unknown[0]) + " is not a command");
}

}  // namespace

Command parse_command_line(int argc, const char* const* argv) {
  CLI::App app("Sunward finds how fast a neural network could run, and compiles it to get close.",
               "sunward");
  app.set_version_flag("--version", "sunward " SUNWARD_VERSION, "Print the version and exit");
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.require_subcommand(1);

  Command chosen;
  OptimizeCommand optimize;
  RunCommand run;
  BoundCommand bound;
  ProfileCommand profile;
  BenchCommand bench;
  CheckCommand check;
  MachineCommand machine;
  describe(add_command(app, "optimize", "Compile, verify and tune a model", optimize, chosen),
           optimize);
  describe(add_command(app, "run", "Run and time an artifact", run, chosen), run);
  describe(add_command(app, "bound", "Say how fast a model could be", bound, chosen), bound);
  describe(add_command(app, "profile", "Say where a model's time goes, and why", profile, chosen),
           profile);
  describe(add_command(app, "bench", "Judge and time a solution to a problem", bench, chosen),
           bench);
  describe(add_command(app, "check", "Prove or refute a kernel's invariants", check, chosen),
           check);
  describe(add_command(app, "machine", "Say what this hardware can do", machine, chosen), machine);
  MappingCommand mapping;
  CLI::App& mappings = *app.add_subcommand("mapping", "Say what a tiling costs")
                            ->group("Commands")
                            ->require_subcommand(1);
  add_mapping_actions(mappings, mapping, chosen);
  KnowledgeCommand knowledge;
  describe(add_command(app, "knowledge", "What tuning has learned; export and import it", knowledge,
                       chosen),
           knowledge);
  TranslateCommand translate;
  describe(add_command(app, "translate", "Have a language model turn source code into a .graph",
                       translate, chosen),
           translate);
  for (const auto& [name, help] : {std::pair{"chat", "Talk with a language model"},
                                   {"serve", "Serve a language model through OpenAI's API"}}) {
    if (argc > 1 && std::string_view(argv[1]) == name)
      return PythonCommand{"sunward._serve", {argv + 1, argv + argc}};
    app.add_subcommand(name, help)->group("Commands");
  }
  if (argc > 2 && std::string_view(argv[1]) == "experts" && std::string_view(argv[2]) == "record")
    return PythonCommand{"sunward._record.routing", {argv + 3, argv + argc}};
  ExpertsCommand simulate;
  CLI::App& experts = *app.add_subcommand("experts", "Simulate experts in memory that computes")
                           ->group("Commands")
                           ->require_subcommand(1);
  describe(add_command(experts, "simulate", "Compare ways to split experts with the GPU", simulate,
                       chosen),
           simulate);
  experts.add_subcommand("record", "Write a model's routing for a text")->group("Commands");
  for (const auto& [name, module, help] :
       {std::tuple{"checkpoint", "sunward._checkpoint", "Show, verify or export a checkpoint"},
        {"query", "sunward._tables", "Run SQL over Parquet, CSV and Arrow files"},
        {"lag", "sunward._lag", "Say what latency costs a robot's task"},
        {"fleet", "sunward._fleet", "Plan and serve one pool of servers for many robots"},
        {"agent", "sunward._agent", "Compile a web task into a checked plan, and run it"}}) {
    if (argc > 1 && std::string_view(argv[1]) == name)
      return PythonCommand{module, {argv + 2, argv + argc}};
    app.add_subcommand(name, help)->group("Commands");
  }
  McpCommand mcp;
  add_command(app, "mcp", "Serve these commands to a coding agent", mcp, chosen);
  ExamCommand exam;
  describe(add_command(mappings, "exam", "Test whether a language model can reason about mappings",
                       exam, chosen),
           exam);
  app.footer(kFooter);  // Last, so that the commands do not inherit it.

  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return PrintCommand{app.help()};
  } catch (const CLI::CallForVersion& version) {
    return PrintCommand{fmt::format("{}\n", version.what())};
  } catch (const CLI::ParseError& error) {
    refuse_usage(app, error);
  }
  return chosen;
}

}  // namespace sunward::cli
