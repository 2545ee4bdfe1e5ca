#pragma once

#include "sunward/tuning/chat/conversation.h"
#include "sunward/tuning/knowledge/actor.h"

// What the actor and the critic are asked, and how their replies are read.

namespace sunward {

chat::Conversation actor_prompt(const knowledge::Subject& subject, const std::string& kernel,
                                const std::vector<knowledge::Move>& moves,
                                const knowledge::Beliefs& beliefs,
                                const std::vector<knowledge::Trial>& past);
/// 1 if the reply makes no usable prediction.
double predicted_ratio(const std::string& reply);

chat::Conversation critic_prompt(const std::vector<knowledge::Trial>& trials,
                                 const std::vector<knowledge::Note>& known);
/// A constraint stands only on an action that these trials tried without gain. Nonsense gives no
/// notes.
std::vector<knowledge::Note> notes_in(const std::string& reply, const std::string& author,
                                      const std::vector<knowledge::Trial>& trials,
                                      const std::vector<knowledge::Note>& known);

}  // namespace sunward
