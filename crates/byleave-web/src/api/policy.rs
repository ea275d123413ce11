//! The organisation's policy, which joined machines fetch.

use super::Body;
use crate::app::Shared;
use crate::link::Link;
use crate::problem::{Problem, Reply};
use axum::Json;
use byleave_core::organisation::WhenExpired;
use byleave_core::rule::Verdict;
use byleave_core::signed_policy::{PublishedPolicy, SignedPolicy};
use byleave_core::{Code, Timestamp, trial};
use byleave_protocol::call;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(super) fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(show_policy, publish_policy)).routes(routes!(try_policy))
}

#[derive(Serialize, ToSchema)]
struct Policy {
    name: Option<String>,
    version: u64,
    #[schema(value_type = Option<String>, format = DateTime)]
    expires_at: Option<Timestamp>,
    /// keep, ask or stop.
    #[schema(value_type = String)]
    when_expired: WhenExpired,
    published_by: String,
    #[schema(value_type = String, format = DateTime)]
    published_at: Timestamp,
    text: String,
    key: String,
    signature: String,
}

impl From<PublishedPolicy> for Policy {
    fn from(policy: PublishedPolicy) -> Self {
        let PublishedPolicy { version, signed, about, published_by, published_at } = policy;
        Self {
            name: about.name,
            version,
            expires_at: about.expires_at,
            when_expired: about.when_expired,
            published_by,
            published_at,
            text: signed.text,
            key: signed.key,
            signature: signed.signature,
        }
    }
}

/// The newest policy.
#[utoipa::path(get, path = "/policy", responses((status = OK, body = Policy), Problem))]
async fn show_policy(link: Link) -> Reply<Json<Policy>> {
    let policy = link.call(call::ShowPolicy {}).await?;
    Ok(Json(
        policy.ok_or_else(|| Problem::new(Code::NotFound, "no policy has been published"))?.into(),
    ))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Publication {
    /// A policy file, with a `version` above the last and `expires` in `[organisation]`.
    text: String,
    /// The public Ed25519 key, in hexadecimal.
    key: String,
    /// Of `byleave policy 1`, a line feed and the text, in hexadecimal.
    signature: String,
    /// Needed if the key is not the one that signed the last policy.
    #[serde(default)]
    replace_key: bool,
}

#[derive(Serialize, ToSchema)]
struct Published {
    #[serde(flatten)]
    policy: Policy,
    /// As for a trial.
    warnings: Vec<String>,
}

/// Publishes a policy. It takes an admin.
#[utoipa::path(put, path = "/policy", request_body = Publication, responses((status = OK, body = Published), Problem))]
async fn publish_policy(
    link: Link,
    Body(publication): Body<Publication>,
) -> Reply<Json<Published>> {
    let Publication { text, key, signature, replace_key } = publication;
    let warnings = link.call(call::ReviewPolicy { text: text.clone() }).await?;
    let signed = SignedPolicy { text, key, signature };
    let policy = link.call(call::PublishPolicy { signed, replaces_key: replace_key }).await?;
    Ok(Json(Published { policy: policy.into(), warnings }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Draft {
    text: String,
}

#[derive(Serialize, ToSchema)]
struct Trial {
    replayed: u64,
    changed: u64,
    /// The 1,000 most frequent.
    changes: Vec<Change>,
    /// What is valid and yet may not be meant, such as a group that nobody is in. Each is a sentence.
    warnings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct Change {
    summary: String,
    /// allow, ask or deny. Both are `ask` if it would come to need a second person.
    #[schema(value_type = String)]
    was: Verdict,
    #[schema(value_type = String)]
    would_be: Verdict,
    why: String,
    count: u64,
    people: Vec<String>,
}

/// Decides the machines' decisions among the newest 300,000 entries again, under a draft. It takes an admin.
#[utoipa::path(post, path = "/policy/trials", request_body = Draft, responses((status = OK, body = Trial), Problem))]
async fn try_policy(link: Link, Body(Draft { text }): Body<Draft>) -> Reply<Json<Trial>> {
    let warnings = link.call(call::ReviewPolicy { text: text.clone() }).await?;
    let trial::Trial { replayed, changed, changes } = link.call(call::TryPolicy { text }).await?;
    let shown = |trial::Change { summary, was, would_be, why, count, people }| Change {
        summary,
        was,
        would_be,
        why,
        count,
        people: Vec::from_iter(people),
    };
    Ok(Json(Trial {
        replayed,
        changed,
        changes: changes.into_iter().map(shown).collect(),
        warnings,
    }))
}
