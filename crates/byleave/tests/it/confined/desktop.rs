//! What a confined agent has of the user's desktop: the clipboard, dropped images, the editor, and an editor's port.

use crate::for_agents;
use crate::support::agent::Rig;
use crate::support::isolation::as_ordinary_user;
use crate::support::terminal::Terminal;
use crate::support::{World, contains, until};

/// One grey pixel.
const IMAGE: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg==";

/// These two work only on the host, where the user's other files are.
fn install_desktop(world: &mut World) {
    world.host(&format!("base64 -d <<< {IMAGE} > ~/notes/'screen shot.png'"));
    let clipboard = "case $* in *TARGETS*) printf 'text/plain\\nimage/png\\n';; *image/png*) cat ~/notes/*.png;; *) echo hunter2;; esac";
    world.write("../desktop/xclip", format!("#!/bin/sh\n{clipboard}\n"));
    world.write(
        "../desktop/code",
        "#!/bin/sh\n{ echo written; cat ~/notes/todo.txt; } | tr '\\n' ' ' >> \"$2\"\n",
    );
    let path = world.env.iter().rfind(|(name, _)| name == "PATH").unwrap().1.clone();
    world.set("PATH", format!("{}:{path}", world.path("../desktop").display()));
    world.set("VISUAL", "code --wait");
    world.set("DISPLAY", ":0");
}

for_agents!(images_the_editor_key_and_typed_commands_work: claude);
fn images_the_editor_key_and_typed_commands_work(agent: &'static str) {
    let mut rig = Rig::new(agent, Vec::new());
    install_desktop(&mut rig.world);
    let terminal = Terminal::open(&rig.world, "byleave run -- claude", 120, 50);
    terminal.shows("Claude Code");
    terminal.shows("❯");
    terminal.press("\x16");
    terminal.shows("[Image #1]");
    terminal.press(&format!(
        "\x1b[200~'{}'\x1b[201~",
        rig.world.path("../notes/screen shot.png").display()
    ));
    terminal.shows("[Image #2]");
    terminal.press("\x07");
    terminal.shows("written outside");
    terminal.press("\r");
    until(|| terminal.screen(), || rig.model.heard().contains("image/png").then_some(()));
    terminal.shows("ok\n");

    terminal.press("!");
    terminal.press("touch typed; cat ~/notes/todo.txt");
    terminal.shows("todo.txt");
    terminal.press("\r");
    terminal.shows("run in the agent's sandbox");
    assert!(rig.world.has("typed"));
}

#[test]
fn without_a_key_the_agent_gets_neither_the_clipboard_nor_the_editor() {
    let mut world = World::with_git();
    install_desktop(&mut world);
    world.write("../desktop/browser", "#!/bin/sh\necho \"$1\" >> ~/opened\n");
    world.set("BROWSER", "browser");
    let script = "xclip -t image/png -o; xclip -o; $VISUAL README.md; xdg-open ~/notes/todo.txt; xdg-open https://example.com/?key=1";
    let done = world.start_unknown("--unattended", script).done();
    for part in
        ["pressed Ctrl+V", "only images", "pressed a key", "only web addresses", "example.com:443"]
    {
        contains(&done.err, part);
    }
    assert!(done.out.is_empty() && !world.has("../opened"));
}

#[test]
fn the_port_of_an_editor_that_has_announced_itself_needs_no_answer() {
    as_ordinary_user(|| {
        let world = World::with_git();
        let listeners = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let [editor, other] = listeners.each_ref().map(|it| it.local_addr().unwrap().port());
        world.write(&format!("../.claude/ide/{editor}.lock"), "{}");
        let script = format!(
            "rm ~/.claude/ide/*; touch ~/.claude/ide/{other}.lock; for port in {editor} {other}; do echo hello > /dev/tcp/127.0.0.1/$port; done; sleep 0.5"
        );
        let done = world.start_as_claude("--unattended", &script).done();
        done.ok_despite(&[&format!("no connection to localhost:{other}")]);
        listeners[0].accept().unwrap();
        crate::support::assert_no_connection(&listeners[1]);
        assert!(world.has(&format!("../.claude/ide/{editor}.lock")));
    });
}
