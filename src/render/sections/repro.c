/* The reproducer that was written. */
#include "base/secret.h"
#include "render/sections/sections.h"

const char *gs_repro_headline(gs_page *page, const gs_json *report) {
    const gs_json *repro = gs_json_get(report, "repro");
    if (gs_json_count(gs_list(repro, "files"))) {
        return gs_pair(page, "wrote a reproducer", " to ", gs_words(repro, "directory"));
    }
    return gs_is(report, "verdict", "pass") ? "there is no fault to reproduce" : NULL;
}

void gs_tell_repro(gs_page *page, const gs_json *report) {
    const gs_json *repro = gs_json_get(report, "repro");
    const gs_json *files = gs_list(repro, "files");
    if (!gs_json_count(files)) {
        return;
    }
    gs_page_heading(page, gs_pair(page, "Reproducer", " in ", gs_words(repro, "directory")));
    gs_page_prose(page, GS_PLAIN,
                  gs_framed(page, "Files: ", gs_listed(page, files, gs_json_count(files)), "."));
    const char *size = "The program could not be shrunk";
    if (gs_json_get_bool(repro, "shrunk", false)) {
        size = gs_say(
            page, "The program shrank%s%s",
            gs_framed(page, " from ", gs_quantity(page, gs_figure(repro, "nodes_before")), ""),
            gs_framed(page, " to ", gs_counted(page, gs_figure(repro, "nodes_after"), "node"), ""));
    }
    const char *lines = gs_counted(page, gs_figure(repro, "lines"), "line");
    gs_page_prose(page, GS_PLAIN,
                  gs_say(page, "%s%s.", size, gs_framed(page, "; repro.py has ", lines, "")));
    if (gs_json_get_bool(repro, "holds_user_data", false)) {
        gs_page_prose(page, GS_WARN,
                      "These files hold your weights or data. Look before you share them.");
    } else if (gs_has(repro, "holds_user_data")) {
        gs_page_prose(page, GS_PLAIN, "They hold none of your weights or data.");
    }
    const gs_json *left_out = gs_list(repro, "left_out"), *masked = gs_list(repro, "masked");
    gs_page_prose(page, GS_WARN,
                  gs_framed(page, "Left out, as hidden or secret: ",
                            gs_listed(page, left_out, gs_json_count(left_out)),
                            ". Whoever runs repro.py must supply them."));
    gs_page_prose(page, GS_WARN,
                  gs_framed(page, "What looks like a secret is replaced by " GS_MASK " in: ",
                            gs_listed(page, masked, gs_json_count(masked)),
                            ". Whoever runs repro.py must fill in those that it uses."));
    gs_page_prose(page, GS_MUTED, "Nothing was sent anywhere.");
}
