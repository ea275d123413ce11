//! Walks through the dock's screens. `scripts/pictures` has them saved as SVG.

use crate::support::agent::{Rig, shell, tool};
use crate::support::isolation::isolated;
use crate::support::terminal::Terminal;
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
    let (rows, columns) = (screen.size().0.get(), screen.size().1.get());
    let (width, height) = (f32::from(columns + 2) * CELL.0, f32::from(rows + 1) * CELL.1);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width:.0} {height}' \
         width='{width:.0}' font-family='DejaVu Sans Mono,Menlo,monospace' \
         font-size='14' xml:space='preserve'>\n\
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
        let terminal = Terminal::open(
            &rig.world,
            "byleave run -- claude 'Add a migration for the orders table. SCRIPT:main'",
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
