//! How the code is laid out. `deny.toml` says which crate may import which.

use regex_lite::Regex;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const CRATES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The source files below a directory, each without its comments and unit tests.
fn sources(directory: &Path) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(sources(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs")
            && !path.ends_with("tests.rs")
        {
            let text = std::fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
            let code: Vec<&str> = lines.filter(|line| !line.trim().starts_with("//")).collect();
            found.push((path, code.join("\n")));
        }
    }
    found
}

/// The modules that each module of a directory imports, where `prefix` is how they name that directory.
fn imports(directory: &Path, prefix: &str) -> BTreeMap<String, BTreeSet<String>> {
    let import = Regex::new(&format!(r"\b{prefix}::(\{{[^;]*\}}|\w+)")).unwrap();
    let mut graph: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (path, code) in sources(directory) {
        let first = path.strip_prefix(directory).unwrap().iter().next().unwrap();
        let module = first.to_str().unwrap().trim_end_matches(".rs");
        let lists = import.captures_iter(&code).map(|found| found.get(1).unwrap().as_str());
        let items = lists.flat_map(|list| list.trim_matches(['{', '}']).split(','));
        let names = items.map(|item| item.split("::").next().unwrap().trim());
        graph
            .entry(module.into())
            .or_default()
            .extend(names.filter(|name| *name != module).map(String::from));
    }
    graph
}

/// Takes away each module that imports none of the others, until only circles are left.
fn circles(mut graph: BTreeMap<String, BTreeSet<String>>) -> BTreeMap<String, BTreeSet<String>> {
    let is_leaf = |graph: &BTreeMap<String, BTreeSet<String>>, module: &String| {
        graph[module].iter().all(|other| !graph.contains_key(other))
    };
    while let Some(leaf) = graph.keys().find(|module| is_leaf(&graph, module)).cloned() {
        graph.remove(&leaf);
    }
    graph
}

fn all_sources() -> Vec<(PathBuf, String)> {
    let crates = Path::new(CRATES).read_dir().unwrap();
    crates.flat_map(|entry| sources(&entry.unwrap().path().join("src"))).collect()
}

#[test]
fn no_crates_modules_import_each_other_in_a_circle() {
    let roots = Path::new(CRATES).read_dir().unwrap().map(|it| it.unwrap().path().join("src"));
    let found = roots.map(|root| (circles(imports(&root, "crate")), root));
    assert_eq!(Vec::from_iter(found.filter(|(circles, _)| !circles.is_empty())), []);

    let adapters = imports(&Path::new(CRATES).join("byleave-agents/src"), "crate");
    assert!(adapters["hook"].contains("agents") && adapters["agents"].contains("agent"));
    let agents = byleave_agents::agents::ALL.iter();
    let folders = agents.map(|agent| format!("byleave-agents/src/agents/{}", agent.name()));
    let others =
        ["byleave-sandbox/src/linux", "byleave-guard/src/linux", "byleave-supervisor/src/job"]
            .map(String::from);
    for folder in folders.chain(others) {
        assert_eq!(circles(imports(&Path::new(CRATES).join(folder), "super")), BTreeMap::new());
    }
}

#[test]
fn what_is_linuxs_own_stays_in_folders_of_that_name() {
    let pattern = r#""/proc|inotify|pidfd_|eventfd|timerfd|signalfd|memfd|openat2|peercred|libc::"#;
    let own = Regex::new(pattern).unwrap();
    let (inside, outside): (Vec<_>, Vec<_>) = all_sources()
        .into_iter()
        .filter_map(|(path, code)| own.is_match(&code).then_some(path))
        .partition(|path| path.parent().unwrap().ends_with("linux"));
    assert!(!inside.is_empty() && outside.is_empty(), "{outside:#?}");
}

#[test]
fn no_code_outside_its_folder_treats_an_agent_by_name() {
    let all = all_sources();
    for agent in byleave_agents::agents::ALL {
        let name = agent.name();
        let naming = Regex::new(&format!(r#"(?i)"{name}"|\b{name}::|::{name}\b"#)).unwrap();
        let outside = all.iter().filter(|(path, code)| {
            naming.is_match(code) && !path.parent().unwrap().ends_with(name)
        });
        let files: Vec<&Path> =
            outside.map(|(path, _)| path.strip_prefix(CRATES).unwrap()).collect();
        assert_eq!(files, [Path::new("byleave-agents/src/agents/mod.rs")]);
    }
}

#[test]
fn the_files_that_an_auditor_is_sent_to_exist() {
    let page = std::fs::read_to_string(Path::new(CRATES).join("../docs/architecture.md")).unwrap();
    let row = Regex::new(r"\| `(byleave-\w+)` \| (`.*`) \| [\d,]+ \|").unwrap();
    let mut count = 0;
    for (_, [name, files]) in row.captures_iter(&page).map(|row| row.extract()) {
        for file in files.split(", ").map(|file| file.trim_matches('`')) {
            assert!(Path::new(CRATES).join(name).join("src").join(file).exists(), "{name}: {file}");
            count += 1;
        }
    }
    assert!(count > 20, "{count}");
}
