//! Imports go only down the host's layers, and form no circle in the core.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up.
const LAYERS: [&str; 14] = [
    "error", "runtime", "storage", "codecs", "engine", "source", "formats", "stats", "bind", "feed", "api", "compat",
    "tools", "cli",
];

/// What `lib.rs` passes on.
const FROM_OTHER_CRATES: [&str; 4] = ["Dtype", "Recipe", "Tensor", "ndarray"];

type ModulePath = Vec<String>;

fn folder(from_host: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(from_host)
}

/// Every path that starts with `crate`, `super` or `self`, in `use` lines or elsewhere, with braces multiplied out.
fn paths_in(code: &str) -> Vec<ModulePath> {
    fn tree(mut path: ModulePath, tokens: &mut &[&str], found: &mut Vec<ModulePath>) {
        loop {
            match **tokens {
                ["{", ..] => {
                    while let ["{" | ",", rest @ ..] = *tokens {
                        *tokens = rest;
                        if rest.first() != Some(&"}") {
                            tree(path.clone(), tokens, found);
                        }
                    }
                    *tokens = tokens.get(1..).unwrap_or_default();
                    return;
                }
                [name, ":", ":", ref rest @ ..] => {
                    path.push(name.into());
                    *tokens = rest;
                }
                [name, "as", _, ref rest @ ..] | [name, ref rest @ ..] => {
                    path.push(name.into());
                    *tokens = rest;
                    return found.push(path);
                }
                [] => return,
            }
        }
    }

    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let mut tokens = Vec::new();
    for line in code.lines().filter(|line| !line.trim_start().starts_with("//")) {
        let mut rest = line.trim_start();
        while let Some(first) = rest.chars().next() {
            let word = rest.find(|letter| !is_word(letter)).unwrap_or(rest.len());
            let (token, after) = rest.split_at(word.max(first.len_utf8()));
            tokens.push(token);
            rest = after.trim_start();
        }
    }
    let mut found = Vec::new();
    let mut rest = &tokens[..];
    while !rest.is_empty() {
        match rest {
            ["crate" | "super" | "self", ":", ":", ..] => tree(Vec::new(), &mut rest, &mut found),
            // Under another name, a module gives access to all that it holds.
            [module @ ("crate" | "super"), "as", after @ ..] => {
                found.push(vec![(*module).into(), "*".into()]);
                rest = after;
            }
            _ => rest = &rest[1..],
        }
    }
    found
}

/// What `path` means in `module`, from the crate's root.
fn absolute(module: &[String], path: &[String]) -> ModulePath {
    let mut whole = module.to_vec();
    for name in path {
        match name.as_str() {
            "crate" => whole.clear(),
            "super" => drop(whole.pop()),
            "self" => {}
            _ => whole.push(name.clone()),
        }
    }
    whole
}

/// The code of each module of a crate. A `super` in the tests at a file's end is the file itself.
fn modules(source: &Path) -> BTreeMap<ModulePath, String> {
    let files = walkdir::WalkDir::new(source).into_iter().map(|entry| entry.unwrap().into_path());
    let module = |file: PathBuf| {
        let stem = file.strip_prefix(source).unwrap().with_extension("");
        let names = stem.iter().map(|name| name.to_str().unwrap().to_owned());
        let text = fs::read_to_string(&file).unwrap();
        let code = match text.split_once("mod tests {") {
            Some((code, tests)) => {
                code.to_owned() + &tests.replace("super::super::", "self::super::").replace(" super::", " self::")
            }
            None => text,
        };
        (names.filter(|name| name != "mod" && name != "lib").collect(), code)
    };
    files.filter(|file| file.extension().is_some_and(|extension| extension == "rs")).map(module).collect()
}

