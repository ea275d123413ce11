//! Saved rules, and those that are suggested.

use super::requests::Scope;
use super::{Order, Paging, listed};
use crate::app::Shared;
use crate::link::Link;
use crate::problem::{Problem, Reply};
use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::Response;
use byleave_core::rule::{Lifetime, SavedRule};
use byleave_core::{Timestamp, redact};
use byleave_protocol::call;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(super) fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(list_rules))
        .routes(routes!(revoke_rule))
        .routes(routes!(list_suggestions))
        .routes(routes!(accept_suggestion))
}

#[derive(Serialize, ToSchema)]
struct Rule {
    id: String,
    scope: Scope,
    project: String,
    /// turn, session or always.
    #[serde(rename = "for")]
    #[schema(value_type = String)]
    lifetime: Lifetime,
    /// Where it was saved.
    session: String,
    session_title: String,
    agent: String,
    subagent: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
}

impl From<SavedRule> for Rule {
    fn from(rule: SavedRule) -> Self {
        Self {
            id: rule.id,
            scope: rule.spec.into(),
            project: rule.project.to_string(),
            lifetime: rule.lifetime,
            session: rule.session.into(),
            session_title: rule.session_title,
            agent: rule.agent,
            subagent: rule.subagent,
            created_at: rule.created_at,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct Suggestion {
    id: String,
    project: String,
    scope: Vec<Scope>,
    /// Beyond those that the project's earlier suggestions save.
    prompts_saved: usize,
    /// The last action that it would have allowed.
    example: String,
}

/// The allow rules that were saved for the user's sessions, oldest first.
#[utoipa::path(get, path = "/rules", params(Paging), responses((status = OK, body = [Rule]), Problem))]
async fn list_rules(link: Link, Query(paging): Query<Paging>) -> Reply<Response> {
    let query = paging.query(Order::OldestFirst)?;
    Ok(listed::<_, Rule>(&query, link.call(call::ListRules { query: query.clone() }).await?))
}

/// Revokes a saved rule.
#[utoipa::path(delete, path = "/rules/{id}", responses((status = NO_CONTENT), Problem))]
async fn revoke_rule(link: Link, Path(id): Path<String>) -> Reply<StatusCode> {
    link.call(call::Revoke { rule: id }).await.map(|_| StatusCode::NO_CONTENT)
}

/// The narrowest rules that would have saved the most of the user's prompts, project by project.
#[utoipa::path(get, path = "/suggestions", responses((status = OK, body = [Suggestion]), Problem))]
async fn list_suggestions(link: Link) -> Reply<Json<Vec<Suggestion>>> {
    let mut all = Vec::new();
    for (project, suggestions) in link.call(call::Suggestions { project: None }).await? {
        all.extend(suggestions.into_iter().map(|suggestion| Suggestion {
            id: suggestion.id,
            project: project.to_string(),
            scope: suggestion.rules.into_iter().map(Scope::from).collect(),
            prompts_saved: suggestion.prompts_saved,
            example: redact::text(&suggestion.example),
        }));
    }
    Ok(Json(all))
}

/// Saves a suggestion's rules for its project. One that is no longer made gives 404.
#[utoipa::path(post, path = "/suggestions/{id}/accept", responses((status = OK, body = [Rule]), Problem))]
async fn accept_suggestion(link: Link, Path(id): Path<String>) -> Reply<Json<Vec<Rule>>> {
    let saved = link.call(call::AcceptSuggestion { id, project: None }).await?;
    Ok(Json(saved.into_iter().map(Rule::from).collect()))
}
