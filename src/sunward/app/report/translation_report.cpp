#include "sunward/app/report/translation_report.h"

#include "sunward/app/report/document.h"
#include "sunward/core/base/units.h"
#include "sunward/error.h"

namespace sunward {

std::string terminal_text(const TranslationReport& report) {
  return fmt::format("Wrote {}, whose outputs match the original's. {} took {} and {}.\n",
                     printable(report.output), printable(report.model),
                     count_text(report.attempts, "attempt"), count_text(report.tokens, "token"));
}

std::string json_text(const TranslationReport& report) {
  return document({{"output", report.output},
                   {"model", report.model},
                   {"attempts", report.attempts},
                   {"tokens", report.tokens}});
}

}  // namespace sunward
