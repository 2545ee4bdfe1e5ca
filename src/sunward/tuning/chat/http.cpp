#include "sunward/tuning/chat/http.h"

#include <arpa/inet.h>
#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <memory>

#include "sunward/core/base/file_ending.h"
#include "sunward/error.h"

namespace sunward::chat {
namespace {

constexpr size_t kMostResponseBytes = size_t{16} << 20;

using UrlHandle = std::unique_ptr<CURLU, decltype(&curl_url_cleanup)>;

std::string part_of(const UrlHandle& url, CURLUPart part) {
  char* text = nullptr;
  if (curl_url_get(url.get(), part, &text, 0) != CURLUE_OK) return "";
  const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
  return text;
}

UrlHandle handle_of(const std::string& text) {
  UrlHandle url(curl_url(), curl_url_cleanup);
  const bool is_valid = curl_url_set(url.get(), CURLUPART_URL, text.c_str(), 0) == CURLUE_OK;
  const std::string scheme = part_of(url, CURLUPART_SCHEME);
  if (!is_valid || (scheme != "http" && scheme != "https"))
    throw InputError("--llm needs an http or https address, such as http://localhost:8080/v1");
  return url;
}

/// curl gives localhost its address without asking a resolver. No other name is trusted.
bool is_loopback(const std::string& host) {
  in_addr address{};
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &address) == 1 &&
          ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
}

bool has_secret(const UrlHandle& url) {
  const std::string query = lower_case(part_of(url, CURLUPART_QUERY));
  const auto is_in_query = [&](const char* name) { return query.find(name) != std::string::npos; };
  return !part_of(url, CURLUPART_USER).empty() || !part_of(url, CURLUPART_PASSWORD).empty() ||
         std::ranges::any_of(std::array{"key=", "token=", "secret=", "password="}, is_in_query);
}

size_t append_to_body(const char* bytes, size_t /*one*/, size_t count, void* body) {
  auto& text = *static_cast<std::string*>(body);
  if (text.size() + count > kMostResponseBytes) return 0;
  text.append(bytes, count);
  return count;
}

int poll_stop(void* callback, curl_off_t /*to_get*/, curl_off_t /*got*/, curl_off_t /*to_send*/,
              curl_off_t /*sent*/) {
  const auto& should_stop = *static_cast<const std::function<bool()>*>(callback);
  return should_stop && should_stop() ? 1 : 0;
}

}  // namespace

Url parse_url(const std::string& text) {
  const UrlHandle url = handle_of(text);
  Url parsed{.host = lower_case(part_of(url, CURLUPART_HOST)),
             .path = part_of(url, CURLUPART_PATH),
             .is_encrypted = part_of(url, CURLUPART_SCHEME) == "https",
             .has_secret = has_secret(url)};
  parsed.is_loopback = is_loopback(parsed.host);
  for (const CURLUPart part : {CURLUPART_USER, CURLUPART_PASSWORD, CURLUPART_QUERY})
    curl_url_set(url.get(), part, nullptr, 0);
  parsed.shown = part_of(url, CURLUPART_URL);
  return parsed;
}

std::string with_path(const std::string& url, const std::string& path) {
  const UrlHandle handle = handle_of(url);
  curl_url_set(handle.get(), CURLUPART_PATH, path.c_str(), 0);
  return part_of(handle, CURLUPART_URL);
}

Response post(const std::string& url, const std::vector<std::string>& headers,
              const std::string& body, double timeout_seconds,
              const std::function<bool()>& should_stop) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> owner(curl_easy_init(),
                                                                  curl_easy_cleanup);
  CURL* const curl = owner.get();
  curl_slist* lines = nullptr;
  for (const std::string& header : headers) lines = curl_slist_append(lines, header.c_str());
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> lines_owner(
      lines, curl_slist_free_all);

  Response response;
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  // Otherwise http_proxy would carry the key off this computer, unencrypted.
  if (parse_url(url).is_loopback) curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, lines);
  curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.c_str());
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 15L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, 1 + static_cast<long>(timeout_seconds * 1000));
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, append_to_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &response.body);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, poll_stop);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &should_stop);
  const CURLcode code = curl_easy_perform(curl);
  if (code == CURLE_WRITE_ERROR) return {.body = "the reply is longer than 16 MiB"};
  if (code != CURLE_OK) return {.body = curl_easy_strerror(code)};
  curl_off_t retry_after = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
  response.retry_after_seconds = static_cast<double>(retry_after);
  return response;
}

}  // namespace sunward::chat
