"""HTML and SVG. Whatever is not already `Markup` is escaped, so that users' text stays text."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from edge.views.snapshot import about
from edge.views.words import moment, unix_s

_STYLE = """
:root{color-scheme:light dark;--ink:#1c2430;--soft:#5b6675;--line:#d5dae1;--card:#fff;--page:#f1f3f6;
--plate:#eef1f5;--hit:#1463b8;--clear:#1b7a43;--warning:#a85a00;--critical:#c22126}
@media screen and (prefers-color-scheme:dark){:root{--ink:#e4e8ee;--soft:#9aa5b4;--line:#39424f;
--card:#1d232c;--page:#12161c;--plate:#272f3a;--hit:#62aaf7}}
*{box-sizing:border-box}
body{margin:0 auto;padding:12px;max-width:1240px;background:var(--page);color:var(--ink);
font:15px/1.4 system-ui,sans-serif;overflow-wrap:anywhere}
h1{font-size:22px;margin:0}h2{font-size:16px;margin:0 0 8px}
header{display:flex;flex-wrap:wrap;gap:0 12px;align-items:baseline;justify-content:space-between}
.cards{display:grid;gap:12px;grid-template-columns:repeat(auto-fit,minmax(min(100%,370px),1fr))}
section{background:var(--card);border:1px solid var(--line);border-radius:8px;padding:12px;min-width:0;
break-inside:avoid}
.wide{grid-column:1/-1;break-inside:auto}.note{color:var(--soft);font-size:13px;margin:6px 0 0}
.banner{padding:10px 12px;margin:10px 0 12px;border-radius:8px;font-weight:600;font-size:17px}
.banner p{margin:4px 0 0;font-weight:400;font-size:15px}
.banner,.level{color:#fff;background:var(--level);print-color-adjust:exact}
.level{padding:1px 7px;border-radius:9px;font-size:13px;white-space:nowrap}
.clear{--level:var(--clear)}.warning{--level:var(--warning)}.critical{--level:var(--critical)}
.scroll{overflow-x:auto}table{border-collapse:collapse;width:100%;font-size:14px;overflow-wrap:break-word}
td,th{text-align:left;vertical-align:top;padding:4px 10px 4px 0;border-bottom:1px solid var(--line)}
th{color:var(--soft);font-weight:400}tr:last-child td{border:0}
ul{list-style:none;margin:0;padding:0}li+li{border-top:1px solid var(--line);margin-top:5px;padding-top:5px}
svg{display:block;width:100%;max-height:80vh}svg+svg{margin-top:8px}
svg text{fill:var(--soft);font-size:11px}.rule{stroke:var(--line)}
.bar{fill:var(--hit)}.deaf{fill:var(--soft);opacity:.22}
.trace{fill:none;stroke:var(--hit);stroke-width:1.5;stroke-linejoin:round}
.plate{fill:var(--plate);stroke:var(--soft)}.zone{fill:none;stroke:var(--soft);stroke-width:.6}
.zone.warning,.zone.critical{fill:var(--level);fill-opacity:.25;stroke:var(--level);stroke-width:2}
svg .name{fill:var(--ink);font-weight:600;paint-order:stroke;stroke:var(--plate);stroke-width:2.5px}
.hole{fill:var(--card);stroke:var(--soft)}.fitting{fill:var(--soft);opacity:.45}
.hit{fill:var(--hit)}.unsure{fill:none;stroke:var(--soft)}.newest{fill:none;stroke:var(--ink);stroke-width:1.5}
.sensor{fill:var(--ink);stroke:var(--card)}.key{white-space:nowrap;margin-right:10px}
#lost{display:none}.lost #lost{display:block}.lost main{opacity:.35;filter:grayscale(1)}
"""


class Markup(str):
    __slots__ = ()


def tag(name: str, /, *children: Any, **attributes: Any) -> Markup:
    """A child is text, markup, or any number of those. `class_` gives class, and `aria_label` aria-label."""
    pairs = "".join(_attribute(key, value) for key, value in attributes.items())
    return Markup(f"<{name}{pairs}>{joined(children)}</{name}>")


def _attribute(key: str, value: object) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return f' {key.rstrip("_").replace("_", "-")}="{escape(text)}"'


def joined(content: Any) -> Markup:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str | int | float):
        return Markup(escape(str(content)))
    return Markup("".join(joined(part) for part in content or ()))


def document(title: str, *body: Any) -> str:
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">'
        '<link rel="icon" href="data:,">'
    )
    page = tag("head", head, tag("title", title), tag("style", Markup(_STYLE))), tag("body", body)
    return "<!doctype html>" + tag("html", page, lang="en")


def card(title: str, *content: Any, is_wide: bool = False) -> Markup:
    return tag("section", tag("h2", title), content, class_="wide" * is_wide)


def note(*content: Any) -> Markup:
    return tag("p", content, class_="note")


def badge(level: str) -> Markup:
    return tag("span", level, class_=f"level {level}")


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Markup:
    head = tag("tr", (tag("th", name) for name in header)) if header else None
    body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    return tag("div", tag("table", head, body), class_="scroll")


def alert_list(alerts: Sequence[dict[str, Any]]) -> Markup:
    items = (
        tag(
            "li",
            (badge(alert["level"]), " ", tag("b", about(alert)), " "),
            tag("span", moment(unix_s(alert["time"])), class_="note key"),
            tag("div", alert["reason"]),
        )
        for alert in alerts
    )
    return tag("ul", items) if alerts else note("None.")
