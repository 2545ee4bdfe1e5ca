// A language model writes a .graph, and the judge runs the original source as a solution to it.

#include <fmt/ranges.h>

#include "sunward/app/cli/commands.h"
#include "sunward/app/cli/console.h"
#include "sunward/app/report/translation_report.h"
#include "sunward/core/base/file_ending.h"
#include "sunward/core/base/npy.h"
#include "sunward/core/base/process.h"
#include "sunward/error.h"
#include "sunward/tuning/optimize/references.h"

namespace sunward::cli {
namespace {

constexpr int kTranslationAttempts = 4;
constexpr size_t kLongestSource = 256 << 10;

/// The judge passes PyTorch's tensors, which Triton wants and NumPy does not.
constexpr std::string_view kNumPyAdapter = R"(

if not {"torch", "triton"} & globals().keys():
    import torch as _torch

    _run_on_arrays = run

    def run(*tensors):
        result = _run_on_arrays(*(tensor.numpy() for tensor in tensors))
        return tuple(map(_torch.as_tensor, result)) if isinstance(result, (tuple, list)) else _torch.as_tensor(result)
)";

Path solution_in(const Path& folder, const Path& original, const std::string& source) {
  const std::string ending = ending_of(original);
  Path solution = folder / ("original" + ending);
  write_file(solution, std::vector<std::string_view>{source, ending == ".py" ? kNumPyAdapter : ""});
  return solution;
}

/// Empty if the original gives the graph's outputs.
std::string mismatch_of(const Path& graph, const Path& solution,
                        const std::vector<std::string>& inputs) {
  std::vector<std::string> words = {own_program(), "bench",         graph,         "--solution",
                                    solution,      "--seconds=0.1", "--no-compile"};
  for (const std::string& input : inputs) words.push_back("--input=" + input);
  const CommandResult judged = run_command(words);
  if (judged.status > kUnusableInput)
    throw Error("the judge could not compare them: {}", printable_lines(judged.output));
  return judged.status == 0 ? "" : judged.output;
}

std::string inputs_text(const std::vector<std::string>& inputs) {
  std::string text;
  for (const std::string& input : inputs) {
    const size_t equals = input.find('=');
    if (equals == std::string::npos)
      throw InputError("--input needs NAME=FILE.npy, not {}", quote(input));
    const Array array = read_npy(input.substr(equals + 1));
    text += fmt::format("input {}: {}[{}]\n", input.substr(0, equals), name_of(array.type()),
                        fmt::join(array.dims(), ", "));
  }
  return text;
}

void check_translation(const TranslateCommand& command) {
  if (std::ranges::count(std::array{".py", ".cu", ".cpp"}, ending_of(command.source)) == 0)
    throw InputError("{} is not a .py, .cu or .cpp file", quote(command.source));
  if (ending_of(command.output) != ".graph")
    throw InputError("the output must be a .graph file, not {}", quote(command.output));
  if (std::filesystem::exists(command.output))
    throw InputError("{} exists; choose another name", quote(command.output));
  if (command.llm.url.empty())
    throw InputError("translation needs a language model; give --llm URL --llm-model NAME");
}

}  // namespace

std::string execute(const TranslateCommand& command) {
  check_translation(command);
  const std::string source = read_file(command.source);
  if (source.size() > kLongestSource)
    throw InputError("{} is longer than 256 KiB", quote(command.source));
  const TemporaryFolder folder(std::filesystem::absolute(command.output).parent_path());
  const TemporaryFolder original;
  const Path solution = solution_in(original.path(), command.source, source);
  const Path graph = folder.path() / "translation.graph";
  chat::Client client(command.llm);
  chat::Conversation conversation{
      fmt::format("You translate programs into this language.\n\n{}", graph_reference()),
      {fmt::format("```\n{}\n```\nWrite what `run` computes, as one ```graph block with no "
                   "weights. Its outputs are those of `run`, in order, and its inputs are:\n{}",
                   source, inputs_text(command.inputs))}};
  const Progress progress;
  std::string objection;
  for (int attempt = 1; attempt <= kTranslationAttempts; ++attempt) {
    progress.show(fmt::format("attempt {} of {}", attempt, kTranslationAttempts));
    const chat::Reply reply = client.ask(conversation);
    if (reply.end != chat::Reply::End::complete) {
      // Its last whole block may be a draft, so none is judged.
      objection = fmt::format("the reply was {}", name_of(reply.end));
      conversation.turns.push_back(reply.text);
      conversation.turns.push_back(fmt::format(
          "That reply was {}. Be brief, and give the whole graph.", name_of(reply.end)));
      if (reply.end == chat::Reply::End::cut_off)
        objection += "; --llm-reply-tokens sets its limit";
      continue;
    }
    objection = "the reply has no closed code block";
    if (const auto code = chat::last_code_block(reply.text)) {
      write_file(graph, code->text);
      objection = mismatch_of(graph, solution, command.inputs);
    }
    if (objection.empty()) {
      write_file(command.output, read_file(graph));
      const TranslationReport report{command.output, command.llm.model, attempt,
                                     client.tokens_spent()};
      return command.json ? json_text(report) : terminal_text(report);
    }
    conversation.turns.push_back(reply.text);
    conversation.turns.push_back(
        "The judge took your graph as the problem and the program as its solution:\n" + objection +
        "\nGive a mended graph.");
  }
  throw VerificationError(
      "none of {} translations matched the original, so nothing was written. The last was "
      "turned down:\n{}",
      kTranslationAttempts, printable_lines(objection));
}

}  // namespace sunward::cli
