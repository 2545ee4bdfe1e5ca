// run FOLDER LENGTH: calls that module with the tokens (0, 1), (2, 3) and so on.

#include <sunward/error.h>
#include <sunward/module.h>

#include <iostream>

int main(int count, char** arguments) try {
  using sunward::Array;
  using sunward::DType;
  if (count != 3) throw sunward::InputError("usage: run FOLDER LENGTH");
  const auto pool = std::make_shared<sunward::Pool>();
  const sunward::Module module(arguments[1], pool);

  const Array x(DType::f32, {1, 8, 2});
  pool->run(x.size(),
            [&](int64_t i, int /*thread*/) { x.set(i, {.real = static_cast<double>(i)}); });
  const Array lengths = Array::of_integers(DType::i32, {1}, {std::stoi(arguments[2])});
  for (const std::string& name : module.entry_names()) {
    const Array y = module.entry(name).run({x, lengths})[0];
    std::cout << name << ": " << y.real_at(0) << ' ' << y.real_at(1) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
