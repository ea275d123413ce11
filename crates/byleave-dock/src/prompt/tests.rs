use super::*;
use crate::theme;
use byleave_core::Timestamp;
use byleave_core::action::{
    Action, Confinement, Exhibit, ExhibitKind, Profile, Program, Run, Target,
};
use byleave_core::decide::{Situation, decide};
use byleave_core::effect::{Command, Effect, Place, Word};
use byleave_core::mode::Mode;
use byleave_core::request::{Request, RequestState};
use byleave_core::seal::Terms;
use byleave_core::session::{Provenance, Session};
use ratatui::buffer::Buffer;
use unicode_width::UnicodeWidthStr;

const PROJECT: &str = "/home/user/shop";

fn request(mode: Mode, provenance: Provenance, action: Action) -> FullRequest {
    let session = Session { workspace: PROJECT.into(), mode, provenance, ..Session::default() };
    let terms = Terms::new(&session, "t".into(), Action { cwd: PROJECT.into(), ..action });
    let action = &terms.action;
    let context = Situation { mode, provenance, workspace: &session.workspace };
    let request = Request {
        machine: None,
        second_person: Default::default(),
        job: None,
        answered_by: None,
        id: "7k2m4p".into(),
        session: "s".into(),
        launch: None,
        turn: "t".into(),
        call: "c".into(),
        agent: "claude".into(),
        session_title: "Fix the login".into(),
        subagent: None,
        settled_at: None,
        title: byleave_core::display::title(&terms),
        summary: action.summary(),
        effects: action.effects.clone(),
        confinement: action.confinement(),
        reasons: decide(&action.effects, context, &[]).reasons(),
        scope: byleave_core::scope::offer(
            &action.effects,
            &action.targets,
            context,
            &[],
            "/home/user".as_ref(),
        ),
        project: PROJECT.into(),
        seal: terms.seal(),
        state: RequestState::Waiting,
        message: None,
        stop: false,
        claim: None,
        claim_reason: None,
        created_at: Timestamp::UNIX_EPOCH,
        expires_at: Timestamp::from_second(598).unwrap(),
    };
    FullRequest { request, terms }
}

fn command(line: &str, confinement: Confinement) -> Action {
    let host = confinement == Confinement::Host;
    let simple = |text: &str| {
        Effect::Command(Command {
            words: text.split_whitespace().map(Word::literal).collect(),
            host,
            needs_rule: !text.starts_with("cd "),
            ..Command::default()
        })
    };
    Action {
        effects: line.split("&&").map(simple).collect(),
        run: Some(Run {
            shell: None,
            program: Program::Line(line.into()),
            profile: (!host).then(Profile::default),
            limits: Default::default(),
        }),
        ..Action::default()
    }
}

fn file(path: &str, place: Place, kind: ExhibitKind, text: &str) -> Action {
    let content = if kind == ExhibitKind::NewFile { Target::ABSENT } else { "digest" };
    Action {
        effects: vec![Effect::Write { path: path.into(), place }],
        targets: vec![Target {
            named: path.into(),
            resolved: path.into(),
            content: Some(content.into()),
        }],
        exhibits: vec![Exhibit { kind, path: Some(path.into()), text: text.into() }],
        ..Action::default()
    }
}

fn kinds() -> Vec<(&'static str, FullRequest)> {
    let ask = |action| request(Mode::Ask, Provenance::default(), action);
    let only = |effect, input: &str| Action {
        effects: vec![effect],
        input: input.into(),
        ..Action::default()
    };
    let script = Exhibit {
        kind: ExhibitKind::Script,
        path: Some("/home/user/shop/deploy.sh".into()),
        text: "#!/bin/sh\nrsync -a dist/ web:/srv\n".into(),
    };
    let long: String = (1..=60)
        .map(|number| format!("touch file{number}\n"))
        .chain(["rm -rf src".into()])
        .collect();
    let patch = "*** Begin Patch\n*** Update File: a.txt\n@@\n-one\n+two\n*** Delete File: b.txt\n*** End Patch\n";
    vec![
        (
            "command",
            ask(Action {
                intent: Some("Run the tests".into()),
                ..command("cd api && cargo test --workspace", Confinement::Sandbox)
            }),
        ),
        (
            "host",
            request(
                Mode::Sandbox,
                Provenance { external: true, secret: true },
                Action {
                    exhibits: vec![script],
                    ..command("./deploy.sh production", Confinement::Host)
                },
            ),
        ),
        ("long", ask(command(&long, Confinement::Sandbox))),
        (
            "edit",
            ask(file(
                "/home/user/shop/src/価格.rs",
                Place::Workspace,
                ExhibitKind::Diff,
                "@@ -1,2 +1,2 @@\n // 税込みの価格を計算して、端数を切り捨ててから返します\n\
                 -let rate = 8;\n+let rate = 10;\n",
            )),
        ),
        (
            "outside",
            ask(file(
                "/home/user/notes/plan.md",
                Place::Outside,
                ExhibitKind::NewFile,
                "# Plan\n\x1b[2J\u{202e}\n",
            )),
        ),
        ("patch", ask(file("/home/user/shop/a.txt", Place::Workspace, ExhibitKind::Patch, patch))),
        (
            "secret",
            ask(only(
                Effect::Read { path: "/home/user/shop/.env".into(), place: Place::Secret },
                "{}",
            )),
        ),
        (
            "connection",
            ask(only(
                Effect::Connect { domain: "example.com".into(), port: 443 },
                r#"{"url":"https://example.com/docs"}"#,
            )),
        ),
        (
            "tool",
            ask(only(
                Effect::Tool { tool: "mcp__tracker__close".into() },
                r#"{"id":9007199254740993,"note":"done"}"#,
            )),
        ),
    ]
}

