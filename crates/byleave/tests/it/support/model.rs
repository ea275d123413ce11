//! A model that makes the tool calls of a script, in the streaming formats of Anthropic, OpenAI and Google.
//!
//! A conversation names its script with `SCRIPT:name`. Call ids are `call_name_step_position`, so each request shows
//! how far its conversation has come.

use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

/// Each step is one call, `{name, input}`, or a list of calls that are made together.
pub type Scripts = HashMap<&'static str, Vec<Value>>;

#[derive(Default)]
struct Seen {
    results: HashMap<String, String>,
    requests: String,
}

pub struct Model {
    pub port: u16,
    seen: Arc<Mutex<Seen>>,
}

impl Model {
    pub fn serve(scripts: Scripts) -> Self {
        let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
        let model =
            Self { port: server.server_addr().to_ip().unwrap().port(), seen: Arc::default() };
        let seen = Arc::clone(&model.seen);
        std::thread::spawn(move || {
            for mut request in server.incoming_requests() {
                let body: Value = serde_json::from_reader(request.as_reader()).unwrap_or_default();
                let path = request.url().split('?').next().unwrap().to_owned();
                if path.ends_with(":generateContent") {
                    let _ = request.respond(tiny_http::Response::from_string(routing()));
                    continue;
                }
                let step = next_step(&scripts, &body, &mut seen.lock().unwrap());
                let events = match path.rsplit('/').next() {
                    Some("messages") => anthropic(step),
                    Some("responses") => openai(step),
                    Some("completions") => chat(step),
                    Some(method) if method.ends_with(":streamGenerateContent") => google(step),
                    _ => Vec::new(),
                };
                let stream: String = events
                    .iter()
                    .map(|event| {
                        format!(
                            "{}data: {event}\n\n",
                            event["type"]
                                .as_str()
                                .map(|kind| format!("event: {kind}\n"))
                                .unwrap_or_default()
                        )
                    })
                    .collect();
                let response = tiny_http::Response::from_string(stream)
                    .with_status_code(if events.is_empty() { 404 } else { 200 });
                let _ = request.respond(response.with_header(
                    "Content-Type: text/event-stream".parse::<tiny_http::Header>().unwrap(),
                ));
            }
        });
        model
    }

    /// What the model was told about a call, such as `main_0_0`.
    #[track_caller]
    pub fn result(&self, call: &str) -> String {
        let results = self.seen.lock().unwrap().results.clone();
        results
            .get(&format!("call_{call}"))
            .unwrap_or_else(|| panic!("no result for {call} in {results:#?}"))
            .clone()
    }

    pub fn has_result(&self, call: &str) -> bool {
        self.seen.lock().unwrap().results.contains_key(&format!("call_{call}"))
    }

    /// Everything that was ever sent to the model.
    pub fn heard(&self) -> String {
        self.seen.lock().unwrap().requests.clone()
    }
}

/// The calls to make with their ids, or the text that ends the turn.
type Step = Result<Vec<(String, Value)>, String>;

