/* Runs the artifact that `make demo` leaves in build/demo, with neither Sunward nor Python:
 *
 *   cc -std=c99 -I build/demo examples/run_artifact.c build/demo/model.so -o build/run_artifact
 *   build/run_artifact build/demo/weights.safetensors
 *
 * Another artifact with one float32 input and output has its own prefix in place of `demo`.
 */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static void check(sunward_status status) {
  if (status == SUNWARD_OK) return;
  fprintf(stderr, "%s\n", demo_status_message(status));
  exit(EXIT_FAILURE);
}

static void* allocate(size_t bytes) {
  void* memory = malloc(bytes);
  if (memory == NULL) check(SUNWARD_NO_RESOURCES);
  return memory;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s WEIGHTS.safetensors\n", argv[0]);
    return EXIT_FAILURE;
  }
  demo_instance* model = NULL;
  check(demo_create(argv[1], /*threads=*/0, &model));

  sunward_tensor input, output;
  size_t workspace_bytes = 0;
  check(demo_describe_input(model, NULL, 0, &input));
  check(demo_describe_output(model, NULL, 0, &output));
  check(demo_workspace_size(model, NULL, &workspace_bytes));

  float* image = allocate(input.bytes);
  float* scores = allocate(output.bytes);
  void* workspace = allocate(workspace_bytes);
  for (size_t i = 0; i < input.bytes / sizeof(float); ++i) image[i] = (float)(i % 256) / 256;

  const void* inputs[] = {image};
  void* outputs[] = {scores};
  check(demo_run(model, NULL, inputs, outputs, workspace, workspace_bytes, NULL));

  size_t best = 0;
  for (size_t i = 1; i < output.bytes / sizeof(float); ++i) {
    if (scores[i] > scores[best]) best = i;
  }
  printf("%s[%zu] = %.9g\n", output.name, best, scores[best]);

  free(workspace);
  free(scores);
  free(image);
  check(demo_destroy(model));
  return EXIT_SUCCESS;
}
