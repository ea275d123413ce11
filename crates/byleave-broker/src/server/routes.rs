//! Which call does what, and which of them a server's users can make.

use super::connection::Connection;
use super::lists;
use crate::gate::{answers, claims, follow_ups, inbox, rules, submit};
use crate::history::{search, stories, suggestions, verify};
use crate::jobs::{leases, queue, workers};
use crate::sessions::{endings, files, find, launches, modes, open, standing};
use crate::team::{devices, history, machines, policies, reports, shares, sign_ins, users};
use crate::uplink::membership;
use byleave_core::user::Role;
use byleave_core::{Code, Context, Failure, Result};
use byleave_protocol::VERSION;
use byleave_protocol::call::{self, Call, Envelope};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

/// All that a token with the role `auditor` can call. None of it asks, answers or changes anything of anyone's.
const FOR_AUDITORS: &[&str] = &[
    call::Whoami::NAME,
    call::SignInTerminal::NAME,
    call::SignOut::NAME,
    call::Events::NAME,
    call::ListRequests::NAME,
    call::ListSessions::NAME,
    call::Standings::NAME,
    call::ListHistory::NAME,
    call::Activities::NAME,
    call::ShowActivity::NAME,
    call::Export::NAME,
    call::Machines::NAME,
    call::ShowPolicy::NAME,
];

fn handle<C: Call + DeserializeOwned>(
    body: &RawValue,
    handler: impl FnOnce(C) -> Result<C::Reply>,
) -> Result<Vec<u8>> {
    let reply = handler(serde_json::from_str(body.get()).doing("read the call")?)?;
    serde_json::to_vec(&Ok::<_, Failure>(reply)).doing("encode the reply")
}

/// Returns the encoded reply.
pub(super) fn dispatch(connection: &mut Connection<'_>, line: &[u8]) -> Result<Vec<u8>> {
    let Envelope::<&str, &RawValue> { version, call: name, body, token } =
        serde_json::from_slice(line).doing("read the call")?;
    if version != VERSION && ![call::Status::NAME, call::Stop::NAME].contains(&name) {
        let cause = format!(
            "the running broker speaks protocol {VERSION}, and this byleave speaks {version}"
        );
        return Err(Failure::new(cause)
            .hint("run `byleave broker stop`; the next command starts the right one"));
    }
    connection.authenticate(token)?;
    let is_auditor = connection.caller.user.as_ref().is_some_and(|it| it.role == Role::Auditor);
    if is_auditor && !FOR_AUDITORS.contains(&name) {
        return Err(Failure::refusal("an auditor reads the history, and can do nothing else")
            .code(Code::Forbidden));
    }
    for_anyone(connection, name, body)
}