fn next_step(scripts: &Scripts, request: &Value, seen: &mut Seen) -> Step {
    let history = request["messages"]
        .as_array()
        .or(request["input"].as_array())
        .or(request["contents"].as_array())
        .cloned()
        .unwrap_or_default();
    seen.requests += &json!([history, request["systemInstruction"]]).to_string();
    let mut prompts = String::new();
    for item in &history {
        for part in item["content"]
            .as_array()
            .or(item["parts"].as_array())
            .cloned()
            .unwrap_or_else(|| vec![json!({ "text": item["content"] })])
            .iter()
            .chain([item])
        {
            let part = part.get("functionResponse").unwrap_or(part);
            let id = ["tool_use_id", "call_id", "tool_call_id", "id"]
                .iter()
                .find_map(|key| part[*key].as_str().filter(|id| id.contains("call_")));
            match (
                id.map(|id| id.rsplit("__").next().unwrap()),
                part.get("output").or(part.get("content")).or(part.get("response")),
            ) {
                (Some(id), Some(result)) => {
                    // An agent may shorten an old result.
                    seen.results.entry(id.into()).or_insert_with(|| {
                        result.as_str().map_or_else(|| result.to_string(), str::to_owned)
                    });
                }
                _ if item["role"] == "user" || item["type"] == "agent_message" => {
                    prompts += &format!(
                        "{} ",
                        part["text"]
                            .as_str()
                            .or(part["encrypted_content"].as_str())
                            .unwrap_or_default()
                    )
                }
                _ => {}
            }
        }
    }
    let is_aside = request["tools"].as_array().is_some_and(Vec::is_empty)
        || (request["tools"].is_null() && request["input"].is_null())
        || !request["text"]["format"].is_null();
    let named = prompts.rsplit_once("SCRIPT:").and_then(|(_, rest)| {
        scripts.get_key_value(rest.split(|c: char| !c.is_alphabetic()).next()?)
    });
    let (name, script) = named.filter(|_| !is_aside).ok_or("ok")?;
    let has_code_mode = history.iter().any(|item| item["type"] == "additional_tools");
    let history = json!(history).to_string();
    let id_start = format!("call_{name}_");
    let made = history.split(&id_start).skip(1);
    let last = made.filter_map(|rest| rest.split('_').next()?.parse::<usize>().ok()).max();
    let index = last.map_or(0, |last| last + 1);
    let step = script.get(index).ok_or(format!("FINISHED-{name}"))?;
    // Codex numbers its running processes at random.
    let process = history
        .rsplit_once(if has_code_mode { r#"session_id\":"# } else { "session ID " })
        .map(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next().unwrap())
        .filter(|number| !number.is_empty());
    let mut step = step.to_string().replace("\"PROCESS\"", process.unwrap_or("0"));
    // Gemini CLI's instructions say where its memory is.
    let instructions = request["systemInstruction"].to_string();
    if let Some(file) = instructions.split('`').find(|text| text.ends_with("/.gemini/GEMINI.md")) {
        step = step.replace("MEMORY_FILE", file);
    }
    let step: Value = serde_json::from_str(&step).unwrap();
    let calls = step.as_array().cloned().unwrap_or_else(|| vec![step]);
    Ok(calls
        .into_iter()
        .enumerate()
        .map(|(position, call)| {
            (
                format!("call_{name}_{index}_{position}"),
                if has_code_mode { as_script(call) } else { call },
            )
        })
        .collect())
}

/// In code mode, a model calls the tools that have no namespace from a script.
fn as_script(call: Value) -> Value {
    match call["name"].as_str() {
        Some(name) if name != "exec" && call["namespace"].is_null() => {
            let pragma = "// @exec: {\"yield_time_ms\": 100000}";
            json!({ "name": "exec", "input": format!("{pragma}\ntext(await tools.{name}({}))", call["input"]) })
        }
        _ => call,
    }
}

fn unique() -> u128 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos()
}

fn anthropic(step: Step) -> Vec<Value> {
    let reason = if step.is_ok() { "tool_use" } else { "end_turn" };
    let tool_use = |(id, call): (String, Value)| {
        (
            json!({ "type": "tool_use", "id": id, "name": call["name"], "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": call["input"].to_string() }),
        )
    };
    let blocks = step.map_or_else(
        |text| {
            vec![(
                json!({ "type": "text", "text": "" }),
                json!({ "type": "text_delta", "text": text }),
            )]
        },
        |calls| calls.into_iter().map(tool_use).collect(),
    );
    let usage = json!({ "input_tokens": 1, "output_tokens": 1 });
    let mut events = vec![json!({
        "type": "message_start",
        "message": {
            "id": format!("msg_{}", unique()),
            "type": "message",
            "role": "assistant",
            "model": "scripted",
            "content": [],
            "usage": usage,
        },
    })];
    for (index, (block, delta)) in blocks.into_iter().enumerate() {
        events
            .push(json!({ "type": "content_block_start", "index": index, "content_block": block }));
        events.push(json!({ "type": "content_block_delta", "index": index, "delta": delta }));
        events.push(json!({ "type": "content_block_stop", "index": index }));
    }
    events.extend([
        json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ]);
    events
}

fn chat(step: Step) -> Vec<Value> {
    let function = |(index, (id, call)): (usize, (String, Value))| {
        json!({
            "index": index,
            "id": id,
            "type": "function",
            "function": { "name": call["name"], "arguments": call["input"].to_string() },
        })
    };
    let reason = if step.is_ok() { "tool_calls" } else { "stop" };
    let delta = step.map_or_else(
        |text| json!({ "content": text }),
        |calls| {
            json!({
                "tool_calls": calls.into_iter().enumerate().map(function).collect::<Vec<_>>(),
            })
        },
    );
    vec![json!({
        "id": format!("chat_{}", unique()),
        "choices": [{ "index": 0, "delta": delta, "finish_reason": reason }],
    })]
}

fn google(step: Step) -> Vec<Value> {
    let function = |(id, call): (String, Value)| {
        json!({
            "functionCall": { "id": id, "name": call["name"], "args": call["input"] },
        })
    };
    let parts = step.map_or_else(
        |text| vec![json!({ "text": text })],
        |calls| calls.into_iter().map(function).collect(),
    );
    vec![
        json!({ "candidates": [{ "content": { "role": "model", "parts": parts }, "finishReason": "STOP" }] }),
    ]
}

/// By default Gemini CLI has a small model rate each prompt, and picks the model for the turn by that.
fn routing() -> String {
    let rating = json!({ "complexity_reasoning": "It is a script.", "complexity_score": 90 });
    google(Err(rating.to_string()))[0].to_string()
}

fn openai(step: Step) -> Vec<Value> {
    let item = |(id, mut call): (String, Value)| {
        match call["input"].take() {
            Value::Null => {}
            Value::String(input) => {
                (call["type"], call["input"]) = ("custom_tool_call".into(), input.into())
            }
            input => {
                (call["type"], call["arguments"]) =
                    ("function_call".into(), input.to_string().into())
            }
        }
        call["call_id"] = id.into();
        call
    };
    let message = |text| {
        json!({
            "type": "message",
            "id": format!("msg_{}", unique()),
            "role": "assistant",
            "content": [{ "type": "output_text", "text": text }],
        })
    };
    let items =
        step.map_or_else(|text| vec![message(text)], |calls| calls.into_iter().map(item).collect());
    let response = json!({ "id": format!("resp_{}", unique()) });
    let done =
        items.into_iter().map(|item| json!({ "type": "response.output_item.done", "item": item }));
    [json!({ "type": "response.created", "response": response })]
        .into_iter()
        .chain(done)
        .chain([json!({ "type": "response.completed", "response": response })])
        .collect()
}
