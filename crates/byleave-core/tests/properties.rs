//! Properties of decisions, scopes, seals and the state machines.
#![expect(clippy::unwrap_used, reason = "a test's helpers fail as tests do")]

use byleave_core::Timestamp;
use byleave_core::action::{Action, Exhibit, ExhibitKind, Profile, Program, Run, Target};
use byleave_core::decide::{Situation, decide};
use byleave_core::effect::{Command, Effect, Place, Word, WordKind};
use byleave_core::grant::{CallContext, ClaimError, Grant, GrantState, PendingAction};
use byleave_core::rule::{Rule, RuleSpec, Subject, Verdict};

use byleave_core::mode::Mode;
use byleave_core::scope;
use byleave_core::seal::Terms;
use byleave_core::session::{Provenance, Session};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use std::path::Path;

const WORDS: &[&str] = &[
    "git", "push", "status", "-f", "--force", "rm", "-rf", "ls", "a b", "*.rs", "it's", "npm",
    "run", "|", "",
];
const PATHS: &[&str] = &["/w/a", "/w/d/[b]", "/w/.env", "/h/n/x y", "/h/*", "/etc/x"];

fn effect() -> impl Strategy<Value = Effect> {
    let word = (
        select(WORDS),
        select(&[
            WordKind::Literal,
            WordKind::Literal,
            WordKind::Literal,
            WordKind::Glob,
            WordKind::Computed,
        ]),
    )
        .prop_map(|(text, kind)| Word { text: text.into(), kind });
    prop_oneof![
        4 => (vec(word, 1..4), any::<(bool, bool, bool)>()).prop_map(|(words, (host, needs_rule, fed))| Effect::Command(Command { words, host, needs_rule, fed, idle_options: 0 })),
        1 => (select(PATHS), select(Place::ALL)).prop_map(|(path, place)| Effect::Read { path: path.into(), place }),
        1 => (select(PATHS), select(Place::ALL)).prop_map(|(path, place)| Effect::Write { path: path.into(), place }),
        1 => select(vec![
            Effect::Connect { domain: "a.com".into(), port: 8443 },
            Effect::Tool { tool: "mcp__a__b".into() },
            Effect::Opaque { text: "x".into(), why: "y".into(), host: false },
        ]),
    ]
}

fn rule() -> impl Strategy<Value = Rule> {
    let patterns = [
        (Subject::Command, &["*", "git *", "git push -f *", "rm -rf *", "ls", "npm run *"][..]),
        (Subject::Read, &["a", "/h/**", "d/*"]),
        (Subject::Write, &["/", ".env"]),
        (Subject::Domain, &["*.com"]),
        (Subject::Tool, &["mcp__*"]),
    ];
    let all: Vec<_> = patterns
        .iter()
        .flat_map(|(subject, patterns)| patterns.iter().map(|pattern| (*subject, *pattern)))
        .collect();
    (select(Verdict::ALL), select(all), any::<bool>()).prop_map(
        |(decision, (subject, pattern), host)| {
            Rule::new(RuleSpec { host, ..RuleSpec::new(decision, subject, pattern) }).unwrap()
        },
    )
}

fn context() -> impl Strategy<Value = Situation<'static>> {
    (select(Mode::ALL), any::<(bool, bool)>()).prop_map(|(mode, (external, secret))| Situation {
        mode,
        provenance: Provenance { external, secret },
        workspace: Path::new("/w"),
    })
}

fn verdict<'r>(
    effects: &[Effect],
    context: Situation<'_>,
    rules: impl IntoIterator<Item = &'r Rule>,
) -> Verdict {
    decide(effects, context, &rules.into_iter().collect::<Vec<_>>()).verdict
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn adding_a_deny_rule_never_allows_more(effects in vec(effect(), 1..3), context in context(), rules in vec(rule(), 0..5), added in rule()) {
        let deny = Rule::new(RuleSpec { decision: Verdict::Deny, ..added.spec }).unwrap();
        prop_assert!(verdict(&effects, context, rules.iter().chain([&deny])) >= verdict(&effects, context, &rules));
    }

    #[test]
    fn the_order_of_rules_never_matters(effects in vec(effect(), 1..3), context in context(), (rules, shuffled) in vec(rule(), 0..6).prop_flat_map(|rules| (Just(rules.clone()), Just(rules).prop_shuffle()))) {
        let findings = |rules: &[Rule]| decide(&effects, context, &rules.iter().collect::<Vec<_>>()).findings.iter().map(|finding| (finding.verdict, finding.rule.map(|rule| rule.id.clone()))).collect::<Vec<_>>();
        prop_assert_eq!(findings(&rules), findings(&shuffled));
    }

    #[test]
    fn a_saved_scope_allows_the_request_that_it_came_from(effects in vec(effect(), 1..3), context in context(), rules in vec(rule(), 0..3)) {
        let scope = scope::offer(&effects, &[], context, &rules.iter().collect::<Vec<_>>(), Path::new("/h"));
        let stored: Vec<RuleSpec> = serde_json::from_str(&serde_json::to_string(&scope).unwrap()).unwrap();
        let saved: Vec<Rule> = stored.into_iter().map(|spec| Rule::new(spec).unwrap()).collect();
        prop_assert!(saved.is_empty() || verdict(&effects, context, rules.iter().chain(&saved)) == Verdict::Allow);
        prop_assert!(!scope.iter().any(|spec| ["*", "rm *", "git *"].contains(&spec.patterns[0].as_str())));
    }

    #[test]
    fn a_literal_command_always_has_a_scope(words in vec(select(WORDS), 1..4)) {
        let effects = [Effect::Command(Command { words: words.into_iter().map(Word::literal).collect(), host: false, needs_rule: true, ..Command::default() })];
        let context = Situation { mode: Mode::Ask, provenance: Provenance::default(), workspace: Path::new("/w") };
        prop_assert_eq!(scope::offer(&effects, &[], context, &[], Path::new("/h")).len(), 1);
    }


}

