// A program that runs a model of prefix `model` once, for an emulator:
//
//     program WEIGHTS SIZES WORKSPACE INPUT... OUTPUT...
//
// All but the first are files of the right size, which it uses as the model's buffers.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model.h"

static void* map_shared(const char* path, size_t* bytes) {
  const int file = open(path, O_RDWR);
  *bytes = lseek(file, 0, SEEK_END);
  return mmap(nullptr, *bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

int main(int count, char** paths) {
  model_instance* model = nullptr;
  if (const int status = model_create(paths[1], 0, &model)) return status;
  size_t inputs = 0;
  size_t outputs = 0;
  model_count_tensors(model, &inputs, &outputs);
  size_t bytes = 0;
  void** buffers = (void**)__builtin_alloca(count * sizeof(void*));
  for (int i = 4; i < count; ++i) buffers[i - 4] = map_shared(paths[i], &bytes);
  const int64_t* sizes = (const int64_t*)map_shared(paths[2], &bytes);
  void* workspace = map_shared(paths[3], &bytes);
  return model_run(model, sizes, buffers, buffers + inputs, workspace, bytes, nullptr);
}
