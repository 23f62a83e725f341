//! The layout's rules.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex::Regex;

const PURE: [&str; 10] =
    ["text", "secrets", "history", "dialect", "count", "budget", "recall", "compact", "recover", "exchange"];
const EDGE: [&str; 16] = [
    "platform",
    "config",
    "blocking",
    "net",
    "telemetry",
    "store",
    "upstream",
    "models",
    "summarizer",
    "conversations",
    "pipeline",
    "server",
    "admin",
    "import",
    "sim",
    "cli",
];

/// A module's path below the crate, such as `["compact", "plan"]`.
type Module = Vec<String>;

/// Every module's text, without comments and without its tests.
fn modules() -> BTreeMap<Module, String> {
    fn files(path: &Path) -> Vec<PathBuf> {
        std::fs::read_dir(path)
            .map_or(vec![path.into()], |entries| entries.flat_map(|it| files(&it.unwrap().path())).collect())
    }
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let module = |file: PathBuf| {
        let path = file.strip_prefix(&root).unwrap().to_str()?.strip_suffix(".rs")?.trim_end_matches("/mod");
        let text = std::fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]").next()?.lines().filter(|line| !line.trim_start().starts_with("//"));
        Some((path.split('/').map(String::from).collect::<Module>(), code.collect::<Vec<_>>().join("\n")))
    };
    files(&root).into_iter().filter_map(module).filter(|(module, _)| module.last().unwrap() != "tests").collect()
}

fn assert_absent(prefix: &str, words: &[String]) {
    let mut within = modules()
        .into_iter()
        .filter(|(module, _)| format!("{}/", module.join("/")).starts_with(&format!("{prefix}/")))
        .peekable();
    assert!(within.peek().is_some(), "{prefix}");
    within.for_each(|(module, text)| assert_eq!(words.iter().find(|word| text.contains(*word)), None, "{module:?}"));
}

/// The paths in a `use` tree.
fn flatten(tree: &str) -> Vec<String> {
    let Some((prefix, group)) = tree.split_once('{') else {
        return vec![tree.trim().split(" as ").next().unwrap().into()];
    };
    let mut depth = 0;
    let parts = group.trim().strip_suffix('}').unwrap().split(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    });
    parts
        .filter(|part| !part.trim().is_empty())
        .flat_map(flatten)
        .map(|path| format!("{}{path}", prefix.trim()))
        .collect()
}

/// The paths that a module imports or spells out, from the crate's root.
fn imports(module: &Module, text: &str) -> Vec<Module> {
    let path = Regex::new(r"\buse ([^;]+);|\b((?:crate|super)(?:::\w+)+)").unwrap();
    let absolute = |path: String| {
        path.split("::").fold(module.clone(), |mut so_far, segment| {
            match segment {
                "crate" => so_far.clear(),
                "super" => drop(so_far.pop()),
                "self" => {}
                _ => so_far.push(segment.into()),
            }
            so_far
        })
    };
    let trees = path.captures_iter(text).map(|found| found.get(1).or(found.get(2)).unwrap().as_str());
    trees.filter(|tree| !tree.contains('"')).flat_map(flatten).map(absolute).collect()
}

fn all_imports(modules: &BTreeMap<Module, String>) -> BTreeMap<Module, Vec<Module>> {
    modules.iter().map(|(module, text)| (module.clone(), imports(module, text))).collect()
}

/// The module that defines what `path` names, through any re-exports.
fn defining(all: &BTreeMap<Module, Vec<Module>>, path: &[String]) -> Option<Module> {
    let length = (1..=path.len()).rfind(|length| all.contains_key(&path[..*length]))?;
    let (module, name) = (path[..length].to_vec(), path.get(length));
    let source = all[&module].iter().find(|import| {
        name.is_some()
            && import.last() == name
            && import.len() > length + 1
            && import.starts_with(&module)
            && all.contains_key(&import[..=length])
    });
    source.and_then(|source| defining(all, source)).or(Some(module))
}

#[test]
fn every_module_has_its_place_and_imports_point_up_the_list() {
    let order = [&PURE[..], &EDGE].concat();
    let unlisted = ["lib", "main"];
    assert!(modules().keys().all(|module| order.contains(&&*module[0]) || unlisted.contains(&&*module[0])));
    for (place, module) in order.iter().enumerate() {
        assert_absent(module, &order[place + 1..].iter().map(|later| format!("crate::{later}")).collect::<Vec<_>>());
    }
}

/// A module's files may use the types that its own `mod.rs` defines, and it may use theirs.
#[test]
fn no_files_import_each_other_in_a_circle() {
    let all = all_imports(&modules());
    let used = |(module, imports): (&Module, &Vec<Module>)| {
        let others = imports.iter().filter_map(|path| defining(&all, path));
        (module.clone(), others.filter(|other| !module.starts_with(other)).collect())
    };
    let mut left: BTreeMap<Module, BTreeSet<Module>> = all.iter().map(used).collect();
    assert!(left.values().map(BTreeSet::len).sum::<usize>() > 500, "the imports are not being read");
    loop {
        let before = left.clone();
        let is_used = |module: &Module| before.values().any(|others| others.contains(module));
        left.retain(|module, others| is_used(module) && others.iter().any(|other| before.contains_key(other)));
        if left.len() == before.len() {
            break;
        }
    }
    assert_eq!(left.keys().map(|module| module.join("/")).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn no_part_takes_the_whole_proxy() {
    let named = Regex::new(r"\bProxy\b").unwrap();
    let users = modules()
        .into_iter()
        .filter(|(module, text)| named.is_match(text) && !["admin", "sim", "cli"].contains(&&*module[0]));
    assert_eq!(users.map(|(module, _)| module.join("/")).collect::<Vec<_>>(), ["server", "server/direct"]);
}

#[test]
fn policy_touches_no_socket_file_or_clock() {
    let impure = ["tokio::", "hyper::", "std::fs", "std::net", "std::env", "Instant", "SystemTime", "tracing::"]
        .map(String::from);
    PURE.iter().for_each(|module| assert_absent(module, &impure));
}

#[test]
fn the_simulator_shares_no_code_with_what_it_judges() {
    let ours = PURE.map(|module| format!("crate::{module}"));
    ["sim/provider", "sim/validate", "sim/wire", "sim/retention"]
        .iter()
        .for_each(|module| assert_absent(module, &ours));
}

/// A type whose methods are spread further has too many jobs.
#[test]
fn every_type_has_its_methods_in_one_or_two_files() {
    let (modules, block) = (modules(), Regex::new(r"(?m)^impl(?:<.*?>)? (\w+).*").unwrap());
    let all = all_imports(&modules);
    let mut files: BTreeMap<(Module, &str), BTreeSet<String>> = BTreeMap::new();
    for (module, text) in &modules {
        for found in block.captures_iter(text).filter(|found| !found[0].contains(" for ")) {
            let name = found.get(1).unwrap().as_str();
            // Types in different modules may share a name.
            let imported = all[module].iter().find(|path| path.last().is_some_and(|last| last == name));
            let home = imported.and_then(|path| defining(&all, path)).unwrap_or(module.clone());
            files.entry((home, name)).or_default().insert(module.join("/"));
        }
    }
    assert!(files.len() > 100 && files.values().any(|files| files.len() == 2), "the types are not being read");
    files.retain(|_, files| files.len() > 2);
    assert_eq!(files, BTreeMap::new());
}
