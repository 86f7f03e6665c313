/* The page's style sheet. Marks in charts take their colour from `color`, as text does. */
#include "render/media/html.h"

static const char colours[] =
    ":root{color-scheme:light dark;--page:#f5f6f8;--card:#fff;--ink:#1c2128;--muted:#5d6673;"
    "--rule:#dde1e6;--good:#17753a;--warn:#8f5c00;--bad:#c3262e;"
    "--s0:#1c66c9;--s1:#d1570f;--s2:#0c8577;--s3:#9147c9}\n"
    "@media(prefers-color-scheme:dark){:root{--page:#101317;--card:#191d23;--ink:#e4e8ed;"
    "--muted:#9aa4b1;--rule:#313843;--good:#55c878;--warn:#e5b143;--bad:#ff7b7b;"
    "--s0:#6cb0ff;--s1:#ff9d5c;--s2:#45cdbb;--s3:#c89bf5}}\n"
    ".muted{color:var(--muted)}.good{color:var(--good)}.warn{color:var(--warn)}"
    ".bad{color:var(--bad)}\n"
    ".s0,a{color:var(--s0)}.s1{color:var(--s1)}.s2{color:var(--s2)}.s3{color:var(--s3)}\n";

static const char prose[] =
    "*{box-sizing:border-box}\n"
    "body{margin:0;background:var(--page);color:var(--ink);font:15px/1.5 system-ui,sans-serif;"
    "overflow-wrap:anywhere}\n"
    "main{max-width:62rem;margin:auto;padding:1.6rem clamp(.6rem,3vw,1.5rem)}\n"
    "h1{font-size:clamp(1.15rem,4vw,1.5rem);line-height:1.5;margin:0}\n"
    "h2{font-size:1.08rem;margin:0 0 .5rem}p{margin:.4rem 0}\n"
    ".verdict{display:inline-block;margin-right:.3em;padding:0 .5em;border-radius:6px;"
    "background:var(--muted);color:var(--card);font-size:.85em;letter-spacing:.04em}\n"
    ".verdict.good{background:var(--good)}.verdict.warn{background:var(--warn)}"
    ".verdict.bad{background:var(--bad)}\n"
    "section{margin-top:1rem;padding:1rem clamp(.7rem,3vw,1.3rem);background:var(--card);"
    "border:1px solid var(--rule);border-radius:8px}\n"
    ".edge-bad{border-left:4px solid var(--bad)}.edge-warn{border-left:4px solid var(--warn)}\n"
    "code,td.name{font:13px/1.5 ui-monospace,Menlo,Consolas,monospace}\n"
    "pre{margin:.4rem 0 .7rem;padding:.5rem .7rem;background:var(--page);border-radius:6px;"
    "white-space:pre-wrap}\n"
    "summary{margin-top:.6rem;color:var(--s0);cursor:pointer}\n";

static const char tables[] =
    ".scroll{margin:.6rem 0;overflow:auto}details .scroll{max-height:75vh}\n"
    "table{border-collapse:collapse;min-width:100%;font-size:14px}\n"
    "th,td{padding:.3rem .6rem;text-align:left;vertical-align:baseline}\n"
    "td{border-top:1px solid var(--rule)}\n"
    "th{position:sticky;top:0;background:var(--card);color:var(--muted);font-weight:500;"
    "overflow-wrap:normal;vertical-align:bottom}th:empty{padding:0}\n"
    "td.name{max-width:min(32rem,50vw);overflow-wrap:break-word}"
    "td.note{min-width:min(20rem,55vw)}\n"
    "td.label,td.number{white-space:nowrap}\n"
    ".number{text-align:right;font-variant-numeric:tabular-nums}\n"
    "td.good,td.warn,td.bad{font-weight:600;"
    "background:color-mix(in srgb,currentColor 10%,transparent)}\n"
    "@media(max-width:30rem){table{font-size:13px}th,td{padding:.3rem}"
    "td.name{max-width:34vw;font-size:12px}td.note{min-width:7rem}}\n";

static const char charts[] =
    "figure{margin:1rem 0}figcaption{font-size:13px;font-weight:600}\n"
    ".legend{display:flex;flex-wrap:wrap;gap:0 1.1rem;margin:.1rem 0 .8rem;font-size:13px}\n"
    ".legend svg{margin-right:.35rem;vertical-align:middle}\n"
    "svg{overflow:visible}svg text{font-size:12px;fill:currentColor}\n"
    ".plot{display:block;width:calc(100% - 5rem);margin:.6rem 1rem 0 4rem}\n"
    ".bars{display:block;width:100%;margin:.4rem 0;overflow:hidden}\n"
    ".grid{stroke:var(--rule)}circle,rect{fill:currentColor}\n"
    ".stroke{fill:none;stroke:currentColor;stroke-width:2;stroke-linejoin:round;"
    "vector-effect:non-scaling-stroke}\n"
    ".dashed{stroke-dasharray:5 4}.thin{stroke-width:1}.band{fill:currentColor;opacity:.16}\n"
    ".diagram{display:block;width:100%}.diagram .inside{fill:var(--card);font-weight:700}\n"
    "marker path{fill:var(--muted)}\n";

void gs_html_style_sheet(gs_text *out) {
    gs_text_format(out, "%s%s%s%s", colours, prose, tables, charts);
}