struct Trial {
    prompt: Prompt,
    now: Instant,
    size: (u16, u16),
}

impl Trial {
    fn appearing(full: FullRequest, size: (u16, u16)) -> Self {
        let mut trial = Self { prompt: Prompt::new(full, &[]), now: Instant::now(), size };
        trial.buffer();
        trial
    }

    fn armed(kind: &str, size: (u16, u16)) -> Self {
        let mut trial =
            Self::appearing(kinds().into_iter().find(|(name, _)| *name == kind).unwrap().1, size);
        trial.now += GUARD;
        trial
    }

    fn buffer(&mut self) -> Buffer {
        let area = Rect::new(
            0,
            0,
            self.size.0,
            self.prompt.height(self.size.0, self.now).min(self.size.1),
        );
        let mut buffer = Buffer::empty(area);
        self.prompt.draw(area, &mut buffer, self.now, Timestamp::UNIX_EPOCH);
        buffer
    }

    fn screen(&mut self) -> String {
        let buffer = self.buffer();
        let row = |cells: &[ratatui::buffer::Cell]| {
            let shown = cells
                .iter()
                .enumerate()
                .filter(|(x, _)| *x == 0 || cells[x - 1].symbol().width() < 2);
            format!("{}\n", shown.map(|(_, cell)| cell.symbol()).collect::<String>().trim_end())
        };
        buffer.content.chunks(buffer.area.width.into()).map(row).collect()
    }

    /// Returns the first answer that the keys give.
    fn press(&mut self, keys: impl IntoIterator<Item = Key>) -> Option<Answer> {
        keys.into_iter().find_map(|key| {
            let outcome = self.prompt.take(&Input::Key(key), self.now);
            self.buffer();
            self.now += Duration::from_millis(100);
            if let Some(Reaction::Answer(answer)) = outcome { Some(answer) } else { None }
        })
    }

    fn write(&mut self, text: &str) -> Option<Answer> {
        self.press(text.chars().map(|c| if c == '\r' { Key::Enter } else { Key::Char(c) }))
    }
}

#[test]
fn each_kind_of_request_at_each_size() {
    for size in [(120, 36), (80, 24), (44, 30)] {
        let mut screens: Vec<String> =
            kinds().iter().map(|(kind, _)| Trial::armed(kind, size).screen()).collect();
        for (kind, key) in [
            ("command", Key::Char('2')),
            ("outside", Key::Char('2')),
            ("command", Key::Char('4')),
            ("long", Key::Control('f')),
        ] {
            let mut trial = Trial::armed(kind, size);
            trial.press([key]);
            screens.push(trial.screen());
        }
        insta::assert_snapshot!(format!("{}x{}", size.0, size.1), screens.join("\n\n"));
    }
}

#[test]
fn a_short_command_for_a_shell_chooses_nothing() {
    for letter in 'a'..='z' {
        for typed in [format!("{letter}\r"), format!("{letter}{letter}\r\r")] {
            assert_eq!(Trial::armed("command", (80, 24)).write(&typed), None, "{typed:?}");
        }
    }
}

#[test]
fn nothing_answers_by_accident() {
    let full = kinds().remove(0).1;
    assert_eq!(Trial::appearing(full.clone(), (80, 24)).write("111"), None);
    assert_eq!(
        Trial::appearing(full.clone(), (80, 24))
            .write("and then all 12 tests shall pass, in 1 go\r"),
        None
    );
    assert_eq!(Trial::appearing(full.clone(), (80, 24)).write("issue 2311111111111"), None);
    assert_eq!(Trial::appearing(full.clone(), (80, 24)).write(&"1".repeat(50)), None);
    assert_eq!(Trial::armed("command", (80, 24)).write("\r\r"), None);
    assert_eq!(Trial::armed("command", (30, 8)).write("1"), None);
    assert_eq!(
        Trial::armed("long", (80, 24)).press([Key::Control('f'), Key::Char('1'), Key::Enter]),
        None
    );
    assert!(
        Prompt::new(full, &[])
            .take(&Input::Key(Key::Char('1')), Instant::now() + GUARD * 9)
            .is_none()
    );
}

