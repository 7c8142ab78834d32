//! Imports point one way between the folders of `src`.

mod imports;

use std::collections::BTreeMap;
use std::path::Path;

use imports::{Import, Segments};

/// From the top down. The empty name is `lib.rs`.
const LAYERS: &[&[&str]] = &[
    &["", "run", "json"],
    &["testing"],
    &["fleet"],
    &["http2", "metrics", "tls", "trace", "web", "websocket"],
    &["blocking", "server"],
    &["connection"],
    &["runtime", "http1"],
    &["os"],
    &["lifecycle"],
    &["app"],
    &["config"],
    &["logging", "sync"],
];

/// What a layer must not know of, although it is lower.
const UNKNOWN_TO: &[(&str, &[&str])] = &[
    ("runtime", &["http1", "app", "lifecycle"]),
    ("os", &["http1", "app"]),
    ("http1", &["os", "lifecycle"]),
];

/// The only imports from above: `Server::bind`, `Lifecycle::new` and a request ask `lib.rs` what the features
/// of this build add to them.
const EXTENSION_POINTS: [&str; 3] = ["crate::features", "crate::observers", "crate::DECODE_BODY"];

#[test]
fn each_layer_imports_only_those_below_it() {
    assert_none("imports against the layers", &against_the_layers(&imports_in("src")));
}

#[test]
fn an_import_from_above_is_found_through_reexports_and_macros() {
    let imports = imports_of(&[
        ("", "mod os; mod server; pub use server::Server as Renamed;"),
        ("server", "mod handle; pub use self::handle::Server;"),
        ("server/handle", "use crate::os::{self, Socket}; pub struct Server;"),
        ("os", r#"fn f() { println!("{}", crate::Renamed::new()); } // crate::server"#),
        ("sync", "#[cfg(test)] mod tests { use crate::os::Socket; }"),
    ]);
    assert_eq!(against_the_layers(&imports), ["os -> server/handle: crate::Renamed::new"]);
}

fn against_the_layers(imports: &[Import]) -> Vec<String> {
    let depth = |name: &str| {
        let depth = LAYERS.iter().position(|layer| layer.contains(&name));
        depth.unwrap_or_else(|| panic!("add src/{name} to LAYERS"))
    };
    describe(imports.iter().filter(|import| {
        let [from, to] = [&import.from, &import.to].map(|path| path.first().map_or("", |top| top));
        let is_unknown =
            UNKNOWN_TO.iter().any(|(name, lower)| *name == from && lower.contains(&to));
        depth(to) < depth(from) || is_unknown
    }))
}

/// One line for each pair of files.
fn describe<'a>(imports: impl Iterator<Item = &'a Import>) -> Vec<String> {
    let mut pairs = BTreeMap::new();
    for Import { from, to, text, .. } in imports {
        pairs.entry((from.join("/"), to.join("/"))).or_insert(text);
    }
    pairs.into_iter().map(|((from, to), text)| format!("{from} -> {to}: {text}")).collect()
}

fn imports_in(root: &str) -> Vec<Import> {
    let mut files = imports::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join(root));
    files.retain(|module, _| module.first().is_none_or(|top| top != "bin"));
    let mut imports = imports::find(&files);
    imports.retain(|import| !EXTENSION_POINTS.contains(&&*import.text));
    assert!(!imports.is_empty(), "no imports were found in {root}");
    imports
}

fn imports_of(files: &[(&str, &str)]) -> Vec<Import> {
    let module = |name: &str| name.split_terminator('/').map(String::from).collect::<Segments>();
    imports::find(&files.iter().map(|&(name, text)| (module(name), text.into())).collect())
}

#[track_caller]
fn assert_none(what: &str, found: &[String]) {
    assert!(found.is_empty(), "{what}:\n{}", found.join("\n"));
}
