//! The history with one row for each action: searched, opened, and told as a session's story.

use super::history::Entry;
use super::machines::Origin;
use super::{paged, to_fetch};
use crate::app::Shared;
use crate::link::Link;
use crate::problem::{Problem, Reply};
use axum::Json;
use axum::extract::{Path, Query, RawQuery};
use axum::response::Response;
use byleave_core::action::Confinement;
use byleave_core::display::Tone;
use byleave_core::history::{self, Folding, Kind, Outcome, Search};
use byleave_core::rule::DecidingRule;
use byleave_core::user::Role;
use byleave_core::{Code, Timestamp, redact};
use byleave_protocol::call;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(super) fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(search_activity))
        .routes(routes!(show_activity))
        .routes(routes!(show_story))
}

/// An action from its decision to its exit, or one other event. What looks like a secret value is redacted.
#[derive(Serialize, ToSchema)]
struct Activity {
    number: u64,
    #[schema(value_type = String, format = DateTime)]
    at: Timestamp,
    session: Option<String>,
    session_title: Option<String>,
    agent: Option<String>,
    subagent: Option<String>,
    project: Option<String>,
    workspace: Option<String>,
    /// The turn whose changes it is part of. For an undo, the turn that takes it back.
    turn: Option<String>,
    /// What it is, in a word: its first kind, or a file tool's name.
    label: String,
    #[schema(value_type = Vec<String>)]
    kinds: Vec<Kind>,
    /// Those of its kinds that deserve a look.
    #[schema(value_type = Vec<String>)]
    marks: Vec<Kind>,
    summary: String,
    /// The agent's own words about why.
    intent: Option<String>,
    /// The start of the command that a connection, a push or a change comes from.
    part_of: Option<String>,
    #[schema(value_type = Option<String>)]
    confinement: Option<Confinement>,
    #[schema(value_type = String)]
    outcome: Outcome,
    /// An exit status, why nothing ran, or the message of a rejection.
    reason: Option<String>,
    /// The person, rule or mode that allowed or refused it, or that asks.
    by: String,
    /// Each has `id`, `origin` and `text`, as it was then.
    #[schema(value_type = Vec<Object>)]
    rules: Vec<DecidingRule>,
    request: Option<String>,
    job: Option<String>,
    /// A turn's allowed connections to one host are one row.
    times: u64,
    /// The user whose history it is in.
    person: Option<String>,
    /// The joined machine that has sent it.
    machine: Option<Origin>,
}

