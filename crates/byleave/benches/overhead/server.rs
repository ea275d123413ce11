//! `byleave serve` with a long inbox and a long history.

use crate::measure::{broker_pid, compare, figure, fill_history, megabytes, status};
use crate::support::World;
use crate::support::server::{Api, Server};
use serde_json::json;
use std::time::Instant;

fn serve(world: &World) -> (Server, Api) {
    let server = world.server("serve --rate 100000");
    let api = server.api(&world.token("ann", "approver"));
    (server, api)
}

fn ask(api: &Api, count: usize) {
    let route = format!("/sessions/{}/actions", api.session());
    for index in 0..count {
        let action = json!({ "tool": "shell", "command": format!("deploy {index}"), "wait": 3600 });
        assert_eq!(api.post(&route, action)["status"], "waiting");
    }
}

pub fn run() {
    let (full, small) = (World::new(), World::new());
    ask(&serve(&full).1, 1000);
    fill_history(&full);
    let ((server, api), (_small_server, small_api)) = (serve(&full), serve(&small));
    (0..9).for_each(|_| ask(&api, 1000));
    // As many as fill a page.
    let page = api.get("/requests").as_array().unwrap().len();
    ask(&small_api, page);
    for path in ["/requests", "/history"] {
        let get = |api: &Api| {
            let start = Instant::now();
            let answered = api.call(&format!("GET {path}"), json!(null));
            let elapsed = start.elapsed();
            assert_eq!(answered.json().as_array().unwrap().len(), page);
            elapsed
        };
        let name = format!("First page of `{path}`");
        compare(&name, &format!("{page} in all"), 100, || (get(&api), get(&small_api)));
    }
    let peak = status(server.running.child.id(), "VmHWM") + status(broker_pid(&full), "VmHWM");
    figure("Peak resident memory of server and broker", megabytes(peak));
}
