//! What the broker keeps in memory stays in step with what is stored, also by another broker.

use crate::approvals::kill_broker;
use crate::shared::{remote_ask, remote_session};
use crate::support::cluster::Cluster;
use crate::support::{World, contains, until};
use byleave_core::Result;
use byleave_core::action::{Action, Program, Run};
use byleave_core::effect::Effect;
use byleave_core::id::{SessionId, Ticket};
use byleave_core::session::Session;
use byleave_protocol::Client;
use byleave_protocol::call::{self, CallContext, Claimed, Held, Origin, Outcome};

/// Makes an agent's calls on one connection.
struct Asker {
    client: Client,
    session: Session,
}

impl Asker {
    fn open(world: &World, name: &str) -> Self {
        world.run("exec --unattended --mode ask -- ls").fails(126, "needs approval");
        let (client, cwd, home) =
            (world.client(), world.project.clone().into(), world.home.clone().into());
        let (name, origin, process) = (Some(name.into()), Origin::Hook, std::process::id());
        let open = call::Open {
            agent: "test".into(),
            name,
            cwd,
            home,
            origin,
            continues: false,
            process,
            agent_process: None,
        };
        Self { session: client.call(&open).unwrap().session, client }
    }

    fn id(&self) -> SessionId {
        self.session.id.clone()
    }

    fn submit(&self, call: &str, action: Action) -> Result<Outcome> {
        let asking = CallContext {
            session: self.id(),
            call: call.into(),
            mode: self.session.mode,
            ..CallContext::default()
        };
        self.client.call(&call::Submit { asking, action, pinned: true })
    }

    /// For a command that the policy allows.
    fn ticket(&self, call: &str) -> Ticket {
        let (program, profile) = (Program::Line("true".into()), Some(Default::default()));
        let run = Some(Run { program, profile, limits: Default::default(), shell: None });
        let action = Action {
            effects: vec![Effect::Talk { tool: "tool".into() }],
            run,
            ..Action::default()
        };
        match self.submit(call, action).unwrap() {
            Outcome::Granted { ticket } => ticket,
            other => panic!("{other:?}"),
        }
    }

    fn claim(&self, ticket: &Ticket) -> Result<Option<Held>> {
        match self.client.call(&call::Claim { ticket: ticket.clone(), targets: Vec::new() })? {
            Claimed::Spent(held) => Ok(held),
            Claimed::AskAgain => panic!("it asks again"),
        }
    }
}

/// Has each write to a table fail while `act` runs.
fn without_writes<T>(world: &World, writes: &str, act: impl FnOnce() -> T) -> T {
    let database =
        rusqlite::Connection::open(world.path("../.local/state/byleave/byleave.db")).unwrap();
    let trigger =
        format!("CREATE TRIGGER full BEFORE {writes} BEGIN SELECT RAISE(ABORT, 'no room'); END");
    database.execute_batch(&trigger).unwrap();
    let result = act();
    database.execute_batch("DROP TRIGGER full").unwrap();
    result
}

#[test]
fn a_change_that_cannot_be_stored_refuses_and_leaves_memory_as_it_was() {
    let world = World::new();
    let asker = Asker::open(&world, "s");
    let ticket = asker.ticket("c");
    let talk = Action { effects: vec![Effect::Talk { tool: "tool".into() }], ..Action::default() };
    without_writes(&world, "INSERT ON history", || {
        // It would supersede the grant.
        contains(&asker.submit("c", talk).unwrap_err().cause, "no room");
        contains(&asker.claim(&ticket).unwrap_err().cause, "no room");
    });
    assert!(asker.claim(&ticket).unwrap().is_some());
    contains(&asker.claim(&ticket).unwrap_err().cause, "already used");
    assert_eq!(world.list("jobs").len(), 1);
}

#[test]
fn an_ending_that_cannot_be_stored_lets_nothing_run_and_removes_nothing_until_it_is() {
    let world = World::new();
    let asker = Asker::open(&world, "s");
    let (ticket, scratch) =
        (asker.ticket("c"), byleave_host::home::scratch_root().join(asker.id()));
    byleave_host::home::make_private(&byleave_host::home::scratch_root()).unwrap();
    std::fs::create_dir_all(&scratch).unwrap();
    without_writes(&world, "UPDATE ON sessions", || {
        contains(
            &asker.client.call(&call::EndSession { session: asker.id() }).unwrap_err().cause,
            "no room",
        );
        contains(&asker.claim(&ticket).unwrap_err().cause, "no room");
        assert!(scratch.exists());
    });
    until(|| "the session's /tmp to go".into(), || (!scratch.exists()).then_some(()));
    contains(&asker.claim(&ticket).unwrap_err().cause, "ended with");
}

