//! Each layer imports only those below it, and the files of a folder form no circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::imports::{self, Import, Segments};

/// From the top down. The empty name is `lib.rs`.
const LAYERS: &[&[&str]] = &[
    &["", "run", "testing"],
    &["fleet", "trace", "web", "websocket"],
    &["server"],
    &["router", "host"],
    &["runtime"],
    &["net"],
    &["proto"],
    &["lifecycle"],
    &["metrics"],
    &["message", "config"],
    &["logging", "sync"],
];

/// What a layer must not know of, although it is lower.
const UNKNOWN_TO: &[(&str, &[&str])] = &[
    ("router", &["runtime", "net", "proto"]),
    ("runtime", &["proto", "message", "lifecycle"]),
    ("net", &["proto", "message"]),
    ("proto", &["lifecycle"]),
];

/// The one import from above: `Server::bind` asks `lib.rs` which extensions the settings turn on.
const EXTENSION_POINT: &str = "crate::extensions";

#[test]
fn each_layer_imports_only_those_below_it() {
    assert_none("imports against the layers", &against_the_layers(&imports_in("src")));
}

#[test]
fn no_files_of_a_folder_import_each_other_in_a_circle() {
    for root in ["src", "src/bin/lameduck"] {
        assert_none(&format!("circles in {root}"), &in_circles(&imports_in(root)));
    }
}

#[test]
fn an_import_from_above_is_found_through_reexports_and_macros() {
    let imports = imports_of(&[
        ("", "mod net; mod server; pub use server::Server as Renamed;"),
        ("server", "mod handle; pub use self::handle::Server;"),
        ("server/handle", "use crate::net::{self, Socket}; pub struct Server;"),
        ("net", r#"fn f() { println!("{}", crate::Renamed::new()); } // crate::server"#),
        ("sync", "#[cfg(test)] mod tests { use crate::net::Socket; }"),
    ]);
    assert_eq!(against_the_layers(&imports), ["net -> server/handle: crate::Renamed::new"]);
}

#[test]
fn a_circle_is_found_through_a_subfolder_or_the_parent() {
    let imports = imports_of(&[
        ("", ""),
        ("net", "pub(crate) use a::A; pub(crate) use {b::B, c::C}; pub struct Own;"),
        ("net/a", "use super::{B, Own};"),
        ("net/b", "pub(super) use inner::B;"),
        ("net/b/inner", "pub(in crate::net) struct B(crate::net::C);"),
        ("net/c", "use super::a::*;"),
        ("net/outside", "use super::A;"),
        ("proto", "struct Parent(child::Child);"),
        ("proto/child", "use super::Parent;"),
    ]);
    let expected = [
        "net/a -> net/b/inner: super::B",
        "net/b/inner -> net/c: crate::net::C",
        "net/c -> net/a: super::a::*",
        "proto -> proto/child: child::Child",
        "proto/child -> proto: super::Parent",
    ];
    assert_eq!(in_circles(&imports), expected);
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

/// A re-export is no use of an item, so `mod.rs` is in a circle only through its own code.
fn in_circles(imports: &[Import]) -> Vec<String> {
    let uses = || imports.iter().filter(|import| !import.is_reexport);
    let mut graph = BTreeMap::<_, BTreeSet<_>>::new();
    for (folder, from, to) in uses().map(within_one_folder) {
        graph.entry((folder, from)).or_default().insert(to);
    }
    describe(uses().filter(|import| {
        let (folder, from, to) = within_one_folder(import);
        let (mut reached, mut pending) = (BTreeSet::new(), vec![to]);
        while let Some(entry) = pending.pop() {
            if reached.insert(entry) {
                pending.extend(graph.get(&(folder, entry)).into_iter().flatten());
            }
        }
        reached.contains(&from)
    }))
}

/// The innermost folder that holds both ends, and its entry for each. `mod.rs` has no name.
fn within_one_folder(import: &Import) -> (&[String], Option<&String>, Option<&String>) {
    let shared = import.from.iter().zip(&import.to).take_while(|(a, b)| a == b).count();
    (&import.from[..shared], import.from.get(shared), import.to.get(shared))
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
    imports.retain(|import| import.text != EXTENSION_POINT);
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
