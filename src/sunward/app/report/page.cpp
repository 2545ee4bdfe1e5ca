#include "sunward/app/report/page.h"

#include <fmt/format.h>

#include "sunward/analysis/bound/resources.h"
#include "sunward/app/report/charts.h"
#include "sunward/error.h"

namespace sunward {
namespace {

constexpr std::string_view kStyle =
#include "report.css.text"
    ;
constexpr std::string_view kScript =
#include "report.js.text"
    ;

constexpr std::string_view kPage = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} - Sunward</title>
<style>
{style}</style>
</head>
<body>
<h1>{title}</h1>
<p class="verdict">{verdict}</p>
<dl>
{facts}</dl>
<div class="charts">
{charts}</div>
{sheets}{sources}<footer>Sunward {version}</footer>
<script>
{script}</script>
</body>
</html>
)";

std::string facts_html(const std::vector<Fact>& facts) {
  std::string html;
  for (const auto& [label, text] : facts)
    html += fmt::format("<dt>{}</dt><dd>{}</dd>\n", escaped(label), escaped(text));
  return html;
}

const char* style_of(Table::Kind kind) {
  return kind == Table::Kind::figure ? "figure" : kind == Table::Kind::word ? "word" : "name";
}

std::string table_html(const Sheet& sheet, size_t most_rows) {
  std::string html = "<table>\n<thead><tr>";
  for (const auto& [title, kind] : sheet.columns)
    html += fmt::format(R"(<th class="{}" tabindex="0">{}</th>)", style_of(kind), escaped(title));
  html += "</tr></thead>\n<tbody>\n";
  for (size_t row = 0; row < std::min(sheet.rows.size(), most_rows); ++row) {
    html += "<tr>";
    for (size_t i = 0; i < sheet.columns.size(); ++i) {
      const Sheet::Cell& cell = sheet.rows[row][i];
      html += fmt::format(R"(<td class="{}"{}>{}</td>)", style_of(sheet.columns[i].kind),
                          cell.value ? fmt::format(R"( data-value="{}")", *cell.value) : "",
                          escaped(cell.text));
    }
    html += "</tr>\n";
  }
  return html + "</tbody>\n</table>\n";
}

std::string sources_html(const Page& page) {
  std::string html = page.sources.empty() ? "" : "<h2>Source</h2>\n";
  for (const auto& [name, text] : page.sources)
    html += fmt::format("<details{}><summary>{}</summary><pre>{}</pre></details>\n",
                        page.opens_sources ? " open" : "", escaped(name), escaped(text));
  return html;
}

}  // namespace

Page::Roofs roofs_of(const Machine& machine, DType type) {
  Page::Roofs roofs{bound::peak_flops(machine, type)};
  // Main memory and the fastest cache; the lines of those between would lie too close.
  for (const Memory& level : machine.memories) {
    if (level.bytes_per_second > 0 &&
        (roofs.bandwidths.empty() || &level == &machine.memories.back()))
      roofs.bandwidths.emplace_back(printable(level.name), level.bytes_per_second);
  }
  return roofs;
}

Page::Mark mark_of(std::string_view name, double seconds, double bound_seconds, const Work& work) {
  return {cell::text(name).text, seconds, bound_seconds, work.flops(), work.bytes()};
}

std::string html_text(const Page& page) {
  std::string sheets;
  for (const Sheet& sheet : page.sheets)
    sheets += fmt::format("<h2>{}</h2>\n<div class=\"sheet\">{}</div>\n", escaped(sheet.title),
                          table_html(sheet, SIZE_MAX));
  return fmt::format(kPage, fmt::arg("title", escaped(page.title)), fmt::arg("style", kStyle),
                     fmt::arg("verdict", escaped(page.verdict)),
                     fmt::arg("facts", facts_html(page.facts)),
                     fmt::arg("charts", roofline_html(page) + bars_html(page) +
                                            plot_html(page.plot) + timeline_html(page.timeline)),
                     fmt::arg("sheets", sheets), fmt::arg("sources", sources_html(page)),
                     fmt::arg("version", SUNWARD_VERSION), fmt::arg("script", kScript));
}

std::string html_fragment(const Page& page) {
  constexpr size_t kRowsInNotebook = 15;
  // The classes keep a notebook from taking dollar signs in a name for mathematics.
  std::string html =
      fmt::format("<div class=\"tex2jax_ignore mathjax_ignore\"><p><b>{}</b></p>\n<dl>{}</dl>\n",
                  escaped(page.verdict), facts_html(page.facts));
  for (const Sheet& sheet : page.sheets) {
    html += fmt::format("<p>{}{}</p>\n{}", escaped(sheet.title),
                        sheet.rows.size() > kRowsInNotebook
                            ? fmt::format(" ({} of {})", kRowsInNotebook, sheet.rows.size())
                            : "",
                        table_html(sheet, kRowsInNotebook));
  }
  return html + "</div>\n";
}

}  // namespace sunward
