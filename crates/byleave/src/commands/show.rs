//! `byleave show`

use crate::flags::Format;
use crate::output::{self, say};
use byleave_core::Result;
use byleave_core::display::{self, Sheet};
use byleave_core::request::FullRequest;
use byleave_core::text::escape;
use byleave_host::home::Home;
use byleave_protocol::{Client, call};

#[derive(clap::Args)]
pub struct Show {
    id: String,
    #[command(flatten)]
    format: Format,
}

impl Show {
    pub fn run(self, home: &Home) -> Result<()> {
        match Client::start(home)?.call(&call::Show { request: self.id.into() })? {
            (request, Some(terms)) if self.format.json => {
                return output::json(&FullRequest { request, terms });
            }
            (request, None) if self.format.json => return output::json(&request),
            (request, Some(terms)) => {
                let full = FullRequest { request, terms };
                print(&full);
                if full.request.second_person.is_empty() {
                    say(format!(
                        "\nbyleave allow {} --seal {}",
                        full.request.id,
                        full.terms.seal()
                    ));
                }
            }
            (request, None) => {
                say(format!("{}: {}", request.title, escape(&request.summary)));
                say(escape(&request.whose()));
                say(format!("The request {}.", request.state.description()));
                if let Some(report) = request.claim_report() {
                    say(escape(&report));
                }
            }
        }
        Ok(())
    }
}

/// The whole action.
pub fn print(full: &FullRequest) {
    let (sheet, request) = (Sheet::new(full), &full.request);
    say(format!("{}  ({}, request {})\n", sheet.title, escape(&request.whose()), request.id));
    for (tone, line) in &sheet.body {
        output::say_quoted(*tone, line);
    }
    say("");
    let runs = sheet
        .confinement
        .map(|confinement| ("Runs", display::where_it_runs(confinement).to_owned()));
    let scope = request.scope.iter().map(|rule| ("Can save", escape(&rule.shown())));
    let expiry = ("Expires", output::local_time(request.expires_at));
    for (label, value) in runs.into_iter().chain(sheet.facts).chain(scope).chain([expiry]) {
        say(format!("{label:<11} {value}"));
    }
}
