// compile MODEL FOLDER: makes a module of two entries, for any number of sequences and for one.

#include <sunward/compile.h>
#include <sunward/error.h>

#include <iostream>

int main(int count, char** arguments) try {
  if (count != 3) throw sunward::InputError("usage: compile MODEL FOLDER");
  const sunward::CompileResult result =
      sunward::compile({{.name = "batch", .model = arguments[1], .batch_invariant = "sequences"},
                        {.name = "single", .model = arguments[1], .dims = {{"sequences", {1, 1}}}}},
                       {}, arguments[2]);
  std::cout << result.proved << " of " << result.kernels << " kernels are proved\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
