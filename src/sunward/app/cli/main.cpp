#include <csignal>
#include <new>

#include "sunward/app/cli/commands.h"
#include "sunward/app/cli/console.h"

namespace sunward::cli {
namespace {

ExitStatus fail(ExitStatus status, std::string_view message) {
  print_message(message);
  return status;
}

ExitStatus run_program(int argc, const char* const* argv) {
  try {
    const Command command = parse_command_line(argc, argv);
    const Answer answer =
        std::visit([](const auto& chosen) { return Answer{execute(chosen)}; }, command);
    print_result(answer.text);
    return answer.status;
  } catch (const InputError& error) {
    return fail(kUnusableInput, error.what());
  } catch (const VerificationError& error) {
    return fail(kWrongResult, error.what());
  } catch (const Interrupted& error) {
    return fail(kInterrupted, error.what());
  } catch (const Error& error) {
    return fail(kFault, error.what());
  } catch (const std::bad_alloc&) {
    return fail(kFault, "there is not enough memory; use smaller sizes or a larger machine");
  } catch (const std::exception& error) {
    return fail(kFault, printable(error.what()));
  }
}

}  // namespace
}  // namespace sunward::cli

int main(int argc, char** argv) {
  // A reader that leaves, such as `head`, must not cost the user an artifact.
  std::signal(SIGPIPE, SIG_IGN);
  return sunward::cli::run_program(argc, argv);
}