/// Each of these checks what its caller may see and do.
fn for_anyone(connection: &mut Connection<'_>, name: &str, body: &RawValue) -> Result<Vec<u8>> {
    let caller = &connection.caller;
    match name {
        call::Whoami::NAME => handle(body, |call| users::whoami(caller, call)),
        call::OpenRemote::NAME => handle(body, |call| open::open_remote(caller, call)),
        call::ShowSession::NAME => handle(body, |call| open::show(caller, call)),
        call::SetMode::NAME => handle(body, |call| modes::set_mode(caller, call)),
        call::Share::NAME => handle(body, |call| shares::share(caller, call)),
        call::EndTurn::NAME => handle(body, |call| connection.end_turn(call)),
        call::EndSession::NAME => handle(body, |call| connection.end_session(call)),
        call::AskRemote::NAME => handle(body, |call| submit::ask_remote(caller, call)),
        call::OutcomeOf::NAME => handle(body, |call| submit::outcome_of(caller, call)),
        call::ClaimRemote::NAME => handle(body, |call| claims::claim_remote(caller, call)),
        call::Show::NAME => handle(body, |call| inbox::show(caller, call)),
        call::Decide::NAME => handle(body, |call| answers::answer(caller, call)),
        call::Probe::NAME => handle(body, |call| workers::probe(caller, call)),
        call::Queue::NAME => handle(body, |call| queue::queue(caller, call)),
        call::ShowJob::NAME => handle(body, |call| leases::show(caller, call)),
        call::Output::NAME => handle(body, |call| leases::output(caller, call)),
        call::Cancel::NAME => handle(body, |call| leases::cancel(caller, call)),
        call::ListSessions::NAME => {
            handle(body, |call: call::ListSessions| lists::page(caller, &call.query))
        }
        call::ListRequests::NAME => {
            handle(body, |call: call::ListRequests| lists::page(caller, &call.query))
        }
        call::ListJobs::NAME => {
            handle(body, |call: call::ListJobs| lists::page(caller, &call.query))
        }
        call::ListHistory::NAME => {
            handle(body, |call: call::ListHistory| search::entries(caller, &call.query))
        }
        call::FindSession::NAME => {
            handle(body, |call: call::FindSession| find::seen(caller, &call.session))
        }
        call::Standings::NAME => handle(body, |call| standing::list(caller, call)),
        call::Activities::NAME => handle(body, |call| search::activities(caller, call)),
        call::ShowActivity::NAME => handle(body, |call| search::show(caller, call)),
        call::Stories::NAME => handle(body, |call| stories::review(caller, call)),
        call::Suggestions::NAME => handle(body, |call| suggestions::list(caller, call)),
        call::AcceptSuggestion::NAME => handle(body, |call| suggestions::accept(caller, call)),
        call::BeginPairing::NAME => handle(body, |call| devices::begin_pairing(caller, call)),
        call::Devices::NAME => handle(body, |call| devices::list(caller, call)),
        call::RevokeDevice::NAME => handle(body, |call| devices::revoke(caller, call)),
        call::ListRules::NAME => {
            handle(body, |call: call::ListRules| lists::page(caller, &call.query))
        }
        call::Revoke::NAME => handle(body, |call| rules::revoke(caller, call)),
        call::Events::NAME => handle(body, |call| lists::events(caller, call)),
        call::SignInTerminal::NAME => handle(body, |call| sign_ins::terminal(caller, call)),
        call::SignOut::NAME => handle(body, |call| sign_ins::sign_out(caller, call)),
        call::RegisterMachine::NAME => handle(body, |call| machines::register(caller, call)),
        call::Machines::NAME => handle(body, |call| machines::list(caller, call)),
        call::RevokeMachine::NAME => handle(body, |call| machines::revoke(caller, call)),
        call::ShowPolicy::NAME => handle(body, |call| policies::show(caller, call)),
        call::PublishPolicy::NAME => handle(body, |call| policies::publish(caller, call)),
        call::ReviewPolicy::NAME => handle(body, |call| policies::review(caller, call)),
        call::TryPolicy::NAME => handle(body, |call| policies::try_draft(caller, call)),
        call::Export::NAME => handle(body, |call| search::export(caller, call)),
        _ if caller.user.is_some() => {
            Err(Failure::refusal(format!("a token cannot make the call `{name}`"))
                .code(Code::Forbidden))
        }
        _ => for_own_user(connection, name, body),
    }
}

