//! Walks through the dock's screens, and through the manual's first session. `scripts/pictures` has them saved as SVG.

use crate::support::agent::{Rig, programs, shell, tool};
use crate::support::forge::Forge;
use crate::support::isolation::{as_ordinary_user, isolated};
use crate::support::terminal::Terminal;
use crate::support::{World, contains, until};
use serde_json::json;
use std::fmt::Write;

const CELL: (f32, f32) = (8.4, 18.0);
/// Background, text, then red, green, yellow, blue, magenta and cyan.
const THEMES: [(&str, [&str; 8]); 2] = [
    (
        "dark",
        ["#1b1d23", "#d8dbe2", "#f07178", "#8fcf7a", "#e5c07b", "#6aaef5", "#d58ae8", "#5cc6d0"],
    ),
    (
        "light",
        ["#ffffff", "#24292f", "#c4262e", "#1a7f37", "#8a6500", "#0a5cc7", "#9a2fb5", "#0b7c8a"],
    ),
];

fn svg(screen: &vt100::Screen, palette: [&str; 8]) -> String {
    let columns = screen.size().1.get();
    // Empty rows at the bottom are left out.
    let filled = (1..).zip(screen.rows(0, columns)).filter(|(_, text)| !text.trim().is_empty());
    let rows: u16 = filled.last().map_or(0, |(number, _)| number);
    let (width, height) = (f32::from(columns + 2) * CELL.0, f32::from(rows + 1) * CELL.1);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width:.0} {height}' \
         width='{width:.0}' font-family='DejaVu Sans Mono,Menlo,monospace' \
         font-size='14' xml:space='preserve'>\n\
         <style>text {{ white-space: pre }}</style>\n\
         <rect width='100%' height='100%' rx='8' fill='{}'/>\n",
        palette[0]
    );
    let colour = |cell: &vt100::Cell| match cell.fgcolor() {
        vt100::Color::Idx(index @ (1..7 | 9..15)) => palette[usize::from(index % 8) + 1],
        _ => palette[1],
    };
    for row in 0..rows {
        let cells: Vec<_> =
            (0..columns).map(|column| (column, screen.cell(row, column).unwrap())).collect();
        let look = |cell: &vt100::Cell| {
            (
                colour(cell),
                cell.bold(),
                cell.dim(),
                cell.inverse(),
                cell.underline(),
                cell.contents().is_ascii(),
            )
        };
        for run in cells.chunk_by(|left, right| look(left.1) == look(right.1)) {
            let (fill, bold, dim, inverse, underline, _) = look(run[0].1);
            let (x, y) = (f32::from(run[0].0 + 1) * CELL.0, (f32::from(row) + 0.5) * CELL.1);
            let text: String = run
                .iter()
                .map(|(_, cell)| if cell.has_contents() { cell.contents() } else { " " })
                .collect();
            if inverse {
                writeln!(
                    svg,
                    "<rect x='{x:.1}' y='{y}' width='{:.1}' height='{}' fill='{fill}'/>",
                    run.len() as f32 * CELL.0,
                    CELL.1
                )
                .unwrap();
            }
            let style: String = [
                (bold, " font-weight='bold'"),
                (dim, " opacity='.6'"),
                (underline, " text-decoration='underline'"),
            ]
            .iter()
            .filter_map(|(is_on, style)| is_on.then_some(*style))
            .collect();
            if !text.trim().is_empty() {
                let text = text.trim_end().replace('&', "&amp;").replace('<', "&lt;");
                // Few fonts have these two of Claude Code's symbols.
                let text = text.replace('⎿', "└").replace('⏸', "‖");
                writeln!(
                    svg,
                    "<text x='{x:.1}' y='{}' fill='{}'{style}>{text}</text>",
                    y + 14.0,
                    if inverse { palette[0] } else { fill }
                )
                .unwrap();
            }
        }
    }
    svg + "</svg>\n"
}

