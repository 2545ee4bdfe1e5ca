// A program that calls a finished artifact for the judge, through its C interface. model.h comes
// first, and API(name) adds its prefix. The program gets the weights file, and then any number of
// calls: how often to repeat, the sizes and the inputs. Each is answered with each output's shape
// and bytes, and then with the seconds of the repeats.
#pragma once

#include <sys/mman.h>

#include "channel.h"

namespace {

API(instance) * model;

bool is_ok(sunward_status status) {
  // The judge tells a refusal of the inputs from a fault by this word.
  const char* kind = status == SUNWARD_BAD_INDEX ? "refused: " : "";
  return status == SUNWARD_OK || fail("%s%s", kind, API(status_message)(status));
}

bool create() {
  long bytes = 0;
  char* weights = receive_bytes(&bytes);
  FILE* file = fdopen(memfd_create("weights", 0), "w");
  if (file == nullptr || fwrite(weights, 1, bytes, file) != (size_t)bytes || fflush(file) != 0)
    return fail("the weights could not be stored");
  free(weights);
  char path[64];
  snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
  const bool created = is_ok(API(create)(path, 0, &model));
  fclose(file);
  return created;
}

bool run_timed(const long* sizes, void** inputs, void** outputs, void* workspace, size_t bytes,
               double* seconds) {
#ifdef SUNWARD_ON_DEVICE
  return is_ok(API(run_timed)(model, sizes, inputs, outputs, seconds));
#else
  const double start = wall_seconds();
  const bool done = is_ok(API(run)(model, sizes, inputs, outputs, workspace, bytes, nullptr));
  *seconds = wall_seconds() - start;
  return done;
#endif
}

void answer_call(long repeats) {
  size_t input_count = 0, output_count = 0, workspace_bytes = 0;
  long bytes = 0;
  const long* sizes = (const long*)receive_bytes(&bytes);
  bool done = is_ok(API(count_tensors)(model, &input_count, &output_count)) &&
              is_ok(API(workspace_size)(model, sizes, &workspace_bytes));
  void** inputs = (void**)__builtin_alloca((input_count + output_count) * sizeof(void*));
  void** outputs = inputs + input_count;
  sunward_tensor* forms = (sunward_tensor*)calloc(output_count, sizeof(sunward_tensor));
  for (size_t i = 0; i < input_count; ++i) inputs[i] = receive_bytes(&bytes);
  for (size_t i = 0; i < output_count; ++i) {
    done = done && is_ok(API(describe_output)(model, sizes, i, &forms[i]));
    outputs[i] = take_memory(forms[i].bytes);
  }
  void* workspace = take_memory(workspace_bytes);
  done = done && is_ok(API(run_and_describe)(model, sizes, inputs, outputs, workspace,
                                             workspace_bytes, nullptr, forms));
  for (size_t i = 0; i < output_count; ++i) {
    reply(done, forms[i].shape, forms[i].rank * sizeof(int64_t));
    reply(done, outputs[i], forms[i].bytes);
  }
  double* seconds = (double*)__builtin_alloca(repeats * sizeof(double));
  for (long i = 0; done && i < repeats; ++i)
    done = run_timed(sizes, inputs, outputs, workspace, workspace_bytes, &seconds[i]);
  reply(done, seconds, repeats * sizeof(double));
  for (size_t i = 0; i < input_count + output_count; ++i) free(inputs[i]);
  free(workspace);
  free(forms);
}

}  // namespace

int main() {
  greet();
  const bool created = create();
  reply(created);
  while (created) answer_call(receive_word());
}