fn approved() -> (Session, Grant) {
    let session =
        Session { id: "s".into(), owner: "o".into(), workspace: "/w".into(), ..Session::default() };
    let action = Action {
        tool: "Bash".into(),
        input: r#"{"n":9007199254740993}"#.into(),
        cwd: "/w".into(),
        effects: vec![Effect::Tool { tool: "t".into() }],
        run: Some(Run {
            shell: None,
            program: Program::Line("ls".into()),
            profile: Some(Profile::default()),
            limits: Default::default(),
        }),
        targets: vec![Target {
            named: "/w/a".into(),
            resolved: "/w/a".into(),
            content: Some("1".into()),
        }],
        ..Action::default()
    };
    let terms = Terms::new(&session, "t".into(), action);
    (
        session,
        Grant::new(
            "k".into(),
            PendingAction { asking: CallContext::default(), terms, broker: None, job: None },
            None,
            Timestamp::UNIX_EPOCH,
        ),
    )
}

#[test]
fn changing_any_sealed_field_changes_the_seal_and_what_can_change_is_named() {
    type Change = fn(&mut Terms);
    let changes: [(&str, Change); 18] = [
        ("owner", |terms| terms.owner += "x"),
        ("session", |terms| terms.session = format!("{}x", terms.session).into()),
        ("turn", |terms| terms.turn = format!("{}x", terms.turn).into()),
        ("workspace", |terms| terms.workspace = "/x".into()),
        ("mode", |terms| terms.mode = Mode::Ask),
        ("provenance", |terms| terms.provenance.secret = true),
        ("tool", |terms| terms.action.tool += "x"),
        ("input", |terms| terms.action.input = r#"{"n":9007199254740992}"#.into()),
        ("intent", |terms| terms.action.intent = Some(String::new())),
        ("working directory", |terms| {
            terms.action.cwd =
                <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"/w\xff").into()
        }),
        ("working directory", |terms| {
            terms.action.cwd =
                <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"/w\xfe").into()
        }),
        ("effects", |terms| terms.action.effects.push(Effect::Question)),
        ("profile", |terms| terms.action.run.as_mut().unwrap().profile = None),
        ("profile", |terms| {
            terms
                .action
                .run
                .as_mut()
                .unwrap()
                .profile
                .as_mut()
                .unwrap()
                .granted_read
                .push("/x".into())
        }),
        ("command", |terms| {
            terms.action.run.as_mut().unwrap().program = Program::Argv(vec!["ls".into()])
        }),
        ("content shown", |terms| {
            terms.action.exhibits.push(Exhibit {
                kind: ExhibitKind::Diff,
                path: None,
                text: String::new(),
            })
        }),
        ("real path of /w/a", |terms| terms.action.targets[0].resolved = "/x".into()),
        ("content of /w/a", |terms| terms.action.targets[0].content = Some("2".into())),
    ];
    let (session, grant) = approved();
    let sealed = grant.ask.terms;
    let difference = |live: &Terms| {
        let Terms { owner, session: id, workspace, mode, .. } = live.clone();
        sealed.difference(
            &Session { owner, id, workspace, mode, ..session.clone() },
            &live.action.targets,
        )
    };
    let mut seals = std::collections::HashSet::from([sealed.seal()]);
    for (field, change) in changes {
        let mut live = sealed.clone();
        change(&mut live);
        assert!(seals.insert(live.seal()), "{field}");
        // The rest is the stored action's own, and a claim supplies none of it.
        let can_change =
            ["owner", "session", "workspace", "mode"].contains(&field) || field.ends_with("/w/a");
        assert_eq!(difference(&live), can_change.then(|| format!("the {field}")));
        assert_eq!(
            serde_json::from_str::<Terms>(&serde_json::to_string(&live).unwrap()).unwrap().seal(),
            live.seal()
        );
    }
    assert_eq!(difference(&sealed), None);
}

#[test]
fn a_claim_is_checked_against_the_live_session() {
    let (session, grant) = approved();
    let check = |grant: &Grant, session: Session, now| {
        grant.check(&session, &grant.ask.terms.action.targets, now)
    };
    let now = Timestamp::UNIX_EPOCH;
    let changed = [
        Session { owner: "x".into(), ..session.clone() },
        Session { id: "x".into(), ..session.clone() },
        Session { workspace: "/x".into(), ..session.clone() },
        Session { mode: Mode::FullAccess, ..session.clone() },
    ];
    changed
        .into_iter()
        .for_each(|live| assert!(matches!(check(&grant, live, now), Err(ClaimError::Mismatch(_)))));
    let risen =
        |secret| Session { provenance: Provenance { external: true, secret }, ..session.clone() };
    assert_eq!(check(&grant, risen(false), now), Ok(()));
    assert_eq!(check(&grant, risen(true), now), Err(ClaimError::Exposed));
    assert_eq!(check(&grant, session.clone(), Timestamp::MAX), Err(ClaimError::Expired));
    assert_eq!(
        check(&Grant { state: GrantState::Spent, ..grant.clone() }, session, now),
        Err(ClaimError::Spent)
    );
}
