//! Signing in and refreshing a token, against a stand-in that answers under the providers' own names.

use crate::for_agents;
use crate::support::agent::{Rig, never_asked};
use crate::support::{Running, World, contains, until};
use base64::Engine;
use serde_json::{Value, json};

const HOSTS: &[&str] = &[
    "github.com",
    "api.github.com",
    "platform.claude.com",
    "console.anthropic.com",
    "api.anthropic.com",
    "auth.openai.com",
    "chatgpt.com",
    "oauth2.googleapis.com",
    "www.googleapis.com",
    "cloudcode-pa.googleapis.com",
];

/// It goes straight back to the agent, as a browser does once the user has agreed.
const BROWSER: &str = r#"#!/usr/bin/python3
import sys, urllib.parse, urllib.request
query = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(sys.argv[1]).query))
urllib.request.urlopen(f"{query['redirect_uri']}?code=agreed&state={urllib.parse.quote(query['state'])}")
"#;

fn token(expires: u64) -> String {
    let account =
        json!({ "chatgpt_account_id": "a", "chatgpt_plan_type": "plus", "chatgpt_user_id": "u" });
    let claims = json!({ "email": "dev@example.com", "exp": expires, "https://api.openai.com/auth": account });
    let parts = [r#"{"alg":"none"}"#.into(), claims.to_string(), "signed".into()];
    parts.map(|part| base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(part)).join(".")
}

/// A code gives `refresh-1`, with an access token that has run out. That gives `refresh-2`, and only once.
fn answer(path: &str, body: &str, is_spent: &mut bool) -> Option<Value> {
    let tokens = |refresh: &str, seconds: u64| {
        let access = token(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + seconds);
        json!({
            "access_token": access, "id_token": access, "refresh_token": refresh, "expires_in": seconds, "token_type": "Bearer",
            "scope": "user:inference user:profile",
            "account": { "uuid": "a", "email_address": "dev@example.com" }, "organization": { "uuid": "o" },
        })
    };
    match path.split('?').next()?.rsplit('/').next()? {
        "token" if body.contains("agreed") => Some(tokens("refresh-1", 3600)),
        "token" if body.contains("refresh-1") && !std::mem::replace(is_spent, true) => {
            Some(tokens("refresh-2", 3600))
        }
        "access_token" if body.contains("agreed") => Some(
            json!({ "access_token": "gho_refresh-1", "token_type": "bearer", "scope": "read:user" }),
        ),
        "user" => Some(json!({ "login": "dev" })),
        "roles" | "tokeninfo" => Some(json!({ "expires_in": 3600, "scope": "all" })),
        _ => None,
    }
}

fn start_provider(world: &mut World) -> Running {
    let server = tiny_http::Server::http("127.0.0.2:0").unwrap();
    let plain = format!("TCP:{}", server.server_addr());
    std::thread::spawn(move || {
        let mut is_spent = false;
        for mut request in server.incoming_requests() {
            let body = std::io::read_to_string(request.as_reader()).unwrap_or_default();
            let answer = answer(request.url(), &body, &mut is_spent);
            let response =
                tiny_http::Response::from_string(answer.clone().unwrap_or(json!({})).to_string());
            let kind: tiny_http::Header = "Content-Type: application/json".parse().unwrap();
            let _ =
                request.respond(response.with_header(kind).with_status_code(if answer.is_some() {
                    200
                } else {
                    400
                }));
        }
    });
    std::fs::write("/etc/hosts", format!("127.0.0.1 localhost\n127.0.0.2 {}\n", HOSTS.join(" ")))
        .unwrap();
    world.host(&format!(
        "mkdir ~/tls; cd ~/tls; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
        $new -subj /CN=Authority -keyout authority.key -out authority.pem
        $new -subj /CN=provider -keyout key -out cert -CA authority.pem -CAkey authority.key \
            -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=DNS:{}",
        HOSTS.join(",DNS:")
    ));
    for variable in ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"] {
        world.set(variable, world.path("../tls/authority.pem"));
    }
    world.write("../browser", BROWSER);
    world.set("BROWSER", world.path("../browser"));
    world.set("DISPLAY", ":0");
    world.env.retain(|(name, _)| {
        !name.ends_with("_API_KEY") && name != "NO_BROWSER" && !name.starts_with("COPILOT_")
    });
    let listen =
        "OPENSSL-LISTEN:443,bind=127.0.0.2,fork,reuseaddr,verify=0,cert=../tls/cert,key=../tls/key";
    let relay = Running::start(world.program("socat").args([listen, &plain]), b"");
    until(|| "socat".into(), || std::net::TcpStream::connect("127.0.0.2:443").ok());
    relay
}

