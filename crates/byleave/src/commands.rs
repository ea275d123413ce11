//! One module for each command, or for a few that belong together.

pub mod answer;
pub mod broker;
pub mod check;
pub mod claim;
pub mod demo;
pub mod describe;
pub mod doctor;
pub mod exec;
pub mod forward;
pub mod install;
pub mod jobs;
pub mod lists;
pub mod mode;
pub mod protocols;
pub mod rules;
pub mod run;
pub mod sessions;
pub mod show;
pub mod submit;
pub mod undo;
pub mod users;
pub mod web;
