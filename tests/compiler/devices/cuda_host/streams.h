#pragma once

#include <functional>

namespace cuda_host {

/// Does the work now, or adds it to the graph that the stream is capturing.
void enqueue(void* stream, const std::function<void()>& work);

/// How often a graph, and the library's product, have been launched in this process.
extern "C" int cuda_host_graph_launches;
extern "C" int cuda_host_library_calls;

}  // namespace cuda_host
