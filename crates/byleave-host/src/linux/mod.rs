pub mod attributes;
pub mod confinement;
pub mod paths;
pub mod process;
pub mod program;
pub mod signals;
pub mod socket;
pub mod waker;
