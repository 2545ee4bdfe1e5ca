#include "sunward/systems/agent/planning/plan_template.h"

#include <gtest/gtest.h>

namespace sunward::agent {
namespace {

/// What the plan of `task` becomes for `other`, through its stored form.
std::optional<std::string> reused(const std::string& task, const std::string& plan,
                                  const std::string& other) {
  const Toolset tools = read_tools(parse_json(R"([{"name": "f", "inputSchema": {"properties": {
      "a": {}, "b": {}, "price": {}, "box": {"enum": ["inbox", "sent"]}}}}])"));
  const std::string stored = json_of(PlanTemplate::of(task, plan, tools).json());
  return PlanTemplate::from_json(parse_json(stored)).plan_for(other);
}

TEST(PlanTemplate, ValuesOfTheTaskAreHoles) {
  EXPECT_EQ(reused("Add 3 of \"a b\".", "f(a='a b', b=3)['price']", "Add 12 of \"c\"."),
            "f(a='c', b=12)['price']");
  EXPECT_EQ(reused("Go to Oslo on 2027-01-02.", "f(a='Oslo', b='2027-01-02')",
                   "Go to Lima on 2028-11-12."),
            "f(a='Lima', b='2028-11-12')");
  EXPECT_EQ(reused("Open inbox", "f(box='inbox')", "Open sent"), "f(box='sent')");
}

TEST(PlanTemplate, AValueStaysText) {
  EXPECT_EQ(reused("Say \"hi\"", "f(a='hi')", "Say \"'); f(a='\\\n\""),
            R"x(f(a="'); f(a='\\\n"))x");
}

TEST(PlanTemplate, AnotherFormDoesNotMatch) {
  for (const char* other : {"Buy Lamp and then leave", "Buy everything", "Do not Buy Lamp",
                            "Buy Lamp, Mug", "Buy Lamp Tomorrow", "Buy Everything"})
    EXPECT_EQ(reused("Buy Kettle", "f(a='Kettle')", other), std::nullopt) << other;
  EXPECT_EQ(reused("Buy \"a\" now", "f(box='inbox', b='a')", "Buy \"b\" or \"c\" now"),
            std::nullopt);
  EXPECT_EQ(reused("On 2027-03-04", "f(a='2027-03-04')", "On 03/04/2027"), std::nullopt);
  EXPECT_EQ(reused("Open inbox", "f(box='inbox')", "Open all"), std::nullopt);
}

TEST(PlanTemplate, WhatMayBeDerivedOrAmbiguousIsNoHole) {
  const std::vector<std::array<std::string, 3>> cases{
      {"Stay 3 nights from 2027-03-01", "f(a='2027-03-01', b='2027-03-04')",
       "Stay 3 nights from 2027-05-01"},
      {"Greet Hazel", "f(a='Hazel', b='Hello, Hazel')", "Greet Rowan"},
      {"Greet Hazel", "f(a='Hazel', b=f'Hazel{1}')", "Greet Rowan"},
      {"Take 2", "f(a=2, b=round(f(), 2))", "Take 5"},
      {"Take 1", "f(a=1)", "Take 5"},
      {"Put 4 in box 4", "f(a=4)", "Put 5 in box 4"},
      {"Take -4", "f(a=-4)", "Take -4.5"}};
  for (const auto& [task, plan, other] : cases) {
    EXPECT_EQ(reused(task, plan, other), std::nullopt) << task;
    EXPECT_EQ(reused(task, plan, task), plan);
  }
}

}  // namespace
}  // namespace sunward::agent
