//! Finds which module of a crate names an item of which other. It reads tokens, so it sees every
//! feature's code and the arguments of macros. Modules that only tests compile are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A path such as `super::pool::Job`. A module's own path starts below the crate's root.
pub type Segments = Vec<String>;

pub struct Import {
    pub from: Segments,
    /// The module that defines the item, however many re-exports lie between.
    pub to: Segments,
    /// The path as it is written.
    pub text: String,
}

/// The text of each Rust file under `folder`, by its module.
pub fn read(folder: &Path) -> BTreeMap<Segments, String> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if path.is_dir() {
            let below = |(module, text)| ([vec![name.clone()], module].concat(), text);
            files.extend(read(&path).into_iter().map(below));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let is_root = ["lib", "main", "mod"].contains(&name.as_str());
            let module = if is_root { vec![] } else { vec![name] };
            files.insert(module, fs::read_to_string(path).unwrap());
        }
    }
    files
}

/// The imports between different files.
pub fn find(files: &BTreeMap<Segments, String>) -> Vec<Import> {
    let mut krate = Crate::default();
    krate.modules.extend(files.keys().cloned());
    for (module, text) in files {
        krate.scan(module, text.parse().unwrap());
    }
    // An inline module belongs to the file around it.
    let file = |module: &Segments| {
        let mut outwards = (0..=module.len()).rev().map(|length| module[..length].to_vec());
        outwards.find(|outer| files.contains_key(outer)).unwrap()
    };
    let mut imports = Vec::new();
    for (module, path) in &krate.mentions {
        if krate.test_modules.iter().any(|test| module.starts_with(test)) {
            continue;
        }
        let Some(target) = krate.resolve(module, path) else { continue };
        let (from, to) = (file(module), file(&target));
        if from != to {
            imports.push(Import { from, to, text: path.join("::") });
        }
    }
    imports
}

#[derive(Default)]
struct Crate {
    modules: BTreeSet<Segments>,
    test_modules: Vec<Segments>,
    /// For a module and a name that it has a `use` for, the path that the name stands for.
    bindings: BTreeMap<(Segments, String), Segments>,
    /// Each path, with the module that it is in.
    mentions: Vec<(Segments, Segments)>,
}

impl Crate {
    fn scan(&mut self, module: &Segments, stream: TokenStream) {
        let tokens: Vec<_> = stream.into_iter().collect();
        let mut rest = tokens.as_slice();
        // These describe the item that is being read.
        let (mut is_public, mut is_test) = (false, false);
        while let [token, after @ ..] = rest {
            match (token, after) {
                (TokenTree::Punct(_), [TokenTree::Group(group), after @ ..]) if is(token, "#") => {
                    let text = group.stream().to_string().replace(' ', "");
                    let conditions = ["cfg(test)", "cfg(any(test,", "cfg(all(test,"];
                    is_test |= conditions.iter().any(|condition| text.starts_with(condition));
                    rest = after;
                    continue;
                }
                (_, after) if is(token, "pub") => {
                    is_public = true;
                    let is_restricted = matches!(after, [TokenTree::Group(_), ..]);
                    rest = &after[usize::from(is_restricted)..];
                    continue;
                }
                (_, [name, body, after @ ..]) if is(token, "mod") => {
                    let child = [module.clone(), vec![name.to_string()]].concat();
                    if is_test {
                        self.test_modules.push(child);
                    } else if let TokenTree::Group(body) = body {
                        self.scan(&child, body.stream());
                        self.modules.insert(child);
                    }
                    rest = after;
                }
                (_, after) if is(token, "use") => {
                    rest = after;
                    for (name, path) in paths(&mut rest, Vec::new()) {
                        assert!(!is_public || name != "*", "{module:?}: re-export items by name");
                        if !is_test {
                            self.bindings.insert((module.clone(), name), path.clone());
                            self.mentions.push((module.clone(), path));
                        }
                    }
                }
                (TokenTree::Ident(_), [a, b, ..]) if is(a, ":") && is(b, ":") => {
                    for (_, path) in paths(&mut rest, Vec::new()) {
                        self.mentions.push((module.clone(), path));
                    }
                }
                (TokenTree::Group(group), after) => {
                    self.scan(module, group.stream());
                    rest = after;
                }
                (_, after) => rest = after,
            }
            (is_public, is_test) = (false, false);
        }
    }

    /// The module that defines what `path` means in `module`, unless another crate does.
    fn resolve(&self, module: &Segments, path: &[String]) -> Option<Segments> {
        let mut at = module.clone();
        for (index, name) in path.iter().enumerate() {
            let child = [at.clone(), vec![name.clone()]].concat();
            match name.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if self.modules.contains(&child) => at = child,
                _ => {
                    return match self.bindings.get(&(at.clone(), name.clone())) {
                        // As in `use log::log`, the name is also that of a crate.
                        Some(bound) if bound[0] == *name => None,
                        Some(bound) => self.resolve(&at, &[bound, &path[index + 1..]].concat()),
                        None => (index > 0).then_some(at),
                    };
                }
            }
        }
        Some(at)
    }
}

/// Takes one path or `use` tree off `rest`, and returns each whole path with the name it binds.
fn paths(rest: &mut &[TokenTree], mut path: Segments) -> Vec<(String, Segments)> {
    loop {
        match *rest {
            [TokenTree::Ident(name), a, b, after @ ..] if is(a, ":") && is(b, ":") => {
                path.push(name.to_string());
                *rest = after;
            }
            [TokenTree::Group(list), after @ ..] if list.delimiter() == Delimiter::Brace => {
                *rest = after;
                let tokens: Vec<_> = list.stream().into_iter().collect();
                let items = tokens.split(|token| is(token, ",")).filter(|item| !item.is_empty());
                return items.flat_map(|mut item| paths(&mut item, path.clone())).collect();
            }
            [last, after @ ..] if matches!(last, TokenTree::Ident(_)) || is(last, "*") => {
                *rest = after;
                if !is(last, "self") {
                    path.push(last.to_string());
                }
                return match after {
                    [keyword, alias, ..] if is(keyword, "as") => vec![(alias.to_string(), path)],
                    _ => vec![(path.last().unwrap().clone(), path)],
                };
            }
            // Generic arguments follow.
            _ => return path.last().map(|name| (name.clone(), path.clone())).into_iter().collect(),
        }
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}
