//! Puts the page's files together into one document, which needs no other file and no build step.

use std::sync::LazyLock;

/// Each imports only from those before it.
const MODULES: [&str; 13] = [
    include_str!("page/words.js"),
    include_str!("page/dom.js"),
    include_str!("page/place.js"),
    include_str!("page/source.js"),
    include_str!("page/tasks.js"),
    include_str!("page/sections.js"),
    include_str!("page/timeline.js"),
    include_str!("page/list.js"),
    include_str!("page/diff.js"),
    include_str!("page/detail.js"),
    include_str!("page/heading.js"),
    include_str!("page/actions.js"),
    include_str!("page/main.js"),
];

/// The modules become one, so each import has to stand on one line, and no two modules may declare the same name.
static SCRIPT: LazyLock<String> = LazyLock::new(|| {
    let lines = MODULES
        .iter()
        .flat_map(|module| module.split_inclusive('\n'));
    lines.filter(|line| !line.starts_with("import ")).collect()
});

/// Only the page's own script and style can run, and no text can become markup. `connections` is the source that it
/// may ask for data.
pub(super) fn policy(nonce: &str, connections: &str) -> String {
    format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src {connections}; \
         base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
}

/// All of the document before its data, and all after.
pub(super) fn document(nonce: &str, policy: &str) -> [String; 2] {
    let start = include_str!("page/page.html")
        .replace("{nonce}", nonce)
        .replace("{policy}", policy)
        .replace("/* style.css */", include_str!("page/style.css"));
    let end = format!(
        "<script type=\"module\" nonce=\"{nonce}\">\n{}</script>\n</body>\n</html>",
        *SCRIPT
    );
    [
        start.split("</body>").next().unwrap_or_default().to_owned(),
        end,
    ]
}