fn take(terminal: &Terminal, name: &str, showing: &str) {
    terminal.shows(showing);
    for (directory, (theme, palette)) in std::env::var("BYLEAVE_PICTURES")
        .iter()
        .flat_map(|directory| THEMES.map(|theme| (directory, theme)))
    {
        std::thread::sleep(std::time::Duration::from_millis(800));
        std::fs::write(
            format!("{directory}/{name}-{theme}.svg"),
            svg(terminal.parser.lock().unwrap().screen(), palette),
        )
        .unwrap();
    }
}

/// Tells the model which script to play in Claude Code's instructions, which no screen shows.
fn name_the_script(world: &World) {
    world.write("../.claude/CLAUDE.md", "SCRIPT:main\n");
}

#[test]
#[ignore = "needs the agents, which scripts/test installs"]
fn each_screen_appears() {
    isolated(|| {
        let seed = tool(
            "Bash",
            json!({
                "command": "ls db && grep DATABASE_URL .env | cut -d= -f2",
                "description": "Find out which database the migration will use",
            }),
        );
        let edit = tool(
            "Write",
            json!({ "file_path": ".claude/settings.json", "content": "{\n  \"model\": \"opus\"\n}\n" }),
        );
        let rig = Rig::new(
            "claude",
            vec![seed, edit, shell("claude", "byleave exec --host -- ./deploy.sh staging")],
        );
        rig.world
            .write("db/001.sql", "")
            .write("deploy.sh", "#!/bin/sh\nrsync -a dist/ \"$1:/srv/shop\"\n");
        name_the_script(&rig.world);
        let terminal = Terminal::open(
            &rig.world,
            "byleave run -- claude 'Add a migration for the orders table.'",
            100,
            28,
        );
        take(&terminal, "prompt", "reads a secret");
        terminal.answer("2");
        take(&terminal, "scope", "also allow");
        terminal.press("\r");
        take(&terminal, "file", "Change a protected file");
        terminal.answer("4");
        take(&terminal, "message", "Tell the agent");
        terminal.press("\r");
        take(&terminal, "host", "ON THE HOST");

        let _server = rig.world.start("exec --session dev -- sleep 600");
        let inbox = Terminal::open(&rig.world, "byleave", 100, 28);
        take(&inbox, "inbox", "sleep 600");
        inbox.resize(44, 30);
        take(&inbox, "narrow", "  1. Allow once\n");
        inbox.press("\x06");
        take(&inbox, "whole", "/ search");
        terminal.answer("3");
        take(&terminal, "after", "FINISHED-main");
    });
}

const PRICES: &str = "\
import json