#[test]
fn digits_arrows_and_clicks_answer() {
    let trial = || Trial::armed("command", (120, 36));
    let allow = Some(Answer::Allow { seal: trial().prompt.full.request.seal, save: None });
    let reject = |message: Option<&str>, stop| {
        Some(Answer::Reject { message: message.map(str::to_owned), stop })
    };
    assert_eq!(
        [trial().write("1"), trial().press([Key::Right, Key::Enter])],
        [allow.clone(), allow]
    );
    assert_eq!(
        [trial().write("3"), trial().press([Key::Right, Key::Right, Key::Right, Key::Enter])],
        [reject(None, false), reject(None, false)]
    );
    assert_eq!(
        [
            trial().write("5"),
            trial().press([Key::Left, Key::Enter]),
            trial().write("4try 1 more\r")
        ],
        [reject(None, true), reject(None, true), reject(Some("try 1 more"), false)]
    );
    let keys =
        [Key::Char('4'), Key::Char('n'), Key::Escape, Key::Char('4'), Key::Char('o'), Key::Enter];
    assert_eq!(trial().press(keys), reject(Some("no"), false));
    let screen = trial().screen();
    let (row, column) = screen
        .lines()
        .enumerate()
        .find_map(|(row, line)| Some((row, line.find("3. Reject")?)))
        .unwrap();
    assert_eq!(trial().press([Key::Click(column as u16, row as u16)]), reject(None, false));
}

#[test]
fn a_scope_is_confirmed_and_can_be_edited() {
    let mut trial = Trial::armed("command", (80, 24));
    assert_eq!(trial.write("22e"), None);
    let Some(Answer::Allow { save: Some(saving), .. }) =
        trial.press([Key::Backspace]).or(trial.write("--workspace\r\r"))
    else {
        panic!()
    };
    assert_eq!(
        (saving.lifetime, saving.scope[0].shown()),
        (Lifetime::Session, "command cargo test --workspace".into())
    );
    assert_eq!(Trial::armed("host", (80, 24)).write("2\r"), None);
}

#[test]
fn a_sentence_saves_no_scope() {
    assert_eq!(Trial::armed("command", (80, 24)).write("2 more tests, yes\r"), None);
}

#[test]
fn an_ended_prompt_answers_nothing_and_closes_only_when_left_alone() {
    for (before, after, linger) in [
        ("", "12345l\r", LINGER),
        ("2", "\r", LINGER_WHILE_OPEN),
        ("4not", " now\r", LINGER_WHILE_OPEN),
    ] {
        let mut trial = Trial::armed("command", (80, 24));
        trial.write(before);
        assert!(!trial.prompt.can_close(trial.now + linger));
        let ended_at = trial.now;
        trial.prompt.end("It is over.".into(), ended_at);
        trial.now += GUARD;
        assert_eq!(trial.write(after), None);
        assert!(trial.screen().contains("It is over."));
        assert!(!trial.prompt.can_close(ended_at + linger));
        assert!(trial.prompt.can_close(trial.now + linger));
    }
}

#[test]
fn a_request_that_does_not_match_its_seal_can_only_be_rejected() {
    let mut full = kinds().remove(0).1;
    full.terms.action.cwd = "/elsewhere".into();
    let mut trial = Trial::appearing(full, (80, 24));
    trial.now += GUARD;
    assert!(trial.screen().contains("can only be rejected"));
    assert_eq!(trial.write("12\r3"), Some(Answer::Reject { message: None, stop: false }));
}

#[test]
fn a_cut_is_marked_and_keeps_the_end_at_any_size() {
    for size in
        (1..130).step_by(3).flat_map(|width| (1..40).step_by(2).map(move |height| (width, height)))
    {
        let mut trial = Trial::armed("long", size);
        let screen = trial.screen();
        assert!(
            trial.write("1").is_none()
                || ["rm -rf src", "more rows", "Ctrl+F"].iter().all(|part| screen.contains(part)),
            "{size:?}\n{screen}"
        );
    }
    assert!(!Trial::armed("command", (80, 24)).screen().contains("Ctrl+F"));
}

#[test]
fn the_whole_view_scrolls_and_searches() {
    let mut trial = Trial::armed("long", (80, 24));
    trial.press([Key::Control('f'), Key::End]);
    assert!(trial.screen().contains("rm -rf src") && !trial.screen().contains("$ touch"));
    trial.press([Key::Home]);
    trial.write("/FILE33\r");
    assert!(trial.screen().lines().nth(5).unwrap().ends_with("file33"));
}

#[test]
fn the_part_that_needs_approval_is_marked() {
    let buffer = Trial::armed("command", (80, 24)).buffer();
    let marked = buffer.content.iter().filter(|cell| cell.modifier == theme::MARKED.add_modifier);
    assert_eq!(marked.map(|cell| cell.symbol()).collect::<String>(), "cargo test --workspace");
}