/// For each module directly in `parent`, its siblings that it imports from, be it through the parent's re-exports.
/// Any other name that it takes from the parent is listed as it is.
fn imports(modules: &BTreeMap<ModulePath, String>, parent: &[&str]) -> BTreeMap<String, BTreeSet<String>> {
    let parent: ModulePath = parent.iter().map(|&name| name.into()).collect();
    let child = |path: &[String]| path.strip_prefix(&parent[..])?.first().cloned();
    let children: BTreeSet<String> = modules.keys().filter_map(|module| child(module)).collect();
    // The parent may name its children without `self`.
    let exports = children
        .iter()
        .fold(modules[&parent].clone(), |code, name| code.replace(&format!(" {name}::"), &format!(" self::{name}::")));
    let exports = paths_in(&exports).into_iter().map(|path| absolute(&parent, &path));
    let homes: BTreeMap<String, String> =
        exports.filter_map(|path| Some((path.last()?.clone(), child(&path)?))).collect();

    let mut imports = BTreeMap::<String, BTreeSet<String>>::new();
    for (module, code) in modules {
        let Some(importer) = child(module) else { continue };
        let names = paths_in(code).into_iter().filter_map(|path| child(&absolute(module, &path)));
        let siblings =
            names.map(|name| homes.get(&name).filter(|_| !children.contains(&name)).cloned().unwrap_or(name));
        imports.entry(importer.clone()).or_default().extend(siblings.filter(|sibling| *sibling != importer));
    }
    imports
}

fn upward_imports(modules: &BTreeMap<ModulePath, String>) -> Vec<String> {
    // A name of no known layer may stand for any of them.
    let height = |name: &String| LAYERS.iter().position(|layer| layer == name).unwrap_or(LAYERS.len());
    let mut upward = Vec::new();
    for (importer, imported) in imports(modules, &[]).iter().filter(|(importer, _)| *importer != "main") {
        let above = imported
            .iter()
            .filter(|imported| !FROM_OTHER_CRATES.contains(&imported.as_str()) && height(imported) > height(importer));
        upward.extend(above.map(|imported| format!("{importer} imports {imported}")));
    }
    upward
}

/// The modules that are in a circle, or import one that is.
fn entangled(mut imports: BTreeMap<String, BTreeSet<String>>) -> BTreeMap<String, BTreeSet<String>> {
    let modules = BTreeSet::from_iter(imports.keys().cloned());
    imports.values_mut().for_each(|imported| imported.retain(|name| modules.contains(name)));
    while let Some(bottom) = imports.iter().find(|(_, imported)| imported.is_empty()).map(|(name, _)| name.clone()) {
        imports.remove(&bottom);
        imports.values_mut().for_each(|imported| _ = imported.remove(&bottom));
    }
    imports
}

#[test]
fn the_host_holds_its_layers_and_nothing_else() {
    let found = fs::read_dir(folder("src")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let expected = LAYERS[1..].iter().chain(&["error.rs", "lib.rs", "main.rs"]).map(|&name| name.to_owned());
    assert_eq!(BTreeSet::from_iter(found), BTreeSet::from_iter(expected));
}

#[test]
fn no_layer_imports_from_one_above_it() {
    assert_eq!(upward_imports(&modules(&folder("src"))), [""; 0]);
}

#[test]
fn every_way_to_write_an_upward_import_is_found() {
    for (code, imported) in [
        ("use crate::feed::Feed;", "feed"),
        ("use crate::{Error, feed::{Feed, Request as Asked}};", "feed"),
        ("use crate::{\n    Result,\n    Substitution,\n};", "feed"),
        ("use super::super::feed;", "feed"),
        ("fn size() -> usize { size_of::<crate::feed::Feed>() }", "feed"),
        ("use crate::internal::Conversion;", "internal"),
        ("use crate::*;", "*"),
        ("use crate as root;", "*"),
    ] {
        let mut modules = modules(&folder("src"));
        modules.insert(vec!["storage".into(), "added".into()], code.into());
        assert_eq!(upward_imports(&modules), [format!("storage imports {imported}")], "{code}");
    }
}

#[test]
fn the_core_has_no_circle_of_imports() {
    let mut modules = modules(&folder("../core/src"));
    for parent in [&[][..], &["sampler"]] {
        assert_eq!(entangled(imports(&modules, parent)), BTreeMap::new());
    }
    *modules.get_mut(&vec!["draw".to_owned()]).unwrap() += "use crate::Mixture;";
    assert!(entangled(imports(&modules, &[])).contains_key("draw"));
}