/// The file on the host that holds the sign-in.
fn file_of(agent: &str) -> &'static str {
    match agent {
        "claude" => "../.claude/.credentials.json",
        "codex" => "../.codex/auth.json",
        "gemini" => "../.gemini/oauth_creds.json",
        "copilot" => "../.copilot/config.json",
        "pi" => "../.pi/agent/auth.json",
        "opencode2" => "../.local/share/opencode/opencode.db",
        _ => "../.local/share/opencode/auth.json",
    }
}

for_agents!(a_sign_in_and_its_refresh_reach_the_host: claude, codex, gemini, opencode, opencode2, copilot, pi);
fn a_sign_in_and_its_refresh_reach_the_host(agent: &'static str) {
    let mut rig = Rig::new(agent, Vec::new());
    let _provider = start_provider(&mut rig.world);
    let (world, file) = (&rig.world, file_of(agent));
    let has = |token: &str| {
        // A database has its newest rows in a second file.
        let mut contents = ["", "-wal"]
            .into_iter()
            .flat_map(|end| std::fs::read(world.path(&format!("{file}{end}"))));
        contents.any(|content| String::from_utf8_lossy(&content).contains(token))
    };
    let signing_in = match agent {
        "claude" => "claude auth login",
        "codex" => "codex login",
        "copilot" => "copilot login --web-flow",
        "pi" => "pi auth login anthropic",
        "opencode2" => {
            world.write("../.config/opencode/opencode.json", "{}");
            "opencode auth login openai --method chatgpt-browser"
        }
        "gemini" => {
            world.write("../.gemini/settings.json", "{}");
            "gemini"
        }
        _ => {
            world.write("../.config/opencode/opencode.json", "{}");
            "opencode auth login --provider openai --method 'ChatGPT Pro/Plus (browser)'"
        }
    };
    let terminal = crate::support::terminal::Terminal::open(
        world,
        &format!("byleave run -- {signing_in}; sleep 600"),
        200,
        50,
    );
    if agent == "gemini" {
        terminal.shows("Sign in with Google");
        terminal.press("\r");
        terminal.shows("Do you want to continue");
        terminal.press("\r");
        terminal.shows("Authentication succeeded");
        // Its new files are brought home when it ends.
        until(
            || terminal.screen(),
            || {
                terminal.press("\x03");
                std::thread::sleep(std::time::Duration::from_millis(200));
                has("refresh-1").then_some(())
            },
        );
        let settings = "../.gemini/settings.json";
        until(
            || world.read(settings),
            || world.read(settings).contains("oauth-personal").then_some(()),
        );
    }
    if agent == "copilot" {
        terminal.shows("Store token in plaintext");
        terminal.press("y\r");
    }
    if agent == "opencode" {
        // It only prints the address, and the user opens it.
        let screen = terminal.shows("originator=opencode").replace(['\n', '│'], "");
        let address = screen.split_whitespace().find(|word| word.starts_with("https://")).unwrap();
        until(
            || screen.clone(),
            || {
                world
                    .program(world.path("../browser"))
                    .arg(address)
                    .output()
                    .unwrap()
                    .status
                    .success()
                    .then_some(())
            },
        );
    }
    until(|| terminal.screen(), || has("refresh-1").then_some(()));
    assert_eq!(world.list("pending"), Vec::<Value>::new());
    drop(terminal);
    // Copilot's token does not run out, and OpenCode 2 has the time in its database.
    if ["copilot", "opencode2"].contains(&agent) {
        return;
    }

    let mut stored: Value = serde_json::from_str(&world.read(file)).unwrap();
    let expired = [
        ("/claudeAiOauth/expiresAt", json!(1)),
        ("/expiry_date", json!(1)),
        ("/anthropic/expires", json!(1)),
        ("/openai/expires", json!(1)),
        ("/tokens/access_token", token(1).into()),
    ];
    for (pointer, value) in expired {
        stored.pointer_mut(pointer).into_iter().for_each(|old| *old = value.clone());
    }
    world.write(file, stored.to_string());
    world.host(
        "sed -i \"s/env_key = 'SCRIPTED_KEY'/requires_openai_auth = true/\" ~/.codex/config.toml",
    );
    let using_it = match agent {
        "opencode" => rig.headless() + " --model openai/gpt-5.5",
        "pi" => "pi auth print-bearer-token --provider anthropic".into(),
        _ => rig.headless(),
    };
    let running = world.start(&format!("run -- {using_it}"));
    until(
        || format!("the refresh: {:?}", running.printed()),
        || {
            world.list("pending").iter().for_each(|request| never_asked(world, request));

            // Google keeps a refresh token, so there only the time changes.
            (has("refresh-2")
                || (agent == "gemini"
                    && !has("\"expiry_date\":1,")
                    && !has("\"expiry_date\":1}")
                    && has("expiry_date")))
            .then_some(())
        },
    );
    contains(&world.read(file), "refresh-");
}