impl From<history::Activity> for Activity {
    fn from(mut activity: history::Activity) -> Self {
        redact::activity(&mut activity);
        Self {
            label: activity.label().to_owned(),
            marks: activity.marks().collect(),
            number: activity.number,
            at: activity.at,
            session: activity.session.map(Into::into),
            session_title: activity.session_title,
            agent: activity.agent,
            subagent: activity.subagent,
            project: activity.project.map(|project| project.to_string()),
            workspace: activity.workspace.map(|workspace| workspace.to_string()),
            turn: activity.turn,
            kinds: activity.kinds,
            summary: activity.summary,
            intent: activity.intent,
            part_of: activity.part_of,
            confinement: activity.confinement,
            outcome: activity.outcome,
            reason: activity.reason,
            by: activity.by,
            rules: activity.rules,
            request: activity.request.map(Into::into),
            job: activity.job.map(Into::into),
            times: activity.times,
            person: activity.owner,
            machine: activity.machine.map(Into::into),
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct Searching {
    /// Each of its words has to occur, in any order and letter case.
    search: Option<String>,
    /// RFC 3339, or: 30m, 2h, 3d, today, yesterday, 14:00 or 2026-12-31.
    since: Option<String>,
    until: Option<String>,
    /// The time zone of those two, such as Europe/Berlin. By default, the server's.
    zone: Option<String>,
    /// Its id or name.
    session: Option<String>,
    /// Its path, or its directory's name.
    project: Option<String>,
    agent: Option<String>,
    /// waiting; allowed, or only running, succeeded, failed or cancelled; refused, or only rejected, denied or unanswered.
    #[param(value_type = Option<String>)]
    outcome: Option<Outcome>,
    /// turn, command, write, read, network, tool, host, secret, credential, push, new-host, protected, outside, asked,
    /// undo or setting.
    #[param(value_type = Option<String>)]
    kind: Option<Kind>,
    /// The id of a rule that has decided.
    rule: Option<String>,
    request: Option<String>,
    job: Option<String>,
    /// Search everyone's history, which takes an auditor or an admin. For an auditor that is the default.
    everyone: Option<bool>,
    /// A user's name.
    person: Option<String>,
    /// A joined machine's id or name.
    machine: Option<String>,
    /// From the last page's `Link` header: only rows with a lower number.
    after: Option<u64>,
    /// 1 to 1,000. By default 100.
    limit: Option<u32>,
}

fn moment(text: Option<String>, zone: Option<&str>) -> Reply<Option<Timestamp>> {
    let read = |text: String| {
        let zone = zone.map_or_else(|| Ok(TimeZone::system()), TimeZone::get);
        history::parse_time(&text, Timestamp::now(), zone.map_err(|error| error.to_string())?)
    };
    text.map(read).transpose().map_err(|why| Problem::new(Code::Invalid, why))
}

/// Searches the history. The newest come first.
#[utoipa::path(get, path = "/activity", params(Searching), responses((status = OK, body = [Activity]), Problem))]
async fn search_activity(
    link: Link,
    RawQuery(raw): RawQuery,
    Query(wanted): Query<Searching>,
) -> Reply<Response> {
    let search = Search {
        text: wanted.search,
        since: moment(wanted.since, wanted.zone.as_deref())?,
        until: moment(wanted.until, wanted.zone.as_deref())?,
        session: wanted.session,
        project: wanted.project,
        agent: wanted.agent,
        outcome: wanted.outcome,
        kind: wanted.kind,
        rule: wanted.rule,
        request: wanted.request,
        job: wanted.job,
        everyone: wanted.everyone.unwrap_or(link.user.role == Role::Auditor),
        person: wanted.person,
        machine: wanted.machine,
    };
    let limit = to_fetch(wanted.limit)?;
    let found = link.call(call::Activities { search, after: wanted.after, limit }).await?;
    let page = found.into_iter().map(|activity| (activity.number, activity)).collect();
    Ok(paged::<_, Activity>(&raw.unwrap_or_default(), limit, page))
}

#[derive(Serialize, ToSchema)]
struct ActivityDetails {
    #[serde(flatten)]
    activity: Activity,
    /// The whole action, where the summary does not say it all.
    content: Vec<Line>,
    /// The files that it names for writing.
    files: Vec<String>,
    /// Whether it went ahead, and is of a kind that can change files.
    may_have_changed_files: bool,
    /// The first 100, oldest first.
    entries: Vec<Entry>,
}

#[derive(Serialize, ToSchema)]
struct Line {
    /// heading, plain, command, added, removed or hunk.
    #[schema(value_type = String)]
    tone: Tone,
    /// With control characters escaped.
    text: String,
}

/// One row, with all that is kept of it.
#[utoipa::path(get, path = "/activity/{number}", responses((status = OK, body = ActivityDetails), Problem))]
async fn show_activity(link: Link, Path(number): Path<u64>) -> Reply<Json<ActivityDetails>> {
    let mut details = link.call(call::ShowActivity { number }).await?;
    redact::lines(details.content.iter_mut().map(|(_, text)| text));
    let line = |(tone, text)| Line { tone, text };
    Ok(Json(ActivityDetails {
        files: details.written_files().iter().map(ToString::to_string).collect(),
        may_have_changed_files: details.activity.may_have_changed_files(),
        activity: details.activity.into(),
        content: details.content.into_iter().map(line).collect(),
        entries: details.entries.into_iter().map(Entry::from).collect(),
    }))
}

#[derive(Default, Serialize, ToSchema)]
struct Story {
    actions: u64,
    /// How many of the actions asked a person.
    prompts: u64,
    refusals: u64,
    /// Whether the session has more than 50,000 rows, of which the oldest are left out.
    is_cut: bool,
    /// The ids of the turns that have changed files. Only on `byleave web`.
    changing_turns: Vec<String>,
    /// Oldest first.
    turns: Vec<Turn>,
}

#[derive(Serialize, ToSchema)]
struct Turn {
    /// Null for what was done before the first prompt.
    id: Option<String>,
    /// The user's, if the agent has told it.
    prompt: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    at: Timestamp,
    parts: Vec<Part>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Part {
    Activity(Box<Activity>),
    /// `count` of the session's rows, of which the newest has the number `last`.
    Routine {
        summary: String,
        count: usize,
        last: u64,
    },
}

impl From<history::StoryTurn> for Turn {
    fn from(history::StoryTurn { id, prompt, at, parts }: history::StoryTurn) -> Self {
        let parts = parts.into_iter().map(|part| match part {
            history::Part::Activity(activity) => Part::Activity(Box::new((*activity).into())),
            history::Part::Routine { summary, count, last } => {
                Part::Routine { summary, count, last }
            }
        });
        Self { id, prompt, at, parts: parts.collect() }
    }
}

/// What a session did, turn by turn, with its routine work folded.
#[utoipa::path(get, path = "/sessions/{id}/story", responses((status = OK, body = Story), Problem))]
async fn show_story(link: Link, Path(id): Path<String>) -> Reply<Json<Story>> {
    let session = link.call(call::FindSession { session: id }).await?;
    let search = Search { session: Some(session.id.to_string()), ..Search::default() };
    let mut review = link.call(call::Stories { search, folding: Folding::Routine }).await?;
    let Some(story) = review.stories.pop() else { return Ok(Json(Story::default())) };
    let mut changing = Vec::new();
    if link.is_personal() {
        changing = link.call(call::Turns { workspace: session.workspace }).await?;
        changing.retain(|turn| turn.session == session.id);
    }
    Ok(Json(Story {
        actions: story.actions,
        prompts: story.prompts,
        refusals: story.refusals,
        is_cut: review.cut_at.is_some(),
        changing_turns: changing.into_iter().map(|turn| turn.id).collect(),
        turns: story.turns.into_iter().map(Turn::from).collect(),
    }))
}
