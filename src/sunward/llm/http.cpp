#include "sunward/llm/http.h"

#include <curl/curl.h>

#include <memory>

#include "sunward/base/error.h"

namespace sunward::llm {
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
  for (const CURLUPart part : {CURLUPART_USER, CURLUPART_PASSWORD, CURLUPART_QUERY})
    curl_url_set(url.get(), part, nullptr, 0);
  return {part_of(url, CURLUPART_HOST), part_of(url, CURLUPART_PATH), part_of(url, CURLUPART_URL)};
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

}  // namespace sunward::llm