#[test]
fn a_connection_gives_up_every_grant_that_it_fetched() {
    let world = World::new();
    let asker = Asker::open(&world, "s");
    let (tickets, claimant) = (["a", "b"].map(|call| asker.ticket(call)), world.client());
    for ticket in tickets.clone() {
        claimant.call(&call::GetGrant { ticket }).unwrap();
    }
    asker.client.call(&call::EndTurn { session: asker.id(), turn: Default::default() }).unwrap();
    let is_unspent = |ticket: &Ticket| {
        asker.client.call(&call::SessionOfTicket { ticket: ticket.clone() }).is_ok()
    };
    assert!(tickets.iter().all(is_unspent));
    drop(claimant);
    until(|| "the grants to end".into(), || (!tickets.iter().any(is_unspent)).then_some(()));
}

#[test]
fn a_holder_never_gets_the_same_lease_token_twice() {
    let (world, mut tokens) = (World::new(), std::collections::BTreeSet::new());
    for _ in 0..3 {
        let asker = Asker::open(&world, "s");
        let held = asker.claim(&asker.ticket("c")).unwrap().unwrap();
        assert!(tokens.insert(held.token));
        asker.client.call(&call::Finish { job: held.job, token: held.token, status: 0 }).unwrap();
        kill_broker(&world);
    }
}

#[test]
fn a_request_past_the_limit_is_refused() {
    let world = World::new();
    world.policy("[notify]\ndesktop = false");
    let asker = Asker::open(&world, "s");
    for call in 0..1000 {
        let question = remote_ask("", "").action;
        assert!(matches!(asker.submit(&call.to_string(), question), Ok(Outcome::Waiting(_))));
    }
    world.write("a.sh", "true").run("submit --session s a.sh").fails(126, "too many requests");
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn a_local_grant_ends_with_what_another_broker_does_to_its_session() {
    type End = fn(&World, SessionId);
    let ends: [End; 3] = [
        |there, session| {
            there.client().call(&call::EndTurn { session, turn: Default::default() }).unwrap()
        },
        |there, _| _ = ["ask", "sandbox"].map(|mode| there.run(&format!("mode s {mode}")).ok()),
        |there, session| there.client().call(&call::EndSession { session }).unwrap(),
    ];
    let cluster = Cluster::new();
    let [here, there] = [(); 2].map(|()| cluster.world());
    for end in ends {
        let asker = Asker::open(&here, "s");
        let ticket = asker.ticket("c");
        end(&there, asker.id());
        // The session is as it was when the grant was issued.
        let resumed = Asker::open(&here, "s");
        assert_eq!((resumed.session.mode, resumed.session.ended), (asker.session.mode, false));
        contains(&resumed.claim(&ticket).unwrap_err().cause, "this approval ended");
    }
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn a_session_that_is_stuck_holds_up_no_other() {
    let cluster = Cluster::new();
    let (world, mut sql) = (cluster.world(), cluster.sql());
    let [stuck, free] = ["a", "b"].map(|name| Asker::open(&world, name));
    let mut blocker = sql.transaction().unwrap();
    blocker.execute("SELECT 1 FROM sessions WHERE name = 'a' FOR UPDATE", &[]).unwrap();
    let waiting = std::thread::spawn(move || stuck.ticket("c"));
    let mut watcher = cluster.sql();
    let mut is_blocked =
        || !watcher.query("SELECT 1 FROM pg_locks WHERE NOT granted", &[]).unwrap().is_empty();
    until(|| "the first session to wait".into(), || is_blocked().then_some(()));
    assert!(free.claim(&free.ticket("c")).unwrap().is_some());
    free.client.call(&remote_session()).unwrap();
    assert!(is_blocked());
    blocker.rollback().unwrap();
    waiting.join().unwrap();
}
