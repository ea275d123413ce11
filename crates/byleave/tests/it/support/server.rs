//! `byleave web` and `byleave serve`, and calls to their API.

use super::{Running, World, text, until};
use serde_json::{Value, json};

pub struct Server {
    pub running: Running,
    /// Without a final slash.
    pub url: String,
    /// What `byleave web` printed.
    pub token: String,
}

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub token: String,
    pub headers: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Answered {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub body: String,
}

impl Answered {
    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(self.status < 300, "{self:?}");
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    #[track_caller]
    pub fn is_problem(&self, status: u16, code: &str) {
        let problem: Value = serde_json::from_str(&self.body).unwrap_or_default();
        assert_eq!((self.status, problem["code"].as_str()), (status, Some(code)), "{self:?}");
        assert_eq!(self.headers["content-type"], "application/problem+json");
    }
}

impl World {
    /// `command` is `web` or `serve`, with flags. It gets a free port unless they name one.
    pub fn server(&self, command: &str) -> Server {
        let listen = if command.contains("--listen") { "" } else { "--listen 127.0.0.1:0" };
        let running = self.start(&format!("{command} {listen}"));
        let first_line = || running.printed()[0].split_once('\n').map(|(line, _)| line.to_owned());
        let line = until(|| format!("the server's address: {:?}", running.printed()), first_line);
        let (url, token) = line.split_once("#token=").unwrap_or((&line, ""));
        Server { url: url.trim_end_matches('/').into(), token: token.into(), running }
    }

    /// Adds the user as an admin unless they exist, and returns a token with this role.
    pub fn token(&self, user: &str, role: &str) -> String {
        _ = self.run(&format!("users add {user} --role admin"));
        self.run(&format!("tokens add {user} --role {role}")).ok().trim().into()
    }
}

impl Server {
    pub fn api(&self, token: &str) -> Api {
        Api { url: self.url.clone(), token: token.into(), headers: Vec::new() }
    }
}

pub fn http() -> ureq::Agent {
    ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into()
}

impl Api {
    pub fn with(&self, name: &'static str, value: &str) -> Self {
        Self {
            headers: [self.headers.clone(), vec![(name, value.into())]].concat(),
            ..self.clone()
        }
    }

    /// `route` is a method and a path. One that starts with `//` is outside `/api/v1`.
    pub fn try_raw(&self, route: &str, body: &str) -> Result<Answered, ureq::Error> {
        let (method, path) = route.split_once(' ').unwrap();
        let path =
            path.strip_prefix("//").map_or(format!("/api/v1{path}"), |rest| format!("/{rest}"));
        let mut request =
            ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        if !self.token.is_empty() {
            request = request.header("authorization", format!("Bearer {}", self.token));
        }
        let request = self
            .headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, value));
        let (parts, mut body) = http().run(request.body(body).unwrap())?.into_parts();
        let body = String::from_utf8_lossy(&body.read_to_vec()?).into();
        Ok(Answered { status: parts.status.as_u16(), headers: parts.headers, body })
    }

    #[track_caller]
    pub fn call(&self, route: &str, body: Value) -> Answered {
        self.try_raw(route, &if body.is_null() { String::new() } else { body.to_string() }).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call(&format!("GET {path}"), Value::Null).json()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        self.call(&format!("POST {path}"), body).json()
    }

    #[track_caller]
    pub fn session(&self) -> String {
        text(&self.post("/sessions", json!({}))["id"]).into()
    }

    /// Asks for a host command, and returns its waiting request.
    #[track_caller]
    pub fn ask(&self, session: &str, command: &str) -> Value {
        let outcome = self.post(
            &format!("/sessions/{session}/actions"),
            json!({ "tool": "shell", "command": command }),
        );
        self.get(&format!("/requests/{}", text(&outcome["request"])))
    }

    #[track_caller]
    pub fn allow(&self, request: &Value) -> Answered {
        self.call(
            &format!("POST /requests/{}/answer", text(&request["id"])),
            json!({ "decision": "allow", "seal": request["seal"] }),
        )
    }

    /// Waits for the request's answer.
    #[track_caller]
    pub fn ticket(&self, request: &Value) -> Value {
        json!({ "ticket": self.get(&format!("/requests/{}/outcome?wait=30", text(&request["id"])))["ticket"] })
    }
}