def gross(net, country):
    with open(\"rates.json\") as rates:
        return round(net * (1 + json.load(rates)[country]), 2)
";

/// What the model does in docs/first-session.md.
fn first_task() -> Vec<serde_json::Value> {
    let bash = |line: &str, description: &str| {
        tool("Bash", json!({ "command": line, "description": description }))
    };
    vec![
        tool("Write", json!({ "file_path": "prices.py", "content": PRICES })),
        bash("python3 -m py_compile prices.py && rm notes.txt", "Check the module, and tidy up"),
        bash("curl -sSO http://rates.example.com/rates.json", "Download the tax rates"),
        bash("git config core.hooksPath .githooks", "Turn on the project's git hooks"),
        bash(
            "git switch -qc feat/tax && git add -A && git commit -qm 'Add tax to prices'",
            "Commit the change",
        ),
        bash("git push -u origin feat/tax", "Push the branch"),
    ]
}

/// Plays `rates.example.com`.
fn serve_rates() {
    let hosts = std::fs::read_to_string("/etc/hosts").unwrap();
    std::fs::write("/etc/hosts", hosts + "127.0.0.4 rates.example.com\n").unwrap();
    let server = tiny_http::Server::http("127.0.0.4:80").unwrap();
    std::thread::spawn(move || {
        for request in server.incoming_requests() {
            let _ = request.respond(tiny_http::Response::from_string("{\"FR\": 0.2}\n"));
        }
    });
}

/// A user who has a project with a remote, and Claude Code as their only agent.
fn newcomer() -> (Rig, Forge) {
    let mut rig = Rig::new("claude", first_task());
    let world = &mut rig.world;
    name_the_script(world);
    world.env.retain(|(name, _)| !name.ends_with("_KEY") || name == "ANTHROPIC_API_KEY");
    let bin = world.path("../.local/bin");
    std::fs::create_dir_all(&bin).unwrap();
    std::os::unix::fs::symlink(programs().join("claude"), bin.join("claude")).unwrap();
    world.set("PATH", format!("{}:/usr/bin:/bin", bin.display()));
    world
        .write("../.gitconfig", "[user]\nname = Dev\nemail = dev@example.com\n")
        .write(".gitignore", ".env\n__pycache__/\nnotes.txt\n")
        .write("notes.txt", "Ask about reduced rates.\n")
        .host("git add . && git commit -qm 'Start the shop'");
    let forge = Forge::start(world, "git@github.com:team/app.git");
    serve_rates();
    (rig, forge)
}

/// A terminal in which the user has typed this line.
fn typed(world: &World, line: &str, columns: u16) -> Terminal {
    let shell = "PS1='$ ' exec bash --norc";
    let terminal = Terminal::open(world, shell, columns, 60);
    terminal.shows("$");
    terminal.press(&format!("{line}\r"));
    terminal
}

#[test]
#[ignore = "needs the agents, which scripts/test installs"]
fn the_first_session_goes_as_the_manual_says() {
    as_ordinary_user(|| {
        let (rig, forge) = newcomer();
        let world = &rig.world;

        let doctor = typed(world, "byleave doctor", 110);
        take(&doctor, "first-doctor", "skip pi");
        contains(&doctor.screen(), "ok   claude");
        let init = typed(world, "byleave init", 110);
        take(&init, "first-init", "[y/N]");
        init.press("y\r");
        init.shows("Next, in a project: byleave run -- claude");
        // Real hosts have public addresses. These two are on the loopback, which would ask a second time.
        let policy = world.read("../.config/byleave/policy.toml");
        world.policy(
            policy + "\n[[rule]]\ndecision = 'allow'\ndomain = ['127.0.0.2', '127.0.0.4']\n",
        );

        let line = "byleave run -- claude 'Add tax to prices, and push it.'";
        let agent = Terminal::open(world, line, 100, 36);
        take(&agent, "first-host", "Connect to rates.example.com");
        assert!(world.has("prices.py") && !world.has("notes.txt") && !world.has("rates.json"));
        agent.answer("\x1b");
        until(
            || "the prompt to hide".into(),
            || (!agent.screen().contains("Reject")).then_some(()),
        );
        take(&agent, "first-work", "prices.py");
        agent.press("\x1d");
        agent.answer("1");

        take(&agent, "first-protected", "Change a protected file");
        agent.shows("hooksPath = .githooks");
        agent.answer("4");
        agent.shows("Tell the agent");
        agent.type_keys("Leave the hooks off.\r");

        take(&agent, "first-push", "Add tax to prices (Dev)");
        contains(&rig.model.result("main_3_0"), "Leave the hooks off.");
        let inbox = Terminal::open(world, "byleave", 100, 26);
        take(&inbox, "first-inbox", "Add tax to prices (Dev)");
        assert_eq!(forge.inspect(world, "git branch --list feat/tax"), "");
        inbox.answer("1");
        agent.shows("FINISHED-main");
        assert_eq!(forge.inspect(world, "git log -1 --format=%s feat/tax"), "Add tax to prices\n");

        take(&typed(world, "byleave review", 140), "first-review", "3 approval prompts.\n$");
        take(&typed(world, "byleave diff", 100), "first-diff", "0.2}\n$");
        let undo = typed(world, "byleave undo", 100);
        take(&undo, "first-undo", "[y/N]");
        undo.press("n\r");
        world.run("undo --file notes.txt --yes").ok();
        assert_eq!(world.read("notes.txt"), "Ask about reduced rates.\n");
        assert_eq!(world.read("prices.py"), PRICES);
    });
}