fn for_own_user(connection: &mut Connection<'_>, name: &str, body: &RawValue) -> Result<Vec<u8>> {
    let caller = &connection.caller;
    match name {
        call::Status::NAME => handle(body, |call| lists::status(caller, call)),
        call::Stop::NAME => handle(body, |call| connection.stop(call)),
        call::Follow::NAME => handle(body, |call| lists::follow(caller, call)),
        call::SignInWithProvider::NAME => handle(body, |call| sign_ins::provider(caller, call)),
        call::IdentifyMachine::NAME => handle(body, |call| machines::identify(caller, call)),
        call::TakeRequests::NAME => handle(body, |call| reports::take(caller, call)),
        call::TakeHistory::NAME => handle(body, |call| history::take(caller, call)),
        call::TakePoll::NAME => handle(body, |call| machines::poll(caller, call)),
        call::MachineLink::NAME => handle(body, |call| history::link_at(caller, call)),
        call::MachineLeaves::NAME => handle(body, |call| machines::leave(caller, call)),
        call::Join::NAME => handle(body, |call| membership::join(caller, call)),
        call::Leave::NAME => handle(body, |call| membership::leave(caller, call)),
        call::ShowTeam::NAME => handle(body, |call| membership::show(caller, call)),
        call::VerifyHistory::NAME => handle(body, |call| verify::verify(caller, call)),
        call::Pair::NAME => handle(body, |call| devices::pair(caller, call)),
        call::RevokeDevices::NAME => handle(body, |call| devices::revoke_all(caller, call)),
        call::Serve::NAME => handle(body, |call| connection.serve(call)),
        call::Register::NAME => handle(body, |call| launches::register(caller, call)),
        call::IsHosted::NAME => handle(body, |call| launches::is_hosted(caller, call)),
        call::Open::NAME => handle(body, |call| connection.open(call)),
        call::BeginTurn::NAME => handle(body, |call| endings::begin_turn(caller, call)),
        call::Interrupt::NAME => handle(body, |call| endings::interrupt(caller, call)),
        call::AddRoots::NAME => handle(body, |call| modes::add_roots(caller, call)),
        call::SetOwnRules::NAME => handle(body, |call| modes::set_own_rules(caller, call)),
        call::Reach::NAME => handle(body, |call| find::reach(caller, call)),
        call::Submit::NAME => handle(body, |call| connection.submit(call)),
        call::Wait::NAME => handle(body, |call| connection.wait(call)),
        call::GetGrant::NAME => handle(body, |call| connection.get_grant(call)),
        call::SessionOfTicket::NAME => handle(body, |call| claims::session_of_ticket(caller, call)),
        call::Claim::NAME => handle(body, |call| connection.claim(call)),
        call::Started::NAME => handle(body, |call| claims::started(caller, call)),
        call::AwaitsClaim::NAME => handle(body, |call| claims::awaits_claim(caller, call)),
        call::FollowUp::NAME => handle(body, |call| follow_ups::follow_up(caller, call)),
        call::Done::NAME => handle(body, |call| follow_ups::done(caller, call)),
        call::Take::NAME => handle(body, |call| queue::take(caller, call)),
        call::Renew::NAME => handle(body, |call| leases::renew(caller, call)),
        call::Append::NAME => handle(body, |call| leases::append(caller, call)),
        call::DescribeJob::NAME => handle(body, |call| leases::describe(caller, call)),
        call::Finish::NAME => handle(body, |call| leases::finish(caller, call)),
        call::ScanWorkspace::NAME => handle(body, |call| files::scan(caller, call)),
        call::Checkpoint::NAME => handle(body, |call| files::checkpoint(caller, call)),
        call::Turns::NAME => handle(body, |call| files::turns(caller, call)),
        call::Changes::NAME => handle(body, |call| files::changes(caller, call)),
        call::Undo::NAME => handle(body, |call| files::undo(caller, call)),
        call::Watch::NAME => handle(body, |call| inbox::watch(caller, call)),
        call::Sessions::NAME => handle(body, |call| lists::sessions(caller, call)),
        call::Jobs::NAME => handle(body, |call| lists::jobs(caller, call)),
        call::History::NAME => handle(body, |call| search::history(caller, call)),
        call::Census::NAME => handle(body, |call| lists::census(caller, call)),
        call::Rules::NAME => handle(body, |call| rules::list(caller, call)),
        call::Trust::NAME => handle(body, |call| rules::trust(caller, call)),
        call::Push::NAME => handle(body, |call| shares::push(caller, call)),
        call::RequireApprover::NAME => handle(body, |call| users::require_approver(caller, call)),
        call::Users::NAME => handle(body, |call| users::list(caller, call)),
        call::PutUser::NAME => handle(body, |call| users::put(caller, call)),
        call::RemoveUser::NAME => handle(body, |call| users::remove(caller, call)),
        call::AddToken::NAME => handle(body, |call| users::add_token(caller, call)),
        call::RevokeToken::NAME => handle(body, |call| users::revoke_token(caller, call)),
        _ => Err(Failure::new(format!("the broker does not know the call `{name}`"))
            .hint("run `byleave broker stop`; the next command starts a newer one")),
    }
}
