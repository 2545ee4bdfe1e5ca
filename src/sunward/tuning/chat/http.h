#pragma once

#include <functional>
#include <string>
#include <vector>

namespace sunward::chat {

struct Url {
  std::string host;  ///< In lower case.
  std::string path;
  std::string shown;  ///< Without the user, password and query, any of which may be a secret.
  bool is_encrypted = false;
  bool is_loopback = false;
  bool has_secret = false;  ///< A user, a password, or a query with a key or a token.
};

/// Throws InputError unless it is a whole http or https address.
Url parse_url(const std::string& text);
std::string with_path(const std::string& url, const std::string& path);

struct Response {
  long status = 0;  ///< 0 if none came; `body` then says why.
  std::string body;
  double retry_after_seconds = 0;
};

/// Follows no redirect, so the headers reach only the host named. It uses no proxy for loopback.
Response post(const std::string& url, const std::vector<std::string>& headers,
              const std::string& body, double timeout_seconds,
              const std::function<bool()>& should_stop);

}  // namespace sunward::chat
