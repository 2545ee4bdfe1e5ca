// Requests on standard input and replies on standard output, as judge/remote.h describes them.
#pragma once

#include <unistd.h>

#include "device.h"

namespace {

int reply_file = 1;

// A program ends when its input does.
void receive(void* to, long bytes) {
  for (long done = 0; done < bytes;) {
    const long count = read(0, (char*)to + done, bytes - done);
    if (count <= 0) exit(0);
    done += count;
  }
}

long receive_word() {
  long word;
  receive(&word, sizeof word);
  return word;
}

void* take_memory(long bytes) {
  void* memory = aligned_alloc(64, (bytes + 64) / 64 * 64);
  if (memory == nullptr) fprintf(stderr, "there is not enough memory for %ld bytes", bytes);
  if (memory == nullptr) exit(1);
  return memory;
}

// A length and that many bytes, to which it adds a zero.
char* receive_bytes(long* bytes) {
  *bytes = receive_word();
  char* data = (char*)take_memory(*bytes);
  receive(data, *bytes);
  data[*bytes] = 0;
  return data;
}

void send(const void* from, long bytes) {
  for (long done = 0; done < bytes;) {
    const long count = write(reply_file, (const char*)from + done, bytes - done);
    if (count <= 0) exit(1);
    done += count;
  }
}

void reply(bool succeeded, const void* data = nullptr, long bytes = 0) {
  const long head[] = {succeeded, succeeded ? bytes : (long)strlen(failure)};
  send(head, sizeof head);
  send(succeeded ? data : failure, head[1]);
}

// Whatever drivers print goes to standard error from here on.
void greet() {
  reply_file = dup(1);
  dup2(2, 1);
  send("sunward\n", 8);
}

}  // namespace
