//! The dashboard's files, embedded in the binary.

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The content type and the text of the file at `path`.
pub(super) fn file(path: &str) -> Option<(&'static str, &'static str)> {
    Some(match path {
        "/" => ("text/html; charset=utf-8", include_str!("page/index.html")),
        "/style.css" => ("text/css; charset=utf-8", include_str!("page/style.css")),
        "/icon.svg" => ("image/svg+xml", include_str!("page/icon.svg")),
        "/api.js" => (SCRIPT, include_str!("page/api.js")),
        "/app.js" => (SCRIPT, include_str!("page/app.js")),
        "/chart.js" => (SCRIPT, include_str!("page/chart.js")),
        "/conversation.js" => (SCRIPT, include_str!("page/conversation.js")),
        "/dom.js" => (SCRIPT, include_str!("page/dom.js")),
        "/overview.js" => (SCRIPT, include_str!("page/overview.js")),
        "/commands.js" => (SCRIPT, include_str!("page/commands.js")),
        "/request.js" => (SCRIPT, include_str!("page/request.js")),
        "/words.js" => (SCRIPT, include_str!("page/words.js")),
        _ => return None,
    })
}
