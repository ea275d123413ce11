//! The manual's examples and links.

use crate::support::{BYLEAVE, Running, World, contains, until};
use std::path::{Path, PathBuf};

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let files = [root.join("docs"), root]
        .into_iter()
        .flat_map(|directory| directory.read_dir().unwrap())
        .map(|entry| entry.unwrap().path());
    let pages = files.filter(|file| file.extension().is_some_and(|kind| kind == "md"));
    pages.map(|page| (page.clone(), std::fs::read_to_string(page).unwrap())).collect()
}

fn blocks(language: &str) -> Vec<String> {
    let fenced = |text: &str| {
        text.split("```")
            .skip(1)
            .step_by(2)
            .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
            .collect::<Vec<_>>()
    };
    let blocks: Vec<String> = pages().iter().flat_map(|(_, text)| fenced(text)).collect();
    assert!(!blocks.is_empty());
    blocks
}

#[test]
#[ignore = "needs Python and curl; scripts/test runs it"]
fn each_console_example_prints_what_it_says() {
    for block in blocks("console") {
        let mut world = World::with_git();
        let server = world.server("web");
        world.set(
            "PATH",
            format!("{}:/usr/bin:/bin", Path::new(BYLEAVE).parent().unwrap().display()),
        );
        world.set("BYLEAVE_URL", &server.url);
        world.set("BYLEAVE_TOKEN", &server.token);
        let script: Vec<&str> = block.lines().filter_map(|line| line.strip_prefix("$ ")).collect();
        let mut running =
            Running::start(world.program("bash").args(["-ec", &script.join("\n")]), b"");
        let has_ended = || {
            for request in world.list("pending") {
                world.allow(&request);
            }
            running.has_ended().then_some(())
        };
        until(|| block.clone(), has_ended);
        let printed = running.done().ok();
        for line in block.lines().filter(|line| !line.starts_with("$ ")) {
            for part in line.split('…') {
                contains(&printed, part.trim());
            }
        }
    }
}

#[test]
fn each_policy_example_loads_and_each_command_has_its_flags() {
    let world = World::new();
    for block in blocks("toml") {
        if block.contains("[organisation]") {
            world.write("../draft.toml", &block).run("check --policy ../draft.toml -- true").ok();
        } else {
            world.policy(&block).run("check -- true").ok();
        }
    }
    for line in blocks("sh").concat().lines().filter_map(|line| line.strip_prefix("byleave ")) {
        let words = shlex::split(line).unwrap();
        let own = words.iter().take_while(|word| !["--", "&"].contains(&word.as_str()));
        contains(
            &Running::start(world.program(BYLEAVE).args(own).arg("--help"), b"").done().ok(),
            "Usage:",
        );
    }
}

#[test]
fn each_link_leads_somewhere() {
    for (page, text) in pages() {
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.starts_with("http"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let content = std::fs::read(&target)
                .unwrap_or_else(|error| panic!("{link} in {}: {error}", page.display()));
            let slug = |heading: &str| {
                heading
                    .trim_start_matches(['#', ' '])
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
            };
            let is_there = String::from_utf8_lossy(&content)
                .lines()
                .any(|line| line.starts_with('#') && slug(line) == anchor);
            assert!(anchor.is_empty() || is_there, "{link} in {}", page.display());
        }
    }
}

/// The code of a crate's sources, without comments and tests, and with each string literal on one line.
fn code_under(directory: &Path) -> String {
    let mut code = String::new();
    for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            code += &code_under(&path);
        } else if path.extension().is_some_and(|kind| kind == "rs") && !path.ends_with("tests.rs") {
            let text = std::fs::read_to_string(path).unwrap();
            let without_tests = text.split("\nmod tests {").next().unwrap();
            let text = String::from_iter(without_tests.split("\\\n").map(str::trim_start));
            code.extend(text.lines().filter(|line| !line.trim_start().starts_with("//")));
        }
    }
    code
}

/// On that page, each third-level heading and each line of a `text` block is a message, with `…` for what varies.
#[test]
fn each_message_on_the_troubleshooting_page_stands_in_the_source() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let sources = crates.read_dir().unwrap().map(|entry| entry.unwrap().path().join("src"));
    let code = String::from_iter(sources.map(|directory| code_under(&directory)));
    let page = std::fs::read_to_string(crates.join("../docs/troubleshooting.md")).unwrap();

    let headings = page.lines().filter_map(|line| line.strip_prefix("### "));
    let blocks = page.split("```text\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let messages = Vec::from_iter(headings.chain(blocks.flat_map(str::lines)));
    assert!(messages.len() > 50, "{messages:?}");
    // The program puts a message together from sentences and clauses, so each is looked for by itself.
    // "the request" is followed by a description of its state.
    let joint = regex_lite::Regex::new(r"^byleave: |^hint: |the request |…|[.:;] |\.$").unwrap();
    let parts = messages.iter().flat_map(|message| joint.split(message));
    let missing = Vec::from_iter(parts.map(str::trim).filter(|part| !code.contains(part)));
    assert!(missing.is_empty(), "byleave no longer prints {missing:#?}");
}
