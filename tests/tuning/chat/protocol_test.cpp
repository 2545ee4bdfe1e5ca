#include "sunward/tuning/chat/protocol.h"

#include <gmock/gmock.h>

#include <cstdlib>

#include "sunward/error.h"

// A Protocol opens no connection, so nothing here reaches a network.

namespace sunward::chat {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;
using enum Reply::End;

class ChatProtocol : public testing::Test {
 protected:
  ChatProtocol() {
    for (const char* name : {"SUNWARD_LLM_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"})
      unsetenv(name);
  }

  static void expect_refused(const std::string& url) {
    EXPECT_THAT([&] { const Protocol protocol(url); },
                ThrowsMessage<InputError>(AllOf(HasSubstr("unencrypted"), Not(HasSubstr("s3cr")))))
        << url;
  }
  static Reply openai(const std::string& choice, const std::string& usage = "null") {
    return Protocol("http://localhost/v1")
        .replies_in(R"({"choices": [)" + choice + R"(], "usage": )" + usage + "}", 100)
        .at(0);
  }
};

TEST_F(ChatProtocol, SendsAKeyOnlyEncryptedOrToLoopback) {
  setenv("SUNWARD_LLM_KEY", "s3cret", 1);
  for (const char* url : {"http://llm.invalid/v1", "HTTP://192.0.2.1:8000", "http://[2001:db8::1]",
                          "http://localhost.llm.invalid", "http://127.0.0.1.llm.invalid",
                          "http://localhost@llm.invalid", "http://llm.invalid/v1/messages"})
    expect_refused(url);
  for (const char* url : {"https://llm.invalid", "http://LocalHost:1", "http://127.0.0.1",
                          "http://127.8.9.1", "http://[::1]:8080/v1"})
    EXPECT_THAT(Protocol(url).headers(), Contains("Authorization: Bearer s3cret")) << url;
}

TEST_F(ChatProtocol, GuardsVendorsKeysAndThoseInTheAddress) {
  setenv("OPENAI_API_KEY", "s3cret", 1);
  setenv("ANTHROPIC_API_KEY", "s3cret", 1);
  for (const char* url : {"http://api.openai.com/v1", "http://API.anthropic.com",
                          "http://me:s3cret@llm.invalid", "http://llm.invalid/?api-key=s3cret"})
    expect_refused(url);
  EXPECT_THAT(Protocol("http://llm.invalid").headers(), Not(Contains(HasSubstr("s3cret"))));
}

TEST_F(ChatProtocol, NamesTheLimitAsTheHostWants) {
  const auto request = [](const char* url) { return Protocol(url).request("m", {"", {"hi"}}, 7); };
  for (const char* url : {"https://api.openai.com", "https://eu.api.openai.com",
                          "https://ours.openai.azure.com/openai/v1"})
    EXPECT_THAT(request(url), HasSubstr(R"("max_completion_tokens":7)")) << url;
  for (const char* url : {"http://localhost", "https://api.anthropic.com"})
    EXPECT_THAT(request(url), HasSubstr(R"("max_tokens":7)")) << url;
}

TEST_F(ChatProtocol, KnowsEveryWordForACutOff) {
  const Protocol messages("http://localhost/v1/messages");
  const auto ends = [&](const std::string& reason) {
    return std::pair(
        openai(R"({"message": {"content": "a"}, "finish_reason": )" + reason + "}").end,
        messages.replies_in(R"({"content": [], "stop_reason": )" + reason + "}", 100).at(0).end);
  };
  for (const std::string reason : {"length", "model_length", "max_tokens", "MAX_TOKENS",
                                   "model_context_window_exceeded", "pause_turn", "abort"})
    EXPECT_EQ(ends('"' + reason + '"'), std::pair(cut_off, cut_off)) << reason;
  for (const std::string reason : {R"("stop")", R"("end_turn")", R"("eos_token")", "null"})
    EXPECT_EQ(ends(reason), std::pair(complete, complete)) << reason;
}

TEST_F(ChatProtocol, NoticesACutOffThatTheServerDoesNotName) {
  const std::string stopped = R"({"message": {"content": "a"}, "finish_reason": "stop"})";
  EXPECT_EQ(openai(stopped, R"({"completion_tokens": 100})").end, cut_off);
  EXPECT_EQ(openai(stopped, R"({"completion_tokens": 99, "prompt_tokens": null})").end, complete);
  EXPECT_EQ(openai(R"({"finish_reason": "length"})").end, cut_off);
  EXPECT_EQ(openai(R"({"message": {"content": "<think>Let me"}})").end, cut_off);
  EXPECT_FALSE(last_code_block("```a\ndraft\n```\nBetter:\n```a\nfin"));
}

TEST_F(ChatProtocol, LeavesTheReasoningOut) {
  EXPECT_EQ(openai(R"({"message": {"content": "<think>draft</think>answer"}})").text, "answer");
  const Reply parts = openai(
      R"({"message": {"content": [{"type": "thinking"}, {"type": "text", "text": "answer"}]}})");
  EXPECT_EQ(parts.text, "answer");
}

}  // namespace
}  // namespace sunward::chat
