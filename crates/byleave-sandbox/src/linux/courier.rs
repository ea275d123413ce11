//! The courier: a program of a few kilobytes that stands at byleave's own path in an agent's sandbox.
//!
//! An agent starts byleave several times for each tool call, and loading the whole program takes longer than deciding.
//! The courier knows next to nothing of hooks and claims. It sends its arguments, its variables and its standard streams to
//! the launch, and then follows the launch's orders. For all but the most frequent work, the order is to become the whole
//! program.

pub mod messages;
// build.rs compiles this. It is named here so that rustfmt finds it.
#[cfg(any())]
mod main;

pub const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/courier"));

#[cfg(test)]
mod tests {
    use super::messages;
    use byleave_host::os::confinement::{AGENT_SOCKET, WHOLE_PROGRAM};
    use byleave_host::relay::FORWARDED;

    #[test]
    fn the_courier_agrees_with_the_rest_of_byleave() {
        assert_eq!(messages::SOCKET.to_str(), Ok(AGENT_SOCKET));
        assert_eq!(messages::WHOLE_PROGRAM.to_str(), Ok(WHOLE_PROGRAM));
        let forwarded = FORWARDED.iter().map(|signal| 1 << (signal.as_raw() - 1));
        assert_eq!(messages::FORWARDED_SIGNALS, forwarded.sum::<u64>());
    }
}
