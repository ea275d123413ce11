//! Turns what an agent wants into effects, on the agent's machine: says where paths lie, hashes files and loads
//! policy. Nothing here decides or writes.
#![forbid(unsafe_code)]

pub mod agent_state;
pub mod assessor;
pub mod code;
pub mod git;
pub mod logins;
pub mod pin;
pub mod place;
pub mod policy;
pub mod private_home;
pub mod remote;
pub mod secret_values;
pub mod sensitive_paths;
pub mod tool_files;
pub mod toolchain;
