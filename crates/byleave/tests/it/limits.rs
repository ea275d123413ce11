//! A job that passes a limit is killed, and told which.

use crate::support::World;

#[test]
fn each_limit_kills_the_job_and_is_named() {
    let world = World::new();
    let cases = [
        ("seconds = 1", "sleep 600", "limit on time (seconds = 1)"),
        ("output_mib = 1", "yes", "limit on output (output_mib = 1)"),
        (
            "processes = 20",
            "for i in {1..40}; do sleep 600 & done; wait",
            "limit on processes (processes = 20)",
        ),
        (
            "memory_mib = 30",
            "x=$(head -c 60M /dev/zero | tr '\\0' x); sleep 600; :",
            "limit on memory (memory_mib = 30)",
        ),
    ];
    for (limit, script, message) in cases {
        world.policy(format!("[limits]\n{limit}")).confined("echo fine").ok();
        let done = world.confined(script);
        assert!(done.out.len() <= 1 << 20);
        done.fails(137, message);
    }
    world.policy("[limits]\nseconds = 1").write(".byleave/policy.toml", "[limits]\nseconds = 999");
    world.run("exec --mode full-access --yes -- sleep 600").fails(137, "seconds = 1)");
}
